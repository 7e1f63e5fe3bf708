"""Tells objects that are only in memory apart by the plain values that they hold.

Two runs of a sweep then have different settings, and two seeds the same, in any process.
"""

import contextlib
import enum
import functools
import hashlib
import inspect
from collections.abc import Mapping
from itertools import islice
from typing import Any

_DEPTH, _MOST_ENTRIES = 4, 100


def of(thing: Any) -> str:
    """Empty for a class, and for what holds nothing."""
    parts = _described(held_by(thing), _DEPTH)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:6] if parts else ""


def held_by(thing: Any) -> list[Any]:
    """A partial's arguments, what a function refers to, or an object's attributes."""
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *sorted(thing.keywords.items())]
    if inspect.isfunction(thing):
        code, shared = thing.__code__, thing.__globals__
        constants = [own for own in code.co_consts if own not in (None, thing.__doc__)]
        cells = []
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # Its variable has no value yet.
                cells.append(cell.cell_contents)
        named = [shared[name] for name in code.co_names if name in shared]
        return [*constants, *(thing.__defaults__ or ()), *cells, *named]
    if isinstance(thing, enum.Enum):
        return [thing.name]
    if inspect.isclass(thing) or inspect.ismodule(thing):
        return []
    return list(getattr(thing, "__dict__", {}).items())


def _described(value: Any, depth: int) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if not isinstance(value, Mapping | list | tuple):
        name = value.__name__ if inspect.isclass(value) else type(value).__name__
        return name, _described(held_by(value), depth)
    entries = value.items() if isinstance(value, Mapping) else value
    return [_described(own, depth - 1) for own in islice(entries, _MOST_ENTRIES * bool(depth))]
