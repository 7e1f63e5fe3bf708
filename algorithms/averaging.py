"""A moving average of a model's weights, which acts better than any one update's."""

import torch
from torch import nn

from planfleet.common.protocols import Tensors

_COUNT = "count"
_EARLY = 10
"""At first, it spans only one part in so many of the updates, and so forgets the drawn weights."""


class Average:
    """Follows the weights and the running statistics, since those belong together."""

    def __init__(self, model: nn.Module, rate: float) -> None:
        """At a rate of 1, it holds nothing."""
        floats = {name: own for name, own in model.state_dict().items() if own.is_floating_point()}
        self._latest, self._rate = floats if rate < 1 else {}, rate
        self._count = torch.zeros((), device=next(model.parameters()).device)
        self.weights = {name: own.clone() for name, own in self._latest.items()}

    def follow(self) -> None:
        if self.weights:
            rate = (_EARLY / (_EARLY + self._count.add_(1))).clamp(min=self._rate)
            for name, own in self.weights.items():
                own.lerp_(self._latest[name], rate)

    def state(self) -> Tensors:
        return self.weights | {_COUNT: self._count} if self.weights else {}

    def load_state(self, state: Tensors) -> None:
        """Where the state holds no average, it starts from the model as that is now."""
        self._count.copy_(state.get(_COUNT, torch.zeros(())))
        for name, own in self.weights.items():
            own.copy_(state.get(name, self._latest[name]))
