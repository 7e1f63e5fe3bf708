"""The operations of torch that a tape can hold, by their names and arguments in `torch.ops.aten`.

To put a loss with another operation on tape, add it to one of these tables.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Unrecordable(Exception):
    """Its message names the operation."""


WITHOUT_EFFECT = {"_unsafe_view", "detach", "empty", "empty_like", "empty_strided", "new_empty"}
"""Like views, they only name memory."""

ELEMENTWISE = {
    **dict.fromkeys(["clone", "_to_copy", "lift_fresh"], "{self}"),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], "0"),
    **dict.fromkeys(["ones_like", "new_ones"], "1"),
    **dict.fromkeys(["full_like", "new_full"], "{fill_value}"),
    "scalar_tensor": "{s}",
    "copy": "{src}",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "float({self}) / {other}",
    "neg": "-{self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "pow": "__builtin_pow({self}, {exponent})",
    "exp": "__builtin_expf({self})",
    "log": "__builtin_logf({self})",
    "erf": "__builtin_erff({self})",
    "tanh": "__builtin_tanhf({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "softplus": "{beta} * {self} > {threshold} ? {self} : softplus({beta} * {self}) / {beta}",
    "softplus_backward": (
        "{grad_output} / ({beta} * {self} > {threshold} ? 1 : 1 + __builtin_expf(-{beta} * {self}))"
    ),
    "minimum": "least({self}, {other})",
    "maximum": "most({self}, {other})",
    "clamp": "least(most({self}, {min}), {max})",
    "where": "{condition} ? {self} : {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "eq": "{self} == {other}",
    "ne": "{self} != {other}",
    "lt": "{self} < {other}",
    "le": "{self} <= {other}",
    "gt": "{self} > {other}",
    "ge": "{self} >= {other}",
    "logical_and": "{self} && {other}",
    "logical_or": "{self} || {other}",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "bitwise_not": "flipped({self})",
}
"""The C++ for one number of the result."""

REDUCTIONS = {
    "sum": ("0", "{out} + decltype(+{out})({self})"),
    "amax": ("{first}", "most({out}, {self})"),
}
"""The C++ for a result before the first number, and after each."""

PRELUDE = """
constexpr float infinity = __builtin_inff();
static inline double least(double a, double b) { return a < b || a != a ? a : b; }  // NaN stays.
static inline double most(double a, double b) { return a > b || a != a ? a : b; }
static inline float softplus(float x) { return __builtin_log1pf(__builtin_expf(x)); }
static inline bool flipped(bool x) { return !x; }
static inline long long flipped(long long x) { return ~x; }
"""


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape, sizes = list(parts[0].shape), [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    widest = max(parts, key=lambda part: (part.is_floating_point(), part.element_size()))
    whole = widest.new_empty(shape)
    for place, part in zip(whole.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return whole


def _mean(x: Tensor, *axes: Any, **options: Any) -> Tensor:
    total = torch.ops.aten.sum(x, *axes, **options)
    return total * (total.numel() / x.numel())


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim != -1:
        raise Unrecordable("argmax along another dimension than -1")
    best = (x == x.amax(-1, keepdim=True)) | (x != x)
    return -torch.where(best, -torch.tensor(range(x.shape[-1])), -math.inf).amax(-1, keepdim).long()


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _scattered(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The gradient of such a view."""

    def backward(grad: Tensor, shape: Sequence[int], *place: Any) -> Tensor:
        view(whole := grad.new_zeros(shape), *place).copy_(grad)
        return whole

    return backward


COMPOSED: dict[str, Callable[..., Tensor]] = {
    "cat": _cat,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "mean": _mean,
    "argmax": _argmax,
    "dot": lambda a, b: (a * b).sum(),
    "mm": lambda a, b: (a[:, :, None] * b).sum(1),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, True),
    "slice_backward": _scattered(torch.ops.aten.slice),
    "select_backward": _scattered(torch.ops.aten.select),
}
"""In terms of the others."""
