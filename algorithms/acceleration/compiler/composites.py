"""Operations of torch that are more than one formula, in terms of a program's nodes.

A rule takes the program, the results, and the arguments by their names in `torch.ops.aten`. It
computes in float32. For a case that it does not cover it returns `NotImplemented`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from planfleet.algorithms.acceleration.compiler.program import (
    MAX,
    MIN,
    SUM,
    Product,
    Program,
    Reduction,
    literal,
)
from planfleet.algorithms.acceleration.views import View

Dims = Sequence[int] | None
_GROUP = 8
"""A softmax over this many neighbours is done within a vector."""


def _over(count: int) -> str:
    return f"{{0}} * {literal(1 / count)}"


def _reduction(
    how: Reduction, p: Program, out: View, self: View, dim: Dims = None, **_: Any
) -> None:
    p.reduce(how, dim, "{0}", self, out=out)


def _mean(p: Program, out: View, self: View, dim: Dims = None, **_: Any) -> None:
    p.reduce(SUM, dim, "{0}", self, out=out, finish=_over(self.size // out.size))


def _norm(p: Program, out: View, self: View, ord: float, dim: Dims = None, **_: Any) -> Any:
    if ord != 2:
        return NotImplemented
    return p.reduce(SUM, dim, "square({0})", self, out=out, finish="sqrt({0})")


def _dot(p: Program, out: View, self: View, tensor: View) -> None:
    p.reduce(SUM, None, "{0} * {1}", self, tensor, out=out)


def _product(p: Program, out: View, self: View, mat2: View) -> None:
    if self.shape[-1] == 1:
        p.map("{0} * {1}", self, mat2, out=out)
    elif out.shape[-1] == 1:
        swapped = [*range(len(out.shape) - 2), -1, -2]
        p.reduce(SUM, [-1], "{0} * {1}", self, mat2.permute(swapped), out=out)
    else:
        dims = [None, 0, 1] if len(out.shape) == 2 else [0, 1, 2]
        p.nodes.append(Product(*(view.permute(dims) for view in (out, self, mat2))))


def _addmm(
    p: Program, out: View, self: View, mat1: View, mat2: View, beta: float, alpha: float
) -> Any:
    if out.buffer == self.buffer or (beta, alpha) != (1, 1):
        return NotImplemented
    _product(p, out, mat1, mat2)
    return p.map("{0} + {1}", out, self, out=out)


def _cat(p: Program, out: View, tensors: Sequence[View], dim: int) -> None:
    start = 0
    for part in tensors:
        if part.size:
            p.map("{0}", part, out=out.narrow(dim, start, part.shape[dim]))
            start += part.shape[dim]


def _stack(p: Program, out: View, tensors: Sequence[View], dim: int) -> None:
    for index, part in enumerate(tensors):
        p.map("{0}", part, out=out.select(dim, index))


def _slice_backward(
    p: Program, out: View, grad_output: View, dim: int, start: int, end: int, step: int, **_: Any
) -> None:
    places = range(out.shape[dim])[start:end:step]
    if len(places) < out.shape[dim]:
        p.map("splat(0)", out=out)
    p.map("{0}", grad_output, out=out.narrow(dim, places.start, len(places), step))


def _select_backward(
    p: Program, out: View, grad_output: View, dim: int, index: int, **_: Any
) -> None:
    if out.shape[dim] > 1:
        p.map("splat(0)", out=out)
    p.map("{0}", grad_output, out=out.select(dim, index % out.shape[dim]))


def _in_groups(dim: int, *views: View) -> bool:
    return all(view.shape and (view.shape[dim], view.strides[dim]) == (_GROUP, 1) for view in views)


def _softmax(p: Program, out: View, self: View, dim: int, **_: Any) -> None:
    if _in_groups(dim, out, self):
        p.map("softmax_of_8({0})", self, out=out, group=_GROUP)
        return
    powers = p.map("bounded_exp({0} - {1})", self, p.reduce(MAX, [dim], "{0}", self))
    p.map("{0} * {1}", powers, p.reduce(SUM, [dim], "{0}", powers, finish="1 / {0}"), out=out)


def _softmax_backward(
    p: Program, out: View, grad_output: View, output: View, dim: int, **_: Any
) -> None:
    if _in_groups(dim, out, grad_output, output):
        formula = "{1} * ({0} - fold<plus, 8>({0} * {1}))"
        p.map(formula, grad_output, output, out=out, group=_GROUP)
        return
    along = p.reduce(SUM, [dim], "{0} * {1}", grad_output, output)
    p.map("{1} * ({0} - {2})", grad_output, output, along, out=out)


def _log_softmax(p: Program, out: View, self: View, dim: int, **_: Any) -> None:
    shifted = p.map("{0} - {1}", self, p.reduce(MAX, [dim], "{0}", self))
    total = p.reduce(SUM, [dim], "bounded_exp({0})", shifted, finish="log({0})")
    p.map("{0} - {1}", shifted, total, out=out)


def _log_softmax_backward(
    p: Program, out: View, grad_output: View, output: View, dim: int, **_: Any
) -> None:
    total = p.reduce(SUM, [dim], "{0}", grad_output)
    p.map("{0} - exp({1}) * {2}", grad_output, output, total, out=out)


def _layer_norm(
    p: Program,
    out: View,
    mean: View,
    rstd: View,
    input: View,
    normalized_shape: Sequence[int],
    weight: View | None,
    bias: View | None,
    eps: float,
) -> None:
    dims, average = range(-len(normalized_shape), 0), _over(math.prod(normalized_shape))
    p.reduce(SUM, dims, "{0}", input, out=mean, finish=average)
    finish = f"1 / sqrt({average} + {literal(eps)})"
    p.reduce(SUM, dims, "square({0} - {1})", input, mean, out=rstd, finish=finish)
    p.map("({0} - {1}) * {2} * {3} + {4}", input, mean, rstd, weight or 1, bias or 0, out=out)


def _layer_norm_backward(
    p: Program,
    for_input: View | None,
    for_weight: View | None,
    for_bias: View | None,
    grad_out: View,
    input: View,
    normalized_shape: Sequence[int],
    mean: View,
    rstd: View,
    weight: View | None,
    **_: Any,
) -> Any:
    dims, average = range(-len(normalized_shape), 0), _over(math.prod(normalized_shape))
    if not (rows := range(len(input.shape) - len(dims))):
        return NotImplemented
    grad = p.map("{0} * {1}", grad_out, weight or 1)
    unit = p.map("({0} - {1}) * {2}", input, mean, rstd)
    if for_weight:
        p.reduce(SUM, rows, "{0} * {1}", grad_out, unit, out=for_weight)
    if for_bias:
        p.reduce(SUM, rows, "{0}", grad_out, out=for_bias)
    if for_input:
        level = p.reduce(SUM, dims, "{0}", grad, finish=average)
        along = p.reduce(SUM, dims, "{0} * {1}", grad, unit, finish=average)
        p.map("({0} - {1} - {2} * {3}) * {4}", grad, level, unit, along, rstd, out=for_input)
    return None


def _foreach_norm(p: Program, *outs: View, self: Sequence[View], ord: float, **_: Any) -> Any:
    if ord != 2:
        return NotImplemented
    return [_norm(p, out, view, ord) for out, view in zip(outs, self, strict=True)]


def _foreach_add(
    p: Program, *outs: Any, self: Sequence[View], other: Any = None, alpha: float = 1, **_: Any
) -> Any:
    if any(outs) or not isinstance(other, list):
        return NotImplemented
    pairs = zip(self, other, strict=True)
    return [p.map("{0} + {1} * {2}", view, alpha, term, out=view) for view, term in pairs]


def _foreach_lerp(
    p: Program,
    *outs: Any,
    self: Sequence[View],
    tensors1: Sequence[View],
    weight: Any = None,
    **_: Any,
) -> Any:
    if any(outs) or not isinstance(weight, float):
        return NotImplemented
    pairs = zip(self, tensors1, strict=True)
    return [p.map("{0} + {1} * ({2} - {0})", view, weight, end, out=view) for view, end in pairs]


def _adam(p: Program, *outs: Any, beta1: float, beta2: float, eps: float, **given: Any) -> Any:
    if any(outs) or given["weight_decay"] or given["amsgrad"] or given["maximize"]:
        return NotImplemented
    skip, scale = given["found_inf"] or 0, p.map("1 / {0}", given["grad_scale"] or 1)
    lists = (given[name] for name in ("self", "grads", "exp_avgs", "exp_avg_sqs", "state_steps"))

    def unless_skipped(formula: str, out: View, *operands: Any) -> None:
        p.map(f"{{1}} != 0 ? {{0}} : {formula}", out, skip, *operands, out=out)

    for weight, grad, mean, square, step in zip(*lists, strict=True):
        rate = p.map("{0} / -expm1({1} * {2})", given["lr"], step, math.log(beta1))
        unbias = p.map("1 / sqrt(-expm1({0} * {1}))", step, math.log(beta2))
        unless_skipped("{0} * {2}", grad, scale)
        unless_skipped("{0} + {2} * ({3} - {0})", mean, 1 - beta1, grad)
        unless_skipped("{2} * {0} + {3} * square({4})", square, beta2, 1 - beta2, grad)
        change = "{0} - {2} * {3} / (sqrt({4}) * {5} + {6})"
        unless_skipped(change, weight, rate, mean, square, unbias, eps)
    return None


RULES: dict[str, Callable[..., Any]] = {
    "sum": partial(_reduction, SUM),
    "amax": partial(_reduction, MAX),
    "amin": partial(_reduction, MIN),
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "dot": _dot,
    "mm": _product,
    "bmm": _product,
    "addmm": _addmm,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_foreach_norm": _foreach_norm,
    "_foreach_add": _foreach_add,
    "_foreach_lerp": _foreach_lerp,
    "_fused_adam": _adam,
}
