"""The kernels as nodes of the autograd graph.

A whole stack of layers is one node, or a small network would spend as long on nodes as on numbers.
"""

from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.kernels import rows
from planfleet.algorithms.precision import product

_PER_LAYER = 4


class FusedStack(torch.autograd.Function):
    """Takes `x` and `extra` as [rows, ...], and each layer's weight, bias, gain and shift."""

    @staticmethod
    def forward(
        ctx: Any,
        activations: list[str | None],
        x: Tensor,
        extra: Tensor | None,
        dropout: Tensor | None,
        *parameters: Any,
    ) -> Tensor:
        ctx.split, ctx.layers = x.shape[1], []
        if extra is not None:
            x = torch.cat([x, extra], 1)
        for index, activation in enumerate(activations):
            weight, bias, gain, shift = parameters[_PER_LAYER * index :][:_PER_LAYER]
            h = product(x, weight)
            if activation is None:
                ctx.layers.append((x, weight, None, None, None))
                x = h.add_(bias.unsqueeze(-2))
            else:
                norm = rows.Norm(activation, bias, gain, shift)
                ctx.layers.append((x, weight, h, norm, dropout))
                x, dropout = rows.normed(h, norm, dropout, torch.empty_like(h)), None
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        _, for_x, for_extra, _, *for_parameters = ctx.needs_input_grad
        trains = any(for_parameters)
        found: list[Tensor | None] = []
        for index, (x, weight, h, norm, dropout) in reversed(list(enumerate(ctx.layers))):
            if norm is None:
                others = [grad.sum(-2) if trains else None, None, None]
            else:
                grad, *sums = rows.normed_backward(h, norm, dropout, grad)
                others = [*sums]
            found = [product(grad.mT, x.mT) if trains else None, *others, *found]
            if index:
                grad = product(grad, weight.mT)

        def through(columns: Tensor) -> Tensor:
            each = product(grad, columns.mT)
            return each if each.dim() == 2 else each.sum(0)  # Heads share their input.

        x_grad = through(weight[..., : ctx.split]) if for_x else None
        extra_grad = through(weight[..., ctx.split :]) if for_extra else None
        return None, x_grad, extra_grad, None, *found


class OfLogits(torch.autograd.Function):
    """`rows.of_logits`, with a gradient for the logits."""

    @staticmethod
    def forward(ctx: Any, name: str, logits: Tensor, *others: Tensor) -> Tensor:
        ctx.slopes = torch.empty_like(logits)
        return rows.of_logits(name, logits, *others, slopes=ctx.slopes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        return None, ctx.slopes * grad.unsqueeze(-1), *[None] * (len(ctx.needs_input_grad) - 2)


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("The fused kernels have no second derivative, as create_graph needs.")
