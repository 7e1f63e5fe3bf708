"""An environment's keywords, in a form that JSON and YAML hold and that keeps their types.

A value that they lack is a dictionary whose one key names its type, such as `{"!tuple": [3, 3]}`.
Any other object is `{"!object": [name]}`, with a name from `references`. One that is also a plain
value, such as a named tuple, has that value second, for when the object is not given again.
"""

import enum
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from planfleet.common import references
from planfleet.common.references import Objects

_OBJECT = "!object"
_ARRAY_KINDS = "biufU"


def _array(stored: Mapping[str, Any]) -> np.ndarray:
    if np.dtype(stored["dtype"]).kind not in _ARRAY_KINDS:
        raise ValueError("an array must hold numbers or text")
    return np.array(stored["values"], stored["dtype"]).reshape(stored.get("shape", -1))


def _stand_in(stored: Any) -> Any:
    if not isinstance(stored, list) or not isinstance(stored[0], str):
        raise TypeError("it must be a list that starts with a name")
    return stored[-1]


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "!tuple": tuple,
    "!set": set,
    "!dict": dict,
    "!path": Path,
    "!float": float,
    "!array": _array,
    _OBJECT: _stand_in,
}


def is_tagged(value: Any) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and next(iter(value)) in _MAKERS


def encoded(value: Any, objects: dict[str, Any], place: str) -> Any:
    """It leaves alone what is encoded already, and adds to `objects` what is only in memory."""

    def each(values: Any) -> list[Any]:
        return [encoded(inner, objects, place) for inner in values]

    def as_object(*plainly: Any) -> Any:
        return {_OBJECT: [references.name_of(value, objects, place), *each(plainly)]}

    if isinstance(value, np.generic):
        return encoded(value.item(), objects, place)
    if isinstance(value, enum.Enum):
        return as_object(*[value.value] * isinstance(value, int | float | str))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: encoded(inner, objects, f"{place}.{key}") for key, inner in value.items()}
        return {"!dict": [each(pair) for pair in value.items()]}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"!tuple": each(value)} if type(value) is tuple else as_object(tuple(value))
    if isinstance(value, set):
        return {"!set": sorted(each(value), key=repr)}
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        form = {"dtype": value.dtype.str if value.dtype.kind == "U" else value.dtype.name}
        return {"!array": form | {"shape": [*value.shape], "values": each(value.ravel().tolist())}}
    if isinstance(value, os.PathLike):
        return {"!path": os.fspath(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"!float": str(value)}
    return value if isinstance(value, int | float | str | None) else as_object()


def decoded(value: Any, objects: Objects | None = None, place: str = "") -> Any:
    """A copy, so that no environment sees what another has done to its keywords.

    Objects are not copied. Without `objects` it imports nothing, and gives their names for them.
    """
    if is_tagged(value):
        [(tag, inner)] = value.items()
        if tag == _OBJECT and objects is not None and (len(inner) == 1 or inner[0] in objects):
            return references.find(place, inner[0], objects)
        try:
            return _MAKERS[tag](decoded(inner, objects, place))
        except (TypeError, LookupError, OverflowError) as error:
            raise ValueError(f"this is no {tag} ({error})") from None
    if isinstance(value, dict):
        return {key: decoded(inner, objects, f"{place}.{key}") for key, inner in value.items()}
    return [decoded(inner, objects, place) for inner in value] if isinstance(value, list) else value


def object_names(value: Any, place: str) -> Iterator[tuple[str, str, bool]]:
    """Each object within: its keyword, its name, and whether a plain value can stand in for it."""
    if is_tagged(value) and _OBJECT in value:
        yield place, value[_OBJECT][0], len(value[_OBJECT]) > 1
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from object_names(inner, place if is_tagged(value) else f"{place}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from object_names(inner, place)


def plain(value: Any) -> Any:
    """As lists, numbers and text, for where types do not matter."""
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(inner) for inner in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
