"""Finds the class that `algorithm=` names, and refuses one that is no algorithm."""

import difflib
import dis
import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from planfleet.algorithms.registry import ALGORITHMS
from planfleet.algorithms.tdmpc2.hooks import Hooks
from planfleet.common import references
from planfleet.common.errors import InputError, nearest
from planfleet.common.protocols import Algorithm, group_of
from planfleet.common.references import Objects
from planfleet.common.settings import fields_by_key
from planfleet.deploy.settings.schema import RunConfig, all_fields

_HOOKS = ("make_encoder", "make_heads", "extra_losses", "planner_cost")


def find(name: Any, objects: Objects) -> type[Algorithm]:
    if isinstance(name, str) and name in ALGORITHMS:
        return ALGORITHMS[name]
    if not isinstance(name, str) or not references.is_code(name):
        raise InputError(
            f"Unknown algorithm {name!r}. Did you mean {nearest(str(name), ALGORITHMS)}? "
            f"There are: {', '.join(ALGORITHMS)}. Name your own as module:Class."
        )
    references.look_in(Path.cwd())
    found = references.find("algorithm", name, objects)
    if problem := _problem(found):
        raise InputError(f"algorithm={name}: {problem}.")
    return found


def preset_values(algorithm: type[Algorithm], preset: str) -> dict[str, Any]:
    """A default that a subclass gives to a setting wins over what it inherits of a preset."""
    values = dict(algorithm.presets[preset])
    for kind in reversed(_own_classes(algorithm)):
        parent = next(base for base in kind.__mro__[1:] if issubclass(base, Algorithm))
        for name in inspect.get_annotations(kind).keys() & parent.model_fields.keys():
            key, field = f"{group_of(algorithm)}.{name}", algorithm.model_fields[name]
            if values.get(key) in (None, parent.presets.get(preset, {}).get(key)):
                values[key] = field.get_default(call_default_factory=True)
    return values


def _own_classes(algorithm: type[Algorithm]) -> list[type]:
    """Those of its lineage that planfleet does not come with, the last derived first."""
    known = {base for own in ALGORITHMS.values() for base in own.__mro__}
    return [kind for kind in algorithm.__mro__ if kind not in known]


def _problem(found: Any) -> str | None:
    if not isinstance(found, type) or not issubclass(found, Algorithm):
        return "it must be a subclass of planfleet.methods.Algorithm, or of one such as TDMPC2"
    if inspect.isabstract(found):
        return f"it lacks {', '.join(sorted(found.__abstractmethods__))}"
    group, fields = group_of(found), fields_by_key(found)
    if hasattr(RunConfig(), group) or not issubclass(found, ALGORITHMS.get(group, found)):
        return f"its settings would go under `{group}`, which is taken. Rename the class"
    if required := [key for key, field in fields.items() if field.is_required()]:
        return f"each of its settings needs a default, which {', '.join(required)} lacks"
    try:
        found.model_validate(found().model_dump(mode="json"))
    except (PydanticSerializationError, ValidationError) as error:
        return f"its settings must be numbers, text, flags, or lists of those ({error})"
    for attribute in ("cpu_preset", "gpu_preset"):
        if getattr(found, attribute) not in found.presets:
            return f"its {attribute}, {getattr(found, attribute)!r}, is not among its presets"
    known = all_fields(found)
    for preset, values in found.presets.items():
        for key in sorted(values.keys() - known.keys()):
            return f"its preset {preset} sets {key}, whose nearest setting is {nearest(key, known)}"
    for attribute in ("acting_keys", "fixed_keys"):
        for key in sorted({*getattr(found, attribute)} - fields.keys()):
            return f"its {attribute} must be a tuple of its settings' names, and {key!r} is none"
    return _idle_hook(found)


def _idle_hook(algorithm: type[Algorithm]) -> str | None:
    """A method that is meant as one of TD-MPC2's hooks, and would silently do nothing."""
    members = {n: m for kind in reversed(_own_classes(algorithm)) for n, m in vars(kind).items()}
    own = {name: member for name, member in members.items() if inspect.isfunction(member)}
    if own.keys() & {"make_policy", "make_updater"}:
        return None  # It may call them itself.
    for name, function in own.items():
        near = difflib.get_close_matches(name, set(_HOOKS) - own.keys(), 1, 0.85)
        if (near or name in _HOOKS) and not issubclass(algorithm, Hooks):
            return f"its {name} is never called: only TDMPC2 has such methods"
        if near and name not in _HOOKS:
            return f"its {name} is never called. The method to override is {near[0]}"
        if name in _HOOKS and _returns_nothing(function):
            return f"its {name} has no return statement"
    return None


def _returns_nothing(function: Callable[..., Any]) -> bool:
    steps = itertools.pairwise(dis.get_instructions(function))
    values = [b if b.opname == "RETURN_CONST" else a for a, b in steps if "RETURN" in b.opname]
    return bool(values) and all("CONST" in step.opname and step.argval is None for step in values)
