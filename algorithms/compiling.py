"""Makes an algorithm's hot functions fast, in the way that suits the device."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from planfleet.algorithms.graphs import Graph
from planfleet.algorithms.kernels import rows
from planfleet.algorithms.kernels.build import BuildError
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.reports import log

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R], compute: Compute) -> Callable[P, R]:
    """`function` must be pure, and always be called with the same shapes.

    On a CPU, our kernels are ready in a second and beat what `torch.compile` makes in minutes.
    """
    if compute.compile is not False and compute.device != "cpu":
        return Graph(function, compute)
    return fused(function, compute)


def fused(function: Callable[P, R], compute: Compute) -> Callable[P, R]:
    """With our kernels on a CPU, and as it is elsewhere."""
    return rows.with_kernels(function) if has_kernels(compute) else function


def has_kernels(compute: Compute) -> bool:
    wanted = compute.compile is not False and compute.device == "cpu"
    return wanted and _built(required=compute.compile is True)


@functools.cache
def _built(required: bool) -> bool:
    try:
        rows.load()
    except BuildError as error:
        if required:
            raise InputError(f"compile=true, but compiling failed: {error}") from None
        log.warning("Compiling failed, so networks run uncompiled: %s", error)
        return False
    return True


def begin_step() -> None:
    """Call before each plan or update. On a GPU, the last one's outputs may now be overwritten."""
    if torch.cuda.is_initialized():
        torch.compiler.cudagraph_mark_step_begin()
