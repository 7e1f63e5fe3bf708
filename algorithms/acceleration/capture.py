"""The one way to make a step fast: record it, and from then on replay the record.

A captured function is plain torch that keeps these rules:

- It takes tensors and floats, whose values may change from call to call. Any other argument, and
  each shape, selects a capture of its own. Tuples, lists and dictionaries may hold them.
- All else that it reads is fixed, or is a tensor that only ever changes in place.
- It leaves its arguments as they are, and returns tensors in such containers.
- It reads no tensor's value on the host.

One that breaks them runs as it is, and the run says so.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from planfleet.algorithms.acceleration import precision
from planfleet.algorithms.acceleration.compiler import BuildError
from planfleet.algorithms.acceleration.proving import Capture
from planfleet.algorithms.acceleration.recording import Uncapturable
from planfleet.algorithms.acceleration.trees import leaves, signature
from planfleet.common import pauses
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute, Tensors
from planfleet.common.reports import log

R = TypeVar("R")

HOT_CALLS = 50
"""With `compile=auto`, a tape waits for this many calls, since it takes seconds to build."""
_MOST_CAPTURES = 8
"""The most captures of one function. Each keeps its memory."""
_MOST_SIGNATURES = 64


def captured_policy(act: Callable[..., R], compute: Compute) -> Callable[..., R]:
    """For a function that changes no state, and whose results need no gradient."""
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
    if compute.compile is not False:
        return Captured(function, compute, name, plain_calls)

    def plain(*args: Any, **keywords: Any) -> R:
        with precision.on_gpu(compute.device, compute.precision):
            return function(*args, **keywords)

    return function if compute.device == "cpu" else plain


class Captured(Generic[R]):
    """A function whose calls are recorded and then replayed. Its results are the caller's own."""

    def __init__(
        self, function: Callable[..., R], compute: Compute, name: str, plain_calls: int
    ) -> None:
        self._function, self._compute, self._name = function, compute, name
        waits = compute.compile == "auto" and compute.device == "cpu" and not compute.up_front
        self._plain_calls = HOT_CALLS if waits else plain_calls
        self._calls = Counter[Hashable]()
        self._captures: dict[Hashable, Capture[R]] = {}
        self._given_up = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes captures of its own."""
        return vars(self) | {"_calls": Counter(), "_captures": {}}

    def __call__(self, *args: Any) -> R:
        if self._given_up:
            return self._call_plainly(args)
        if torch.is_inference_mode_enabled():  # Its tensors would be of no use outside it.
            with torch.inference_mode(False):
                return self(*args)
        values: list[Any] = []
        key = signature(args, values)
        if (capture := self._captures.get(key) or self._begin(key, args)) is None:
            return self._call_plainly(args)
        if capture.is_stale():
            self._give_up(Uncapturable("a tensor that it uses has moved to other memory"))
            return self._call_plainly(args)
        if capture.is_proven:
            return capture.replay(values)
        # TF32 would make far more of a last bit than a comparison allows.
        with pauses.announced(), precision.on_gpu(self._compute.device, "float32"):
            result = capture.try_out(values)
            while self._compute.up_front and not (capture.is_proven or capture.failure):
                capture.try_out(values)
        if capture.failure is not None:
            self._give_up(capture.failure)
        return result

    def _call_plainly(self, args: tuple[Any, ...]) -> R:
        with precision.on_gpu(self._compute.device, self._compute.precision):
            return self._function(*args)

    def _begin(self, key: Hashable, args: tuple[Any, ...]) -> Capture[R] | None:
        self._calls[key] += 1
        if len(self._calls) > _MOST_SIGNATURES:
            self._give_up(Uncapturable("its shapes, or arguments such as an int, keep changing"))
        elif any(tensor.requires_grad for tensor in leaves(Tensor, args)):
            self._give_up(Uncapturable("one of its arguments requires a gradient"))
        elif self._calls[key] > self._plain_calls and len(self._captures) < _MOST_CAPTURES:
            self._captures[key] = Capture(self._function, args, self._compute)
        return self._captures.get(key)

    def _give_up(self, failure: Exception) -> None:
        self._given_up = True
        self._captures.clear()
        if not isinstance(failure, BuildError):
            log.warning("%s runs uncaptured, and so more slowly: %s.", self._name, failure)
        elif self._compute.compile is True:
            raise InputError(f"compile=true, but compiling failed: {failure}")
        else:
            log.warning("Compiling failed, so networks run uncompiled: %s", failure)
