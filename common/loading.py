"""Keeps imports, which are most of a run's start-up, out of processes that do not need them."""

import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def construct(class_path: str, *args: Any, **kwargs: Any) -> Any:
    """Calls the class at `module:Class`. Only the process that calls this imports it."""
    return pkgutil.resolve_name(class_path)(*args, **kwargs)


@contextmanager
def without_collecting() -> Iterator[None]:
    """For loading what lives as long as the process, which must be one of planfleet's own.

    Python's garbage collector takes a third of the time of importing torch, and finds nothing.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
