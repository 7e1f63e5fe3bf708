"""Finds the class that `algorithm=` names, and refuses one that is no algorithm."""

import inspect
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common import references
from planfleet.common.errors import InputError, nearest
from planfleet.common.protocols import Algorithm, group_of
from planfleet.common.references import Objects
from planfleet.common.settings import fields_by_key
from planfleet.deploy.settings.schema import RunConfig, all_fields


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


def own_defaults(algorithm: type[Algorithm]) -> dict[str, Any]:
    """The defaults that a subclass gives to inherited settings. They win over inherited presets."""
    lineage = algorithm.__mro__
    owner = next(kind for kind in lineage if "presets" in vars(kind))
    return {
        f"{group_of(algorithm)}.{name}": algorithm.model_fields[name].get_default()
        for kind in lineage[: lineage.index(owner)]
        for name in inspect.get_annotations(kind)
        if name in getattr(owner, "model_fields", ())
    }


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
    return None
