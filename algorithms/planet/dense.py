"""Dense layers with ReLU between them."""

from itertools import pairwise

from torch import Tensor, nn

from planfleet.algorithms import precision


class Dense(nn.Linear):
    approximation: precision.Approximation | None = None

    def reset_parameters(self) -> None:
        """Leaves torch's global random state alone. `WorldModel.initialize` draws the weights."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        if self.approximation is None:
            return super().forward(x)
        product = self.approximation(x.reshape(-1, x.shape[-1]), self.weight, None)
        return product.add_(self.bias).view(*x.shape[:-1], -1)


class Layers(nn.Module):
    """Of the given widths, input first. The last is linear."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = [Dense(inputs, outputs) for inputs, outputs in pairwise(widths)]
        for index, layer in enumerate(self.layers):
            self.add_module(str(index), layer)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x).relu_()
        return self.layers[-1](x)
