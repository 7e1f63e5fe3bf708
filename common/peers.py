"""The learners that make one update together, each on its share of a batch's windows.

Inside `together`, these functions reach the others, and all must call them in the same order.
Elsewhere there is one learner, and they change nothing.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from planfleet.common.errors import ProcessLost

T = TypeVar("T")

_group: ContextVar[Any] = ContextVar("group", default=None)


@contextlib.contextmanager
def together(group: Any) -> Iterator[None]:
    """`group` is one of `torch.distributed`, or None."""
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def share(nest: T, dim: int = 1) -> T:
    """This learner's windows of each tensor."""
    if (group := _group.get()) is None:
        return nest
    return tree_map_only(Tensor, lambda own: own.chunk(group.size(), dim)[group.rank()], nest)


def drawn(draw: Callable[[tuple[int, ...]], Tensor], shape: Sequence[int], dim: int = 1) -> Tensor:
    """Noise for this learner's windows, as one learner would have drawn it for all."""
    count = 1 if (group := _group.get()) is None else group.size()
    return share(draw((*shape[:dim], count * shape[dim], *shape[dim + 1 :])), dim)


def divisor(count: Tensor) -> Tensor:
    """For a sum over so many values: the learners' quotients then average to the mean of all."""
    if (group := _group.get()) is None:
        return count.clamp(min=1)
    return _summed(group, count.float()).clamp(min=1) / group.size()


def gathered(values: Tensor) -> Tensor:
    """Those of all learners, end to end, for a statistic that takes no gradient."""
    if (group := _group.get()) is None:
        return values
    rows = values.new_zeros(group.size(), *values.shape, dtype=torch.float32)
    rows[group.rank()] = values.detach()
    return _summed(group, rows).flatten(0, 1)


def averaged(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each one's mean over the learners, in one exchange."""
    if (group := _group.get()) is None or not tensors:
        return tensors
    flat = torch.cat([own.detach().flatten().float() for own in tensors.values()])
    means = _summed(group, flat).div_(group.size()).split([t.numel() for t in tensors.values()])
    return {name: own.view_as(tensors[name]) for name, own in zip(tensors, means, strict=True)}


def mean(values: Tensor) -> Tensor:
    """Over the learners, for a statistic that takes a gradient, as a batch norm's does."""
    return values if (group := _group.get()) is None else _Mean.apply(values, group)


class _Mean(torch.autograd.Function):
    """Each learner's loss depends on every learner's values, so gradients are averaged too."""

    @staticmethod
    def forward(context: Any, values: Tensor, group: Any) -> Tensor:
        context.group = group
        own = values.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return (_summed(group, own) / group.size()).to(values.dtype)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Mean.apply(grad, context.group), None


def _summed(group: Any, own: Tensor) -> Tensor:
    try:
        group.allreduce([own]).wait()
    except RuntimeError as error:
        raise ProcessLost(f"it lost touch with another learner.\n{error}") from None
    return own
