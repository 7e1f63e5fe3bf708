"""Dense layers with an activation between them."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from planfleet.algorithms.acceleration import precision

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "elu": nn.functional.elu}


class Dense(nn.Linear):
    """A linear layer that can act in a lower precision."""

    approximation: precision.Approximation | None = None

    def reset_parameters(self) -> None:
        """Leaves torch's global random state alone. A model's `initialize` draws the weights."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        if self.approximation is None:
            return super().forward(x)
        product = self.approximation(x.reshape(-1, x.shape[-1]), self.weight, None)
        return (product + self.bias).view(*x.shape[:-1], -1)


class Layers(nn.Module):
    """An MLP of the given widths, input first. The last layer is linear.

    If it is `normed`, a LayerNorm comes before each activation.
    """

    def __init__(self, *widths: int, activation: str = "relu", normed: bool = False) -> None:
        super().__init__()
        self._activation = activation
        self.layers = [Dense(inputs, outputs) for inputs, outputs in pairwise(widths)]
        for index, layer in enumerate(self.layers):
            self.add_module(str(index), layer)
        self.norms = nn.ModuleList(map(nn.LayerNorm if normed else nn.Identity, widths[1:-1]))
        self._normed = self.layers[:-1] if normed else []

    def normed_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self._normed]

    def forward(self, x: Tensor) -> Tensor:
        flat = x.reshape(-1, x.shape[-1])
        for layer, norm in zip(self.layers, self.norms, strict=False):
            flat = _ACTIVATIONS[self._activation](norm(layer(flat)))
        return self.layers[-1](flat).view(*x.shape[:-1], -1)
