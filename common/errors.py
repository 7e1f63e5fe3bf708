"""The two ways in which a command goes wrong."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, task or file cannot be used. The message says what to change."""


class RunError(RuntimeError):
    """A run failed after it had started. The message holds the root cause."""


class ProcessLost(RunError):
    """A process died. Unlike an exception, that may be no fault of its code."""


def nearest(given: str, valid: Iterable[str]) -> str:
    """The valid name that is spelled most like the given one."""
    by_lower = {name.lower(): name for name in valid}
    return by_lower[difflib.get_close_matches(given.lower(), by_lower, n=1, cutoff=0)[0]]
