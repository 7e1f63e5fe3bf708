"""The kernels of `dense.cpp`: a stack of dense layers as one node of the autograd graph."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.kernels import rows
from planfleet.algorithms.kernels.backprop import refuse_second_derivatives

ACTIVATIONS = ("relu", "tanh", "elu")
_PRODUCTS_PER_THREAD = 2**22


def _pitch(length: int) -> int:
    return -(-length // 32) * 32 + 16


class FusedLayers(torch.autograd.Function):
    """Takes `x` as [rows, ...], and each layer's weight and bias. The last layer is linear."""

    @staticmethod
    def forward(ctx: Any, activation: str, frozen: bool, x: Tensor, *parameters: Tensor) -> Tensor:
        (count, inputs), weights = x.shape, parameters[::2]
        widths = [inputs, *(weight.shape[0] for weight in weights)]
        if [weight.shape[1] for weight in weights] != widths[:-1]:
            raise ValueError(f"These layers cannot take {inputs} values.")
        products = count * max(weight.numel() for weight in weights)
        threads = min(torch.get_num_threads(), 1 + products // _PRODUCTS_PER_THREAD)
        ctx.layers = (
            *(threads, count, len(weights), ACTIVATIONS.index(activation)),
            *((ctypes.c_int64 * len(widths))(*widths), rows.table(parameters)),
        )
        ctx.kept = x.new_empty(sum(widths), _pitch(count)) if any(ctx.needs_input_grad) else None
        out = x.new_empty(count, widths[-1])
        ctx.parameters, ctx.widths, ctx.frozen = parameters, widths, frozen
        rows.call("dense", ctx.layers, x.contiguous(), ctx.kept, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        count, trains = grad.shape[0], any(ctx.needs_input_grad[3:]) and not ctx.frozen
        for_x = grad.new_empty(count, ctx.widths[0]) if ctx.needs_input_grad[2] else None
        found: list[Any] = [torch.empty_like(p) if trains else None for p in ctx.parameters]
        table = rows.table(found) if trains else None
        rows.call("dense_backward", (*ctx.layers, table), ctx.kept, grad.contiguous(), for_x)
        return None, None, for_x, *found
