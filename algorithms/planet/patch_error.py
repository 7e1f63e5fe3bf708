"""A decoder's last product and its squared error on a CPU, as one node of the autograd graph.

A batch's images are far larger than the cache, and autograd would pass over them a dozen times.
Here a few at a time are predicted, compared, and turned into gradients while they are at hand.
"""

from typing import Any

import torch
from torch import Tensor

_CACHED_VALUES = 2**17


class PatchError(torch.autograd.Function):
    """Σ share × ½(x·weightᵀ + bias + base - scale × target)².

    `x` is [images, patches, in], `target` is [images, patches, out], as is `base` for one image.
    `share` is [images].
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        base: Tensor,
        target: Tensor,
        scale: float,
        share: Tensor,
    ) -> Tensor:
        # A row of ones stands for the bias, and each side of the square takes a root of the share.
        root = share.sqrt()[:, None, None]
        inputs = torch.cat([x, x.new_ones(*x.shape[:-1], 1)], -1).mul_(root)
        both = torch.cat([weight, bias[:, None]], 1)
        total, d_x, d_both = x.new_zeros(()), x.new_empty(x.shape), torch.zeros_like(both)
        count = _CACHED_VALUES // target[0].numel() + 1
        pieces = (each.split(count) for each in (inputs, target, root, d_x))
        for some, wanted, own_root, d_some in zip(*pieces, strict=True):
            rows = some.flatten(0, 1)
            gap = torch.add(base, wanted.to(x.dtype), alpha=-scale).mul_(own_root)
            gap = gap.flatten(0, 1).addmm_(rows, both.T)
            total += gap.view(-1).dot(gap.view(-1))
            d_both.addmm_(gap.T, rows)
            torch.mm(gap, weight, out=d_some.flatten(0, 1))
        ctx.grads = d_x.mul_(root), d_both[:, :-1], d_both[:, -1]
        return total / 2

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *(grad * own for own in ctx.grads), None, None, None, None
