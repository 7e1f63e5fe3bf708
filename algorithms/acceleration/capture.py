"""The one way to make a step fast: record it, and from then on replay the record.

A captured function is plain torch that keeps these rules:

- It takes tensors and floats, whose values may change from call to call. Any other argument, and
  each shape, selects a capture of its own. Tuples, lists and dictionaries may hold them.
- All else that it reads is fixed, or is a tensor that only ever changes in place.
- It reads no tensor's value on the host.

One that breaks them runs as it is, and the run says so.
"""

import contextlib
import ctypes
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from planfleet.algorithms.acceleration import precision
from planfleet.algorithms.acceleration.comparison import Trial
from planfleet.algorithms.acceleration.cuda_graph import CudaGraph, side_stream
from planfleet.algorithms.acceleration.recording import Recording, Uncapturable, record
from planfleet.algorithms.acceleration.tape.build import BuildError
from planfleet.algorithms.acceleration.tape.tape import Tape
from planfleet.algorithms.acceleration.trees import mapped, signature
from planfleet.common import pauses
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute, Tensors
from planfleet.common.reports import log

R = TypeVar("R")

HOT_CALLS = 50
"""With `compile=auto`, a tape waits for this many calls, since it takes seconds to build."""
_AGREEMENTS, _MOST_TRIALS = 2, 6
_COARSE = ("bfloat16", "int8")
"""These make far more of a last bit than any tolerance allows, so only the calls are compared."""
_MOST_CAPTURES = 8
"""Of one function. Each keeps its memory."""


def captured_policy(act: Callable[..., R], compute: Compute) -> Callable[..., R]:
    """For a function that changes no state. It runs without gradients."""
    precision.check(compute)
    return _captured(act, compute, "Acting", plain_calls=0)


def captured_update(update: Callable[..., Tensors], compute: Compute) -> Callable[..., Tensors]:
    """For a function that returns scalars by name. Its first call may create state."""
    precision.check(compute)

    def stacked(*args: Any) -> tuple[list[str], Tensor]:
        with precision.for_learning(compute.precision):
            scalars = update(*args)
        return list(scalars), torch.stack([value.detach() for value in scalars.values()])

    def unstacked(*args: Any) -> Tensors:
        names, values = fast(*args)
        return dict(zip(names, values.unbind(), strict=True))

    fast = _captured(stacked, compute, "The update", plain_calls=1)
    return unstacked


def _captured(
    function: Callable[..., R], compute: Compute, name: str, plain_calls: int
) -> Callable[..., R]:
    if compute.precision == "tf32":
        function = precision.tf32()(function)
    if compute.compile is False:
        return function
    return Captured(function, compute, name, plain_calls)


class Captured(Generic[R]):
    """Its results are the caller's to keep."""

    def __init__(
        self, function: Callable[..., R], compute: Compute, name: str, plain_calls: int
    ) -> None:
        self._function, self._compute, self._name = function, compute, name
        waits = compute.compile == "auto" and (compute.device == "cpu" or compute.up_front)
        self._plain_calls = HOT_CALLS if waits else plain_calls
        self._calls = Counter[Hashable]()
        self._captures: dict[Hashable, _Capture[R]] = {}
        self._given_up = False

    def __call__(self, *args: Any) -> R:
        if self._given_up:
            return self._function(*args)
        values: list[Any] = []
        key = signature(args, values)
        if (capture := self._captures.get(key)) is None:
            self._calls[key] += 1
            is_first = self._compute.up_front and not self._captures
            is_hot = is_first or self._calls[key] > self._plain_calls
            if not is_hot or len(self._captures) == _MOST_CAPTURES:
                return self._function(*args)
            capture = self._captures[key] = _Capture(self._function, args, self._compute)
        capture.load(values)
        if capture.is_proven:
            return capture.replay()
        with pauses.announced():
            result = capture.try_out()
            while self._compute.up_front and not (capture.is_proven or capture.failure):
                capture.try_out()
        if capture.failure is not None:
            self._give_up(capture.failure)
        return result

    def _give_up(self, failure: Exception) -> None:
        self._given_up = True
        self._captures.clear()
        if not isinstance(failure, BuildError):
            log.warning("%s runs uncaptured, and so more slowly: %s.", self._name, failure)
        elif self._compute.compile is True:
            raise InputError(f"compile=true, but compiling failed: {failure}")
        else:
            log.warning("Compiling failed, so networks run uncompiled: %s", failure)


class _Replayable(Protocol):
    result: Any

    def replay(self) -> None: ...

    def release(self) -> None: ...


class _Capture(Generic[R]):
    """For one signature. Until it is proven, each call is a plain one that it is compared with."""

    _replayable: _Replayable

    def __init__(self, function: Callable[..., R], args: Sequence[Any], compute: Compute) -> None:
        self._compute, self._inputs = compute, list[Tensor]()
        own = mapped((Tensor, float), self._new_input, args)
        self._plain = lambda: function(*own)
        self._recording: Recording | None = None
        self._agreements = self._trials = 0
        self.is_proven = False
        self.failure: Exception | None = None

    def load(self, values: Sequence[Tensor | float]) -> None:
        places, tensors = [], []
        for place, value in zip(self._inputs, values, strict=True):
            if isinstance(value, float):
                place.fill_(value)
            else:
                places.append(place)
                tensors.append(value)
        if places:
            torch._foreach_copy_(places, tensors)

    def replay(self) -> R:
        self._replayable.replay()
        return mapped(Tensor, Tensor.clone, self._replayable.result)

    def try_out(self) -> R:
        """Returns the plain call's result."""
        device, first, trial = self._compute.device, self._recording, None
        if first is not None:
            with self._noting_failure():
                trial = Trial(self.replay, first)
                self._replayable.release()
        _trim_heap()
        with contextlib.nullcontext() if device == "cpu" else side_stream(device):
            result, recording, obstacle = record(self._plain, self._inputs, device)
        result = mapped(Tensor, Tensor.clone, result)  # It may be a view of an input.
        _trim_heap()
        with self._noting_failure():
            if obstacle:
                raise Uncapturable(obstacle)
            if first is None:
                self._replayable = (
                    Tape(recording)
                    if device == "cpu"
                    else CudaGraph(self._plain, recording, device)
                )
                self._recording = recording
            elif name := first.difference(recording):
                raise Uncapturable(f"its calls differ in more than their inputs, first in {name}")
            elif trial is not None:
                self._count(self._compute.precision in _COARSE or trial.agrees(result))
        return result

    def _count(self, agrees: bool) -> None:
        self._trials += 1
        self._agreements += agrees
        self.is_proven = self._agreements == _AGREEMENTS
        if self._trials == _MOST_TRIALS and not self.is_proven:
            raise Uncapturable("a replay gives other numbers than the plain code")

    @contextlib.contextmanager
    def _noting_failure(self) -> Any:
        """The function's own errors come from the plain call, and never pass through here."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error

    def _new_input(self, value: Tensor | float) -> Tensor:
        shape, dtype = (
            ((), torch.float32) if isinstance(value, float) else (value.shape, value.dtype)
        )
        self._inputs.append(torch.empty(shape, dtype=dtype, device=self._compute.device))
        return self._inputs[-1]


def _trim_heap() -> None:
    """glibc would keep what a plain call has freed, beside the replay's own memory."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
