"""The kernels of `rows.cpp` on tensors, and the switch that puts them to use."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from planfleet.algorithms.kernels import build

P = ParamSpec("P")
R = TypeVar("R")
Watcher = Callable[[Any, Sequence[Any]], None]

LANES = 8
"""A normed row's width must be a multiple of this."""
ACTIVATIONS = ("mish", "simnorm")
_NUMBERS_PER_THREAD = 16_384
_SIZE, _ARRAY = [ctypes.c_int64], [ctypes.c_void_p]
_SIGNATURES: dict[str, Any] = {
    **dict.fromkeys(ACTIVATIONS, 4 * _SIZE + 6 * _ARRAY),
    **{f"{name}_backward": 4 * _SIZE + 8 * _ARRAY for name in ACTIVATIONS},
    "decode": 4 * _SIZE + 3 * _ARRAY,
    "cross_entropy": 4 * _SIZE + 4 * _ARRAY,
    "adam": _SIZE + 4 * _ARRAY + 3 * [ctypes.c_float] + 2 * _ARRAY,
    "dense": 4 * _SIZE + 5 * _ARRAY,
    "dense_backward": 4 * _SIZE + 6 * _ARRAY,
    "gru": 4 * _SIZE + 4 * _ARRAY,
    "gru_backward": 4 * _SIZE + 7 * _ARRAY,
    "shift": 5 * _SIZE + 4 * _ARRAY,
}
_in_use = ContextVar("kernels_in_use", default=False)
_watcher = ContextVar[Watcher | None]("kernel_watcher", default=None)


class Norm(NamedTuple):
    """What follows a layer's product. Each tensor is [width], or [heads, width]."""

    activation: str
    bias: Tensor
    gain: Tensor
    shift: Tensor


def with_kernels(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, in which layers on the CPU use the kernels."""
    return functools.partial(_run_with_kernels, function)


def _run_with_kernels(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    token = _in_use.set(True)
    try:
        # Where no gradient is wanted anyway, this makes each of torch's calls cheaper.
        with torch.inference_mode(not torch.is_grad_enabled()):
            return function(*args, **kwargs)
    finally:
        _in_use.reset(token)


def in_use() -> bool:
    return not torch.compiler.is_compiling() and _in_use.get()


def normed(x: Tensor, norm: Norm, dropout: Tensor | None, out: Tensor) -> Tensor:
    """activation(LayerNorm((x + bias)·dropout)) of x [(heads,) rows, width]. `out` may be `x`."""
    if dropout is not None and dropout.shape != x.shape:
        raise ValueError(f"A dropout mask of {dropout.shape} cannot serve {x.shape}.")
    call(norm.activation, sizes(x), x, dropout, *norm[1:], out)
    return out


def normed_backward(
    x: Tensor, norm: Norm, dropout: Tensor | None, grad: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of x, the bias, the gain and the shift."""
    own, out = sizes(x), torch.empty_like(x)
    sums = x.new_zeros(own[0], 3, *norm.bias.shape)
    call(f"{norm.activation}_backward", own, x, dropout, *norm[1:], grad.contiguous(), out, sums)
    return out, *(sums[0] if own[0] == 1 else sums.sum(0)).unbind()


def of_logits(name: str, logits: Tensor, *others: Tensor, slopes: Tensor | None = None) -> Tensor:
    """`decode` or `cross_entropy` of [(heads,) rows, bins]. Fills `slopes` with its gradient."""
    out = logits.new_empty(logits.shape[:-1])
    call(name, sizes(logits), logits, *others, out, slopes)
    return out


def sizes(x: Tensor) -> tuple[int, int, int, int]:
    """Threads, heads, rows and width."""
    *heads, rows, width = x.shape
    threads = min(torch.get_num_threads(), 1 + x.numel() // _NUMBERS_PER_THREAD)
    return threads, heads[0] if heads else 1, rows, width


def call(name: str, plain: tuple[Any, ...], *tensors: Tensor | None) -> None:
    kernel = load()[name]
    kernel(*plain, *[None if tensor is None else _address(tensor) for tensor in tensors])
    if watcher := _watcher.get():
        watcher(kernel, [*plain, *tensors])


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """It is told of each kernel that this thread calls, and of the arguments."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def is_watched() -> bool:
    return _watcher.get() is not None


def table(tensors: Sequence[Tensor]) -> Any:
    """Their addresses, as an argument. It does not keep them alive."""
    array: Any = ctypes.c_void_p * len(tensors)
    return array(*map(_address, tensors))


def _address(tensor: Tensor) -> int:
    if not (tensor.is_cpu and tensor.dtype is torch.float32 and tensor.is_contiguous()):
        raise TypeError("The kernels take contiguous float32 tensors on the CPU.")
    return tensor.data_ptr()


@functools.cache
def load() -> dict[str, Callable[..., None]]:
    """Raises `BuildError`."""
    library = build.library()
    return {
        name: ctypes.CFUNCTYPE(None, *signature)(ctypes.c_void_p.in_dll(library, name).value or 0)
        for name, signature in _SIGNATURES.items()
    }
