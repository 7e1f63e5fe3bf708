"""Standard output and error that never fail a run. Their reader, such as `head`, may go first."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any


class _Forgiving:
    """An output stream that ignores a reader who has gone."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _Forgiving(found) if name == "buffer" else found

    def writelines(self, lines: Any) -> None:
        with self._surviving():
            self._stream.writelines(lines)

    def write(self, text: str | bytes) -> int:
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        with contextlib.suppress(OSError, ValueError):  # It may have been closed.
            try:
                yield
            except OSError:  # Python flushes once more at exit, and children inherit it.
                with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stream.fileno())


def fill_missing() -> None:
    """Or the next file to be opened would take a missing stream's number, and what is printed."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115


def forgive() -> None:
    """For the rest of this process."""
    fill_missing()
    sys.stdout, sys.stderr = _Forgiving(sys.stdout), _Forgiving(sys.stderr)


@contextlib.contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Keeps what an environment prints out of a command's result, also if it prints from C."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


@contextlib.contextmanager
def forgiving() -> Iterator[None]:
    fill_missing()
    with contextlib.redirect_stdout(sys.stdout), contextlib.redirect_stderr(sys.stderr):
        forgive()
        try:
            yield
        finally:
            sys.stdout.flush()
