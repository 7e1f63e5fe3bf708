"""Lets a plain call break its ties as a replay did, so that the two can be compared.

Among hundreds of candidates, two are often equal but for rounding. A planner that takes the other
one as an elite draws other candidates from then on, and ends with another plan.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.recording import Mode, Recording, aten
from planfleet.algorithms.acceleration.views import View

_TIED = 1e-4
"""Values are tied if they differ by less than this share of the typical one."""


def orders(recording: Recording) -> list[View | None]:
    """The indices that each of its sorts gives, if it changes no state, as a planner does not."""
    sorts = (call for call in recording.calls if call.function is aten.sort.stable)
    return [] if recording.state else [call.results[1] for call in sorts]


class SameTies(Mode):
    """Each sort takes the next of the given orders, if that is right but for ties."""

    def __init__(self, given: Iterable[Tensor]) -> None:
        super().__init__()
        self._given = iter(given)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if op is not aten.sort.stable:
            return result
        (values, own), order, dim = result, next(self._given), kwargs.get("dim", -1)
        gaps = (args[0].gather(dim, order) - values).abs()
        is_right = gaps <= _TIED * values.abs().median(dim, keepdim=True).values
        order = torch.where(is_right.all(dim, keepdim=True), order, own)
        return args[0].gather(dim, order), order
