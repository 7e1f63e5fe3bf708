"""Values in tuples, lists and dictionaries. torch's own pytrees cost more than a small step."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


def leaves(kind: type[T], tree: Any) -> list[T]:
    if isinstance(tree, tuple | list | dict):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [leaf for branch in branches for leaf in leaves(kind, branch)]
    return [tree] if isinstance(tree, kind) else []


def mapped(kind: Any, function: Callable[[Any], Any], tree: Any) -> Any:
    """With `function` applied to the leaves of that kind."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(kind, function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [mapped(kind, function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return tree


def signature(tree: Any, values: list[Any]) -> Hashable:
    """All but the values of its tensors and floats, which are appended to `values`."""
    if isinstance(tree, Tensor):
        values.append(tree)
        return tree.shape, tree.dtype
    if isinstance(tree, dict):
        return *tree, *[signature(branch, values) for branch in tree.values()]
    if isinstance(tree, (tuple, list)):
        return tuple([signature(branch, values) for branch in tree])
    if isinstance(tree, float):
        values.append(tree)
        return float
    return tree
