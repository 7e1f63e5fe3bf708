"""Dense layers with an activation between them, and no norm."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from planfleet.algorithms import precision
from planfleet.algorithms.kernels import rows
from planfleet.algorithms.kernels.dense import FusedLayers

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "elu": nn.functional.elu_}
_MOST_FUSED_ROWS = 512
"""With more, torch's products are as fast, and what its calls cost no longer counts."""


class Dense(nn.Linear):
    approximation: precision.Approximation | None = None

    def reset_parameters(self) -> None:
        """Leaves torch's global random state alone. A model's `initialize` draws the weights."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        if self.approximation is None:
            return super().forward(x)
        product = self.approximation(x.reshape(-1, x.shape[-1]), self.weight, None)
        return product.add_(self.bias).view(*x.shape[:-1], -1)


class Layers(nn.Module):
    """Of the given widths, input first. The last is linear."""

    def __init__(self, *widths: int, activation: str = "relu") -> None:
        super().__init__()
        self._activation = activation
        self.layers = [Dense(inputs, outputs) for inputs, outputs in pairwise(widths)]
        for index, layer in enumerate(self.layers):
            self.add_module(str(index), layer)

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """`frozen` says that only the input's gradient will be asked for."""
        flat = x.reshape(-1, x.shape[-1])  # In place on a view, an activation's gradient is slow.
        # The kernel saves autograd's nodes, and is what a tape can hold. Alone it is no faster.
        pays = rows.in_use() and (torch.is_grad_enabled() or rows.is_watched())
        if pays and len(flat) <= _MOST_FUSED_ROWS:
            parameters = [own for layer in self.layers for own in (layer.weight, layer.bias)]
            flat = FusedLayers.apply(self._activation, frozen, flat, *parameters)
        else:
            for layer in self.layers[:-1]:
                flat = _ACTIVATIONS[self._activation](layer(flat))
            flat = self.layers[-1](flat)
        return flat.view(*x.shape[:-1], -1)
