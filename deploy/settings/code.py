"""The settings that name a user's code, and that Python may give as the objects themselves."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from planfleet.actors import keywords
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common import references
from planfleet.common.errors import InputError
from planfleet.common.protocols import Algorithm
from planfleet.deploy.settings.schema import RunConfig

_UNLABELLED = ("task", "algorithm")
"""These names are shown in plots and headings, and so leave their key out."""


def as_text(key: str, value: Any) -> tuple[Any, dict[str, Any]]:
    """The value in a form that can be stored, and the objects that are named in it."""
    objects = dict[str, Any]()

    def named(thing: Any) -> Any:
        for name, algorithm in ALGORITHMS.items():
            if thing is algorithm:
                return name
        if isinstance(thing, Algorithm):
            raise InputError(f"{key} takes the class {type(thing).__name__}, and not an instance.")
        if callable(thing):
            return references.name_of(thing, objects, "" if key in _UNLABELLED else key)
        if key.endswith("task") and hasattr(thing, "step"):
            raise InputError(
                f"{key} is an environment, but a run needs many. Give what makes one: its class, "
                f"or a function such as {key}=lambda: {type(thing).__name__}(...)."
            )
        return keywords.plain(thing)

    def wrapper(entry: Any) -> Any:
        if _is_call(entry):
            entry = {entry[0]: entry[1]}
        if not isinstance(entry, Mapping):
            return named(entry)
        return {named(own): keywords.encoded(given, objects, key) for own, given in entry.items()}

    def stream(entry: Any) -> Any:
        given = entry if isinstance(entry, Mapping) else {"stream": entry}
        return {name: named(own) for name, own in given.items()}

    if key == "rewards.own" and isinstance(value, Mapping):
        return {name: stream(entry) for name, entry in value.items()}, objects
    readers: dict[str, Callable[[Any], Any]] = {"env.wrappers": wrapper}
    readers |= dict.fromkeys(["task", "eval.task", "algorithm", "callbacks"], named)
    if key in ("env.kwargs", "eval.kwargs"):
        return keywords.encoded(value, objects, key), objects
    if (read := readers.get(key)) is None:
        return keywords.plain(value), objects
    is_several = isinstance(value, list | tuple) and not _is_call(value)
    return list(map(read, value)) if is_several else read(value), objects


def _is_call(value: Any) -> bool:
    """`(Wrapper, {keywords})`, and not two wrappers of which the second has keywords."""
    if not isinstance(value, tuple) or len(value) != 2 or not isinstance(value[1], Mapping):
        return False
    return all(isinstance(name, str) and name.isidentifier() for name in value[1])


class Reference(NamedTuple):
    """A piece of a user's code that the environments are built with."""

    key: str
    name: str
    optional: bool = False
    """A plain value stands in for it, if it was only in memory."""


def of_environments(config: RunConfig) -> Iterator[Reference]:
    for key, names in [("task", config.tasks), ("eval.task", [config.eval.task or ""])]:
        yield from (Reference(key, name) for name in names if references.is_code(name))
    for name, given in config.env.wrapper_calls:
        yield Reference("env.wrappers", name)
        for _, inner, optional in keywords.object_names(given, ""):
            yield Reference("env.wrappers", inner, optional)
    for key, given in [("env.kwargs", config.env.kwargs), ("eval.kwargs", config.eval.kwargs)]:
        yield from map(Reference._make, keywords.object_names(given, key))
