"""Makes an algorithm's hot functions fast, in the way that suits the device."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from planfleet.algorithms.graphs import Graph
from planfleet.algorithms.kernels.build import BuildError
from planfleet.algorithms.kernels.rows import with_kernels
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.reports import log

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R], compute: Compute) -> Callable[P, R]:
    """`function` must be pure, and always be called with the same shapes.

    On a CPU, our kernels are ready in a second and beat what `torch.compile` makes in minutes.
    """
    if compute.compile is False:
        return function
    if compute.device != "cpu":
        return Graph(function, compute)
    try:
        return with_kernels(function)
    except BuildError as error:
        if compute.compile is True:
            raise InputError(f"compile=true, but compiling failed: {error}") from None
        log.warning("Compiling failed, so networks run uncompiled: %s", error)
        return function


def begin_step() -> None:
    """Call before each plan or update. On a GPU, the last one's outputs may now be overwritten."""
    if torch.cuda.is_initialized():
        torch.compiler.cudagraph_mark_step_begin()
