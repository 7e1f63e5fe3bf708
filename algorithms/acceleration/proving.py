"""One capture of a function, from its recording until its replays are trusted."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from planfleet.algorithms.acceleration import precision, ties
from planfleet.algorithms.acceleration.comparison import Trial, taken_back
from planfleet.algorithms.acceleration.cuda.graph import CudaGraph
from planfleet.algorithms.acceleration.recording import Recording, Uncapturable, record
from planfleet.algorithms.acceleration.tape.tape import Tape
from planfleet.algorithms.acceleration.trees import FLOATS, mapped
from planfleet.common.protocols import Compute

R = TypeVar("R")

_AGREEMENTS, _MOST_TRIALS = 2, 6
_COARSE = ("bfloat16", "int8")
"""These make far more of a last bit than any tolerance allows, so only the calls are compared."""


class _Replayable(Protocol):
    """A tape or a CUDA graph."""

    result: Any

    def replay(self) -> None: ...

    def release(self) -> None: ...


class Capture(Generic[R]):
    """The recording and replay of a function for one signature.

    Until it is proven, each call is a plain one that it is compared with.
    """

    _replayable: _Replayable

    def __init__(self, function: Callable[..., R], args: Sequence[Any], compute: Compute) -> None:
        self._compute, self._inputs = compute, list[Tensor]()
        own = mapped((Tensor, *FLOATS), self._new_input, args)
        self._plain = lambda: function(*own)
        self._recording: Recording | None = None
        self._agreements = self._trials = 0
        self.is_proven = False
        self.failure: Exception | None = None

    def is_stale(self) -> bool:
        return self._recording is not None and self._recording.has_moved()

    def replay(self, values: Sequence[Any]) -> R:
        """`values` are the tensors and floats among the arguments."""
        self._load(values)
        return self._replayed()

    def try_out(self, values: Sequence[Any]) -> R:
        """Returns the plain call's result."""
        self._load(values)
        versions = [own._version for own in self._inputs]
        device, first, trial, twin = self._compute.device, self._recording, None, None
        if first is not None:
            with self._noting_failure():
                trial = Trial(self._replayed, first)
                twin = self._with_the_replays_ties(first)
                self._replayable.release()
        _trim_heap()
        result, recording, obstacle = record(self._plain, self._inputs, device)
        recording.result = recording.result, ties.orders(recording)
        result = mapped(Tensor, Tensor.clone, result)  # It may be a view of an input.
        _trim_heap()
        for own, version, value in zip(self._inputs, versions, values, strict=True):
            if own._version != version and isinstance(value, Tensor):
                value.copy_(own)
                obstacle = "it changes an argument in place"
        with self._noting_failure():
            if obstacle:
                raise Uncapturable(obstacle)
            if first is None:
                self._replayable = (
                    Tape(recording) if device == "cpu" else CudaGraph(recording, device)
                )
                self._recording = recording
            elif name := first.difference(recording):
                raise Uncapturable(f"its calls differ in more than their inputs, first in {name}")
            elif trial is not None:
                compared = result if twin is None else twin
                self._count(self._compute.precision in _COARSE or trial.agrees(compared))
        return result

    def _load(self, values: Sequence[Any]) -> None:
        places, tensors = [], []
        for place, value in zip(self._inputs, values, strict=True):
            if isinstance(value, FLOATS):
                place.fill_(float(value))
            else:
                places.append(place)
                tensors.append(value)
        if places:
            torch._foreach_copy_(places, tensors)

    def _replayed(self) -> R:
        self._replayable.replay()
        return mapped(Tensor, Tensor.clone, self._replayable.result[0])

    def _with_the_replays_ties(self, recording: Recording) -> R | None:
        """Another plain call, which counts for nothing. It is made once a trial has failed."""
        _, orders = self._replayable.result
        if not orders or self._trials == self._agreements:
            return None
        with taken_back(recording), ties.SameTies(orders):
            return mapped(Tensor, Tensor.clone, self._plain())

    def _count(self, agrees: bool) -> None:
        self._trials += 1
        self._agreements += agrees
        if self._agreements == _AGREEMENTS:
            if isinstance(self._replayable, CudaGraph) and self._compute.precision != "float32":
                with precision.on_gpu(self._compute.device, self._compute.precision):
                    self._replayable.capture()
            self.is_proven = True
        elif self._trials == _MOST_TRIALS:
            raise Uncapturable("a replay gives other numbers than the plain code")

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """The function's own errors come from the plain call, and never pass through here."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error

    def _new_input(self, value: Any) -> Tensor:
        shape, dtype = (
            ((), torch.float32) if isinstance(value, FLOATS) else (value.shape, value.dtype)
        )
        self._inputs.append(torch.empty(shape, dtype=dtype, device=self._compute.device))
        return self._inputs[-1]


def _trim_heap() -> None:
    """glibc would keep what a plain call has freed, beside the replay's own memory."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
