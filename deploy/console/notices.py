"""Shows the roles' notices, and keeps them in the run's folder."""

import contextlib
import logging
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

from planfleet.common import streams
from planfleet.common.reports import log

NAME = "run.log"
_MOST_OF_A_KIND = 20
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Notices(logging.Handler):
    """Prints notices, and appends them to the run's log.

    A warning is given once, however many roles give it, and so is a traceback.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._traced: set[Hashable] = set()
        self._unwritten: list[str] = []
        self._folder: os.PathLike[str] | None = None

    def keep_in(self, folder: os.PathLike[str]) -> None:
        """Those that came before are kept too."""
        self._folder = folder
        self._write()

    def emit(self, record: logging.LogRecord) -> None:
        text, trace = record.getMessage(), getattr(record, "trace", "")
        cause = _cause(trace) if trace else None
        if record.levelno < logging.ERROR:
            seen = self._seen[getattr(record, "kind", record.msg), cause]
            if text in seen or len(seen) == _MOST_OF_A_KIND:
                return
            seen.add(text)
            text += " (Further notes like this are left out.)" * (len(seen) == _MOST_OF_A_KIND)
        if cause is not None and cause not in self._traced:
            self._traced.add(cause)
            text += f"\n{trace}" * (trace not in text)
        print(f"note: {without_controls(text)}", file=sys.stderr, flush=True)
        self.keep(text)

    def keep(self, text: str) -> None:
        """Without showing it."""
        self._unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {without_controls(text)}\n")
        self._write()

    def _write(self) -> None:
        """What a full disk does not take waits for the next notice."""
        if self._folder is not None and self._unwritten:
            with contextlib.suppress(OSError):
                with Path(self._folder, NAME).open("ab") as file:
                    file.write("".join(self._unwritten).encode(errors="replace"))
                self._unwritten.clear()


def kept_in(folder: Path) -> list[str]:
    """The first line of each."""
    text = (folder / NAME).read_text("utf-8", "replace") if (folder / NAME).is_file() else ""
    return re.findall(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)", text)


def _cause(trace: str) -> Hashable:
    """Where it was raised, and its type. Its message may hold values that differ each time."""
    after_frames = trace.rpartition('  File "')[2].splitlines()[1:]
    kind = next((line.partition(":")[0] for line in after_frames if not line.startswith(" ")), "")
    return *_FRAME.findall(trace)[-1:], kind


def without_controls(text: str) -> str:
    """A terminal would obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


@contextlib.contextmanager
def showing_notices() -> Iterator[Notices]:
    handler = Notices()
    log.addHandler(handler)
    propagate, log.propagate = log.propagate, False  # dm_control gives the root logger a handler.
    try:
        with streams.forgiving():
            yield handler
    except Exception as error:
        handler.keep(f"error: {error}")
        raise
    finally:
        log.removeHandler(handler)
        log.propagate = propagate
