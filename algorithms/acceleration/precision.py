"""Matrix products: exact, or approximate in TF32, bfloat16 or int8."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.recording import Mode, aten, opaque
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.reports import log

Approximation = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""Stands in for `product(x, weight)`. It is also told which of an ensemble's heads those are."""

_LEAST_ROUNDED_SIDE = 64
"""A narrower product gains too little, and is often an input's or an output's."""
_INPUT_LEVELS = 127
"""7 bits: a CPU without VNNI adds pairs of products in 16 bits, which 8 would overflow."""


def product(x: Tensor, weight: Tensor) -> Tensor:
    """[(heads,) rows, in] by [(heads,) out, in]. Where only one has heads, the other is shared."""
    if x.dim() == weight.dim():
        return x.mm(weight.t()) if x.dim() == 2 else x.bmm(weight.mT)
    heads = len(x if x.dim() == 3 else weight)
    return x.expand(heads, -1, -1).bmm(weight.expand(heads, -1, -1).mT)


def check(compute: Compute) -> None:
    has_onednn = torch.backends.mkldnn.is_available()
    if compute.precision == "int8" and not has_onednn:
        raise InputError("actors.precision=int8 needs oneDNN, which this build of torch lacks.")
    if compute.precision == "bfloat16" and compute.device == "cpu" and not _has_bfloat16_unit():
        log.warning("This CPU has no bfloat16 unit, so that is slower than float32.")


def _has_bfloat16_unit() -> bool:
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def on_gpu(device: str, precision: str) -> contextlib.AbstractContextManager[Any]:
    """There, products and convolutions in float32 are either exact or in TF32."""
    if device == "cpu":
        return contextlib.nullcontext()
    return _cuda_set_to("ieee" if precision == "float32" else "tf32")


@contextlib.contextmanager
def _cuda_set_to(name: str) -> Iterator[None]:
    backends: Any = torch.backends
    kinds = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = name
        yield
    finally:
        for kind, own in zip(kinds, before, strict=True):
            kind.fp32_precision = own


def for_learning(precision: str) -> contextlib.AbstractContextManager[Any]:
    """With bfloat16, only the large products are rounded, those of the backward pass included."""
    return _RoundedProducts() if precision == "bfloat16" else contextlib.nullcontext()


class _RoundedProducts(Mode):
    """Rounds the inputs of large matrix products to bfloat16."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in (aten.mm.default, aten.bmm.default, aten.addmm.default) and not kwargs:
            *bias, left, right = args
            if min(left.shape[-2], *right.shape[-2:]) >= _LEAST_ROUNDED_SIDE:
                multiply = torch.mm if left.dim() == 2 else torch.bmm
                return sum(bias, multiply(left.bfloat16(), right.bfloat16()).to(left.dtype))
        return op(*args, **kwargs or {})


def approximation(weight: Tensor, precision: str) -> Approximation | None:
    """For acting. It follows changes to `weight`."""
    if precision == "int8":
        return opaque(_Int8(weight).multiply)
    return _bfloat16 if precision == "bfloat16" else None


def _bfloat16(x: Tensor, weight: Tensor, heads: Tensor | None) -> Tensor:
    return product(x.bfloat16(), weight.bfloat16()).float()


class _Int8:
    """A matrix product in 8-bit integers.

    Weights are rounded with a scale for each output, and inputs with one for each call.
    """

    def __init__(self, weight: Tensor) -> None:
        self._weight, self._version = weight, -1
        self._zeros = torch.zeros(weight.shape[-2], dtype=torch.int64)
        self._packed: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def multiply(self, x: Tensor, weight: Tensor, heads: Tensor | None) -> Tensor:
        if self._version != self._weight._version:
            self._version = self._weight._version
            self._packed.clear()
        low, high = (float(bound) for bound in torch.aminmax(x)) if x.numel() else (0, 0)
        step = (high - min(low, 0)) / _INPUT_LEVELS
        if not 0 < step < math.inf or high < 0:
            return product(x, weight)
        zero = int(-min(low, 0) / step + 0.5)
        # torch converts to int8 several times as fast as to uint8.
        levels = x.mul(1 / step).add_(zero + 0.5).to(torch.int8).view(torch.uint8)

        def times(levels: Tensor, head: int) -> Tensor:
            return torch.ops.onednn.qlinear_pointwise(
                *(levels, step, zero, *self._pack(head, x.shape[-1]), self._zeros),
                *(None, 1.0, 0, torch.float32, "none", [], ""),
            )

        if weight.dim() == 2:
            return times(levels, 0)
        numbers = range(len(weight)) if heads is None else heads.tolist()
        return torch.stack(list(map(times, levels.expand(len(weight), -1, -1), numbers)))

    def _pack(self, head: int, columns: int) -> tuple[Tensor, Tensor]:
        if (head, columns) not in self._packed:
            weight = self._weight.view(-1, *self._weight.shape[-2:])[head, :, :columns]
            scale = weight.abs().amax(1).clamp(min=1e-12) / 127
            rounded = (weight / scale[:, None]).round().to(torch.int8)
            self._packed[head, columns] = torch.ops.onednn.qlinear_prepack(rounded, None), scale
        return self._packed[head, columns]
