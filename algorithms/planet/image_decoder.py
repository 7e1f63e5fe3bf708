"""From a latent to one image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.images import Convolution
from planfleet.algorithms.planet.dense import Dense
from planfleet.algorithms.planet.patch_error import PatchError
from planfleet.common.specs import ObsSpec

DESIGNS = {
    "published": [Convolution(*own, 2) for own in [(1024, 5), (128, 5), (64, 6), (32, 6)]],
    "light": [Convolution(64, 2, 2), Convolution(32, 8, 8)],
}
"""Transposed convolutions, each with the channels that it takes."""


class _Enlarge(nn.Module):
    """A transposed convolution, on [count, height, width, channels]."""

    def __init__(self, layer: Convolution, outputs: int) -> None:
        super().__init__()
        self.kernel, self.stride = layer.kernel, layer.stride
        self.patches = Dense(layer.channels, layer.kernel**2 * outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        count, height, width, inputs = x.shape
        kernel, weight = self.kernel, self.patches.weight
        if kernel == self.stride:  # Patches that do not overlap are one fast product.
            patches = functional.linear(x, weight, self.bias.repeat(kernel**2))
            lines = patches.view(count, height, width, kernel, -1).transpose(2, 3)
            return lines.reshape(count, height * kernel, width * kernel, -1)
        weight = weight.view(kernel, kernel, -1, inputs).permute(3, 2, 0, 1)
        planes = functional.conv_transpose2d(x.permute(0, 3, 1, 2), weight, self.bias, self.stride)
        return planes.permute(0, 2, 3, 1)


class ImageDecoder(nn.Module):
    """A dense layer makes a small picture, which the others enlarge, and which is then cropped.

    An image under 64 × 64 leaves out the first layers, once they would start from under one pixel.
    """

    def __init__(self, inputs: int, part: ObsSpec, design: Sequence[Convolution]) -> None:
        super().__init__()
        self._part, sides, self._layers = part, part.sides, list[_Enlarge]()
        channels = part.size // math.prod(sides)
        for layer in reversed(design):
            if max(sides) > 1:
                self._layers.insert(0, _Enlarge(layer, channels))
                sides = tuple(max(-((layer.kernel - s) // layer.stride), 0) + 1 for s in sides)
                channels = layer.channels
        self._start, last = (*sides, channels), design[-1]
        self.entry, self.layers = Dense(inputs, math.prod(self._start)), nn.ModuleList(self._layers)
        self._in_patches = last.kernel == last.stride
        self.fits_patches = self._in_patches and not any(s % last.kernel for s in part.sides)

    def forward(self, latent: Tensor) -> Tensor:
        """[..., *shape], about within [-0.5, 0.5]."""
        part = self._part
        x = self._layers[-1](self._before_last(latent))[:, : part.sides[0], : part.sides[1]]
        if part.channels_last:  # Planes that come before the height are among the channels.
            x = x.unflatten(-1, (-1, part.shape[-1])).movedim(-2, 1)
        else:
            x = x.movedim(-1, 1)
        return x.reshape(*latent.shape[:-1], *part.shape)

    def patch_error(self, latent: Tensor, pixels: Tensor, share: Tensor) -> Tensor:
        """Σ share × half the squared error against raw `pixels`. It needs `fits_patches`."""
        part, last = self._part, self._layers[-1]
        count, kernel, scale = share.numel(), last.kernel, 1 / (part.high[0] - part.low[0])
        depth = part.shape[-1] if part.channels_last else 1
        down, across = (side // kernel for side in part.sides)
        grid = pixels.reshape(count, -1, down, kernel, across, kernel, depth)
        target = grid.permute(0, 2, 4, 3, 5, 1, 6).reshape(count, down * across, -1)
        x = self._before_last(latent)[:, :down, :across].flatten(1, 2)
        bias = last.bias.repeat(kernel**2) + (0.5 + scale * part.low[0])
        return PatchError.apply(x, last.patches.weight, bias, target, scale, share.flatten())

    def _before_last(self, latent: Tensor) -> Tensor:
        """The published dense layer has no ReLU."""
        x = self.entry(latent).view(-1, *self._start)
        x = x.relu() if self._in_patches else x
        for layer in self._layers[:-1]:
            x = layer(x).relu()
        return x
