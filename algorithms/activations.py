"""Mish and SimNorm."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def simnorm(x: Tensor, group: int = 8) -> Tensor:
    """A softmax within each consecutive group of the last dimension."""
    return x.unflatten(-1, (-1, group)).softmax(-1).flatten(-2)


def mish(x: Tensor) -> Tensor:
    """x·tanh(softplus(x)), which with s = sigmoid(-x) is 2x / (1 + s²) - x.

    That form takes one exponential and cannot overflow. On a CPU, torch's own kernel costs more
    than the matrix product before it.
    """
    if torch.compiler.is_compiling():  # With u = 1 - s², in fewest operations.
        rising = x.sigmoid()
        u = rising * (2 - rising)
        return x * u / (2 - u)
    if x.device.type != "cpu":
        return functional.mish(x)
    if x.requires_grad:
        return _Mish.apply(x)
    negative = -x
    s = negative.sigmoid()
    return negative.addcdiv_(x, torch.addcmul(_ONE, s, s, out=s), value=2)


_ONE = torch.ones((), device="cpu")


class _Mish(torch.autograd.Function):
    """With r = 1 / (1 + s²), mish = x·(2r - 1), and its slope is 2r - 1 + 4x·(s·r)²·(1 - s)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        negative = -x
        s = negative.sigmoid()
        r = torch.addcmul(_ONE, s, s).reciprocal_()
        ctx.save_for_backward(x, s, r)
        return negative.addcmul_(x, r, value=2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, s, r = ctx.saved_tensors
        term = (s * r).square_().mul_(x)
        half_slope = torch.add(r, term.addcmul_(term, s, value=-1), alpha=2, out=term)
        return torch.addcmul(-grad, grad, half_slope, value=2)
