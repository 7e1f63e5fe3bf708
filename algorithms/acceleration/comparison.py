"""Whether a replay gives the numbers of the plain call.

Rounding differs between them, and some results magnify it: a policy picks another of two nearly
equal choices, and Adam makes a whole step of a gradient that is only rounding. So most values must
agree, not all.
"""

import contextlib
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.recording import Recording
from planfleet.algorithms.acceleration.trees import leaves

_SAMPLED_VALUES = 1024
_TOLERANCE, _LEAST_SHARE = 0.01, 0.8


@contextlib.contextmanager
def taken_back(recording: Recording) -> Iterator[None]:
    """Afterwards, restores all that the recorded call changes."""
    state = [recording.tensor(view) for view in recording.state]
    saved = [tensor.clone() for tensor in state]
    generators = [(own, own.get_state()) for own in recording.generators.values()]
    try:
        yield
    finally:
        for tensor, before in zip(state, saved, strict=True):
            tensor.copy_(before)
        for generator, before in generators:
            generator.set_state(before)


class Trial:
    """One replay, undone at once, whose results the plain call is then compared with."""

    def __init__(self, replay: Callable[[], Any], recording: Recording) -> None:
        self._state = [recording.tensor(view) for view in recording.state]
        with taken_back(recording):
            self._results = leaves(Tensor, replay())
            self._after = [_sample(tensor) for tensor in self._state]
        self._before = [_sample(tensor) for tensor in self._state]

    def agrees(self, result: Any) -> bool:
        """Call it after the plain call, with its result."""
        for ours, plain in zip(self._results, leaves(Tensor, result), strict=True):
            expected = _sample(plain)
            if _share(_sample(ours), expected, expected, least=1e-5) < _LEAST_SHARE:
                return False
        shares = []
        for ours, before, tensor in zip(self._after, self._before, self._state, strict=True):
            expected = _sample(tensor)
            shares.append(_share(ours, expected, expected - before, least=0))
        return fmean(shares or [1]) >= _LEAST_SHARE


def _sample(tensor: Tensor) -> Tensor:
    stride = (tensor.numel() // _SAMPLED_VALUES) | 1
    return tensor.detach().flatten()[::stride].to("cpu", torch.float64, copy=True)


def _share(found: Tensor, expected: Tensor, change: Tensor, least: float) -> float:
    """The share of the values that are off by little, beside the typical `change`."""
    if not expected.numel():
        return 1.0
    allowed = least + _TOLERANCE * float(change.nan_to_num(0, 0, 0).abs().mean())
    return float(torch.isclose(found, expected, 1e-6, allowed, equal_nan=True).double().mean())
