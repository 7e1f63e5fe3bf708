"""How settings name a user's code: as `module:Name`, or as `<label>` if it is only in memory.

Settings stay text, and so can be stored. What is only in memory travels beside them, by its name.
"""

import enum
import functools
import importlib
import operator
import re
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planfleet.common import fingerprints
from planfleet.common.errors import FAULTS, InputError, nearest

Objects = Mapping[str, Any]
"""What is only in memory, by name."""


def is_in_memory(name: str) -> bool:
    return name.startswith("<") and name.endswith(">")


def is_code(name: str) -> bool:
    """Whether it names something of a user's, and not something that planfleet comes with."""
    return ":" in name or is_in_memory(name)


def name_of(thing: Any, objects: dict[str, Any], place: str = "") -> str:
    """Adds it to `objects` unless other processes can import it. `place` keeps the name unique."""
    module, path = (getattr(thing, name, None) for name in ("__module__", "__qualname__"))
    if isinstance(thing, enum.Enum) and not isinstance(thing, int | float | str):
        path = f"{type(thing).__qualname__}.{thing.name}"
    if isinstance(module, str) and isinstance(path, str) and module != "__main__":
        found = sys.modules.get(module)
        for step in path.split("."):
            found = getattr(found, step, None)
        if found is thing:
            return f"{module}:{path}"
    inner = thing.func if isinstance(thing, functools.partial) else thing
    own = getattr(inner, "__name__", None)
    label = re.sub(r"\W", "", own if isinstance(own, str) else type(inner).__name__)
    if place != "callbacks":  # What those hold is their state, and says nothing of the run.
        label = f"{label} {fingerprints.of(thing)}".rstrip()
    label = f"{place}: {label}" if place else label
    names = (f"<{label}{f' #{count}' * (count > 1)}>" for count in range(1, len(objects) + 2))
    objects[name := next(name for name in names if name not in objects)] = thing
    return name


def look_in(folder: Path) -> None:
    """Lets modules be imported from there, as from a script's own folder."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def find(key: str, name: str, objects: Objects) -> Any:
    """What the setting `key` names."""
    if is_in_memory(name):
        if name not in objects:
            key = name[1:].partition(":")[0] if name.startswith("<eval.") else key
            form = '{"!object": [module:Name]}' if ".kwargs" in key else "module:Name"
            raise InputError(
                f"{key} was {name}, which was only in memory, and so is not stored. Give {key}= "
                f"again: from Python the object itself, or else its name as {form}."
            )
        return objects[name]
    module, path = module_of(key, name), name.partition(":")[2]
    try:
        return operator.attrgetter(path)(module)
    except AttributeError:
        names = [own for own, value in vars(module).items() if callable(value)]
        hint = f" Did you mean {nearest(path, names)}?" if names else ""
        raise InputError(f"{key}={name}: {module.__name__} has no {path!r}.{hint}") from None


def module_of(key: str, name: str) -> Any:
    """Imports the part before the colon."""
    module, colon, _ = name.partition(":")
    if not colon or module == "__main__" or not all(map(str.isidentifier, module.split("."))):
        raise InputError(
            f"{key}={name}: other processes must be able to import the part before the colon. "
            f"For `make` in envs/robot.py, write {key}=envs.robot:make. From Python, give the "
            "object itself."
        )
    try:
        return importlib.import_module(module)
    except FAULTS as error:
        cause = error if isinstance(error, ImportError | SyntaxError) else brief(error)
        raise InputError(
            f"{key}={name}: cannot import {module} from {Path.cwd()}: {cause}"
        ) from error


def brief(error: BaseException) -> str:
    """An error of a user's code in one line, with where it was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
