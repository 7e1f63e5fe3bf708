"""Values in nested dictionaries and tuples, as Gymnasium's `Dict` and `Tuple` spaces hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Place = tuple[str | int, ...]
"""The keys and indices that lead to a value. Empty for one that is not nested."""


def pick(nest: Any, place: Place) -> Any:
    for step in place:
        nest = nest[step]
    return nest


def row(batch: Any, env: int) -> Any:
    """One environment's share of a batched observation or info."""
    if isinstance(batch, Mapping):
        given = [key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][env]]
        return {key: row(batch[key], env) for key in given}
    if isinstance(batch, tuple):
        return tuple(row(inner, env) for inner in batch)
    return batch[env] if isinstance(batch, list) or getattr(batch, "shape", ()) != () else batch


def assemble(leaves: Iterable[tuple[Place, Any]]) -> Any:
    """The inverse of `pick`. A tuple holds None where an entry was left out."""
    children: dict[Any, list[tuple[Place, Any]]] = defaultdict(list)
    for place, value in leaves:
        if not place:
            return value
        children[place[0]].append((place[1:], value))
    built = {step: assemble(inner) for step, inner in children.items()}
    if all(isinstance(step, int) for step in built):
        return tuple(built.get(index) for index in range(max(built) + 1))
    return built


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: mapped(function, inner) for key, inner in nest.items()}
    return (
        tuple(mapped(function, own) for own in nest) if isinstance(nest, tuple) else function(nest)
    )


def dotted(place: Place) -> str:
    return ".".join(map(str, place))
