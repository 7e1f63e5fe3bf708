"""Stacks of normed layers, alone or as an ensemble."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.activations import mish

Activation = Callable[[Tensor], Tensor]


class _Affine(nn.Module):
    """A LayerNorm's gain and bias."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))


class Layer(nn.Module):
    """Linear, then LayerNorm and the activation if it has one. Weights start at zero."""

    def __init__(
        self, inputs: int, outputs: int, activation: Activation | None, heads: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(*heads, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(*heads, outputs))
        self.activation = activation
        if activation is not None:
            self.norm = _Affine((*heads, outputs))

    def activate(self, x: Tensor, pick: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """What follows the product. In an ensemble, `pick` gives the heads' parameters."""
        if self.activation is None:
            return x
        gain, bias = self.norm.weight, self.norm.bias
        if pick is None:
            return self.activation(functional.layer_norm(x, x.shape[-1:], gain, bias))
        normed = functional.layer_norm(x, x.shape[-1:])
        return self.activation(torch.addcmul(pick(bias)[:, None], normed, pick(gain)[:, None]))


class _Stack(nn.Module):
    def __init__(
        self, widths: Sequence[int], last: Activation | None, heads: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        activations = [mish] * (len(widths) - 2) + [last]
        self.layers = [
            Layer(inputs, outputs, activation, heads)
            for (inputs, outputs), activation in zip(pairwise(widths), activations, strict=True)
        ]
        for index, layer in enumerate(self.layers):
            self.add_module(str(index), layer)


class MLP(_Stack):
    """Mish layers of the given widths, input first. The last is linear unless `last` is given."""

    def __init__(self, widths: Sequence[int], last: Activation | None = None) -> None:
        super().__init__(widths, last)

    def forward(self, x: Tensor, extra: Tensor | None = None) -> Tensor:
        """The output for `x` joined with `extra`. Where `x` broadcasts, its share is done once."""
        first, *rest = self.layers
        if extra is None:
            x = functional.linear(x, first.weight, first.bias)
        elif x.shape[:-1] == extra.shape[:-1]:
            x = functional.linear(torch.cat([x, extra], -1), first.weight, first.bias)
        else:
            for_x, for_extra = first.weight.split([x.shape[-1], extra.shape[-1]], -1)
            x = functional.linear(x, for_x, first.bias) + functional.linear(extra, for_extra)
        x = first.activate(x)
        for layer in rest:
            x = layer.activate(functional.linear(x, layer.weight, layer.bias))
        return x


class Ensemble(_Stack):
    """Independent MLPs whose weights are stacked, so that each layer is one batched product."""

    def __init__(self, widths: Sequence[int], heads: int) -> None:
        super().__init__(widths, None, (heads,))
        self.heads = heads

    def forward(self, x: Tensor, dropout: Tensor | None = None) -> Tensor:
        """[..., in] to [heads, ..., out]. `dropout` [heads, ..., width] masks the first layer."""
        return self._run(x, lambda parameter: parameter, dropout)

    def frozen_pair(self, x: Tensor, noise: Tensor, dropout: Tensor | None = None) -> Tensor:
        """The two heads whose `noise` [heads] is largest: [2, ..., out].

        The others are never computed, and a gradient reaches `x` alone.
        """
        if self.heads == 2:
            return self._run(x, Tensor.detach, dropout)
        pair = noise.topk(2).indices
        return self._run(x, lambda parameter: parameter.detach().index_select(0, pair), dropout)

    def _run(self, x: Tensor, pick: Callable[[Tensor], Tensor], dropout: Tensor | None) -> Tensor:
        leading, x = x.shape[:-1], x.flatten(0, -2)
        for index, layer in enumerate(self.layers):
            weight = pick(layer.weight)
            x = torch.baddbmm(pick(layer.bias)[:, None], x.expand(len(weight), -1, -1), weight.mT)
            if index == 0 and dropout is not None:
                x = x * dropout.flatten(1, -2)
            x = layer.activate(x, pick)
        return x.unflatten(1, leading)
