"""What `ActionSpec` and `History` do to an action, in torch: for devices, and for export."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from planfleet.common import nests
from planfleet.common.specs import TaskSpec


def limit_change(action: Tensor, before: Tensor, is_free: Tensor | None, most: Tensor) -> Tensor:
    """Keeps the continuous values within `most` of those `before`, but where it `is_free`."""
    count = len(most)
    own, before = action[..., :count], before[..., :count]
    limited = own.maximum(before - most).minimum(before + most)
    limited = limited if is_free is None else torch.where(is_free, own, limited)
    return limited if count == action.shape[-1] else torch.cat([limited, action[..., count:]], -1)


class TensorActions:
    """Converts between a task's forms of action, in float64 only if their own type needs it."""

    def __init__(self, task: TaskSpec, device: str = "cpu") -> None:
        spec = self._spec = task.action
        layout, tensor = spec.layout, partial(torch.tensor, device=device)
        self._exact = torch.float32 if spec.dtype in ("float16", "float32") else torch.float64
        exact = partial(tensor, dtype=self._exact)
        self._middle, self._radius = exact(layout.middle), exact(layout.radius)
        self._low, self._high = exact(layout.low), exact(layout.high)
        self._first_values = exact(layout.first_values)
        self._divisor = torch.where(self._radius > 0, self._radius, 1)
        self._whole = tensor(layout.whole) if layout.whole.any() else None
        self._by_branch, self._branch_of = map(tensor, (layout.by_branch, layout.branch_of))
        self._rank = tensor(np.arange(spec.choices) - layout.by_branch[:, 0][layout.branch_of])
        self._order = tensor(np.argsort([*layout.boxes, *layout.discrete]))
        self._most_change = tensor(task.max_action_change)

    def allow_some_choice(self, legal: Tensor) -> Tensor:
        has_choice = legal[:, self._by_branch].any(-1)
        return legal | (~has_choice[:, self._branch_of] & (self._rank == 0))

    def limit(self, raw_action: Tensor, previous: Tensor, is_first: Tensor) -> Tensor:
        if not len(self._most_change):
            return raw_action
        return limit_change(raw_action, previous, is_first[:, None], self._most_change)

    def execute(self, raw_action: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        """The stored form, flat, and the algorithm's form of that."""
        spec, stored, executed = self._spec, [], []
        if spec.continuous:
            values = self._middle + self._radius * raw_action[:, : spec.continuous].to(self._exact)
            if self._whole is not None:
                values = torch.where(self._whole, values.round(), values)
            stored.append(values := values.maximum(self._low).minimum(self._high))
            executed.append(((values - self._middle) / self._divisor).float())
        if spec.choices:
            scores = raw_action[:, spec.continuous :]
            scores = scores if legal is None else torch.where(legal, scores, -math.inf)
            ranks = scores[:, self._by_branch].argmax(-1)
            stored.append(self._first_values + ranks)
            executed.append((ranks[:, self._branch_of] == self._rank).float())
        flat = torch.cat(stored, 1)[:, self._order] if len(stored) > 1 else stored[0]
        return flat, torch.cat(executed, 1)

    def stored(self, flat: Tensor) -> Tensor:
        return flat.reshape(-1, *self._spec.shape).to(getattr(torch, self._spec.dtype))

    def parts(self, flat: Tensor) -> Iterator[tuple[nests.Place, Tensor]]:
        """Each in the environment's form."""
        for part, span in self._spec.spans():
            yield part.place, flat[:, span].reshape(-1, *part.shape).to(getattr(torch, part.dtype))
