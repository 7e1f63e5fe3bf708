"""For a CPU, what a CUDA graph is for a GPU: a function's operations, recorded once and replayed.

A small network's loss is a few hundred operations on a few hundred numbers each. Python, torch's
dispatcher and autograd then cost several times the arithmetic, and a replay has none of them.
"""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

from planfleet.algorithms.kernels import build, rows
from planfleet.algorithms.kernels.operations import Unrecordable
from planfleet.algorithms.kernels.recorder import NoPeeking, Recorder
from planfleet.common.reports import log

R = TypeVar("R")

HOT_CALLS = 50
"""Before that many, the second that recording takes may not pay."""
_ONE_AT_A_TIME = threading.Lock()
"""torch keeps one flag for all threads' modes."""


class Taped(Generic[R]):
    """A pure function. Each call may overwrite the tensors that the last one returned.

    Its tensors and floats may change between calls, also in tuples and dictionaries. Modules and
    parameters may change in place. With an operation that `operations.py` lacks, it runs as it is.
    """

    def __init__(self, function: Callable[..., R]) -> None:
        self._function = function
        self._calls = Counter[Hashable]()
        self.tapes: dict[Hashable, _Tape[R]] = {}
        """For each form of the arguments."""

    def __call__(self, *args: Any) -> R:
        leaves = list(_leaves(args))
        form = tuple(map(_form, leaves))
        self._calls[form] += 1
        if self._calls[form] == HOT_CALLS:
            try:
                self.tapes[form] = _Tape(self._function, args)
            except Exception as error:  # One of the function's own comes again below.
                log.debug("A function stays off tape: %s", error)
        tape = self.tapes.get(form)
        return self._function(*args) if tape is None else tape.play(leaves)


class _Tape(Generic[R]):
    def __init__(self, function: Callable[..., R], args: tuple[Any, ...]) -> None:
        leaves, structure = _pytree.tree_flatten(args)
        given = {n: _as_tensor(leaf).clone() for n, leaf in enumerate(leaves) if _varies(leaf)}
        if any(tensor.requires_grad for tensor in given.values()):
            raise Unrecordable("a gradient through what came before the function")
        recorder = Recorder(given.values())
        with _ONE_AT_A_TIME, recorder, NoPeeking(), rows.watched(recorder.note_kernel):
            # With copies of its own, no result and no kernel's table points to a caller's memory.
            own = [given[n].clone() if n in given else leaf for n, leaf in enumerate(leaves)]
            result = function(*_pytree.tree_unflatten(own, structure))
        self._result = _pytree.tree_map_only(Tensor, Tensor.detach, result)
        self._owners = args, recorder.owners
        self._addresses = (ctypes.c_void_p * len(recorder.addresses))(*recorder.addresses)
        self._run = build.generated(recorder.source()).run

    def play(self, leaves: list[Any]) -> R:
        inputs = [_as_tensor(leaf) for leaf in leaves if _varies(leaf)]
        self._addresses[: len(inputs)] = [tensor.data_ptr() for tensor in inputs]
        self._run(self._addresses)
        return self._result


def _leaves(tree: Any) -> Iterator[Any]:
    """In torch's order, and with the keys of dictionaries."""
    for branch in [*tree, *tree.values()] if isinstance(tree, dict) else tree:
        if isinstance(branch, tuple | list | dict):
            yield from _leaves(branch)
        else:
            yield branch


def _varies(leaf: Any) -> bool:
    return type(leaf) in (Tensor, float)


def _form(leaf: Any) -> Hashable:
    if type(leaf) is Tensor:
        return leaf.shape, leaf.dtype
    if type(leaf) is float:
        return float
    return leaf if isinstance(leaf, int | str) else id(leaf)


def _as_tensor(leaf: Tensor | float) -> Tensor:
    return torch.scalar_tensor(leaf) if isinstance(leaf, float) else leaf.contiguous()
