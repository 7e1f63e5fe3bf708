"""Stacks of normed layers, alone or as an ensemble."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.acceleration import precision
from planfleet.algorithms.networks.activations import mish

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
        self.approximation: precision.Approximation | None = None
        if activation is not None:
            self.norm = _Affine((*heads, outputs))

    def forward(
        self, x: Tensor, extra: Tensor | None, dropout: Tensor | None, heads: Tensor | None
    ) -> Tensor:
        """[(heads,) rows, out], for `x` joined with `extra`. `heads` picks some of an ensemble."""

        def picked(parameter: Tensor) -> Tensor:
            return parameter if heads is None else parameter.index_select(0, heads)

        h = self._multiply(x, extra, picked(self.weight), heads) + picked(self.bias).unsqueeze(-2)
        if self.activation is None:
            return h
        if dropout is not None:
            h = h * dropout
        gain, shift = picked(self.norm.weight), picked(self.norm.bias)
        if h.dim() == 2:
            return self.activation(functional.layer_norm(h, h.shape[-1:], gain, shift))
        unit = functional.layer_norm(h, h.shape[-1:])
        return self.activation(unit * gain[:, None] + shift[:, None])

    def _multiply(
        self, x: Tensor, extra: Tensor | None, weight: Tensor, heads: Tensor | None
    ) -> Tensor:
        """A row of `x` may serve several in a row of `extra`, and is then multiplied once."""
        if extra is None:
            if self.approximation is None:
                return precision.product(x, weight)
            return self.approximation(x, weight, heads)
        for_x, for_extra = weight.split_with_sizes([x.shape[1], extra.shape[1]], -1)
        count, extras = x.shape[0], extra.shape[0]
        if count != extras:
            own = precision.product(extra, for_extra).unflatten(-2, (count, extras // count))
            return (own + precision.product(x, for_x).unsqueeze(-2)).flatten(-3, -2)
        if self.approximation is None:
            return precision.product(torch.cat([x, extra], 1), weight)
        return self.approximation(x, for_x, heads) + precision.product(extra, for_extra)


class _Stack(nn.Module):
    """Normed layers in a row, with Mish between them."""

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

    def normed_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.layers if layer.activation is not None]

    def approximate(self, name: str) -> None:
        """For acting: the normed layers use that precision."""
        for layer in self.layers:
            if layer.activation is not None:
                layer.approximation = precision.approximation(layer.weight, name)

    def _run(
        self,
        x: Tensor,
        extra: Tensor | None,
        dropout: Tensor | None = None,
        heads: Tensor | None = None,
    ) -> Tensor:
        leading, x = (x if extra is None else extra).shape[:-1], _as_rows(x)
        extra = None if extra is None else _as_rows(extra)
        dropout = None if dropout is None else dropout.flatten(1, -2)
        for layer in self.layers:
            x = layer(x, extra, dropout, heads)
            extra = dropout = None
        return x if len(leading) == 1 else x.view(*x.shape[:-2], *leading, x.shape[-1])


def _as_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(-1, x.shape[-1])


class MLP(_Stack):
    """Mish layers of the given widths, input first. The last is linear unless `last` is given."""

    def __init__(self, widths: Sequence[int], last: Activation | None = None) -> None:
        super().__init__(widths, last)

    def forward(self, x: Tensor, extra: Tensor | None = None) -> Tensor:
        """The output [..., out] for `x` joined with `extra`.

        Without gradients, `x` may be [envs, 1, in] beside [envs, candidates, in].
        """
        return self._run(x, extra)


class Ensemble(_Stack):
    """Independent MLPs whose weights are stacked, so that each layer is one batched product."""

    def __init__(self, widths: Sequence[int], heads: int) -> None:
        super().__init__(widths, None, (heads,))
        self.heads = heads

    def forward(
        self, x: Tensor, extra: Tensor | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """Gives [heads, ..., out]. `dropout` [heads, ..., width] masks the first layer."""
        return self._run(x, extra, dropout)

    def random_pair(
        self, x: Tensor, extra: Tensor | None, noise: Tensor, dropout: Tensor | None = None
    ) -> Tensor:
        """The two heads whose `noise` [heads] is largest: [2, ..., out]. No other is computed."""
        pair = None if self.heads == 2 else noise.topk(2).indices
        return self._run(x, extra, dropout, pair)
