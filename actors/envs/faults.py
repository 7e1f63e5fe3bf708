"""What is done about an environment that raises."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from planfleet.common.errors import FAULTS, InputError, RunError
from planfleet.common.reports import log

MAX_FAULTS = 5
"""This many failures with no good step between them are a broken environment, not bad luck."""


class FaultCounter:
    """Counts the failures of a simulator since its last good step."""

    def __init__(self, task: str) -> None:
        self._task, self._count = task, 0

    def count(self) -> str:
        """Call while handling the exception. Returns its traceback.

        Ray ends a worker on SIGTERM by raising wherever that is, which is no fault of a simulator.
        """
        if isinstance(error := sys.exception(), SystemExit):
            frames = traceback.extract_tb(error.__traceback__)
            if any(frame.name == "sigterm_handler" for frame in frames):
                raise error
        self._count += 1
        trace = traceback.format_exc().rstrip()
        if self._count >= MAX_FAULTS:
            raise RunError(f"{self._task} failed {MAX_FAULTS} times in a row:\n{trace}") from None
        return trace

    def forgive(self) -> None:
        self._count = 0

    def retry(self, reset: Callable[[int | None], None], seed: int | None) -> None:
        while True:
            try:
                return reset(seed)
            except InputError:
                raise
            except FAULTS:
                _warn("A reset failed, and is tried again: %s", self.count())
                seed = None if seed is None else seed + 1  # The same seed would fail the same way.


def warn_of_drop(trace: str) -> None:
    _warn("A step failed and was dropped, which ends its episode: %s", trace)


def close(env: Any, **options: Any) -> None:
    try:
        env.close(**options)
    except FAULTS:
        _warn("An environment failed to close: %s", traceback.format_exc().rstrip())


def _warn(message: str, trace: str) -> None:
    log.warning(message, trace.splitlines()[-1][:200], extra={"trace": trace})
