"""Images as a network's input: their augmentation, and their convolutions."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.common import peers
from planfleet.common.protocols import Tensors
from planfleet.common.specs import ObsSpec

_LEAST_SHIFTED_SIDE = 32
"""A smaller image is likely a grid, in which the exact cell matters."""
MAX_FLAT_PIXELS = 144
"""An image this small needs no convolution."""
_PLANNED_SIDES = (64, 64)
_MAX_LAST_SIDE = 10
_CACHED_VALUES = 2**19
_MOTION_GAIN = 4.0
_MOMENTUM = 0.3
"""High, since a few updates can move the features by more than their standard deviation."""


def random_shift(
    obs: Tensors, parts: Mapping[str, ObsSpec], most: int, generator: torch.Generator
) -> Tensors:
    """Moves each stack of frames by up to `most` pixels each way, repeating its edges."""
    shifted = dict(obs)
    for name, part in parts.items():
        if most and min(part.sides) >= _LEAST_SHIFTED_SIDE:
            size = (2, *obs[name].shape[: -1 - len(part.shape)])
            device = obs[name].device
            draw = partial(torch.randint, -most, most + 1, generator=generator, device=device)
            shifted[name] = shift(obs[name], part, peers.drawn(draw, size, len(size) - 1), most)
    return shifted


def shift(stacks: Tensor, part: ObsSpec, moves: Tensor, most: int) -> Tensor:
    """The result's (y, x) is the stack's (y, x) + `moves` [2, ...], held within its edges.

    No move is longer than `most`.
    """
    height, width = part.sides
    depth = part.shape[-1] if part.channels_last else 1
    planes = stacks.reshape(math.prod(moves.shape[1:]), -1, height, width * depth)
    down, right = moves.flatten(1)[..., None, None]
    # Each line of the result is a stretch of one line with its ends repeated, and is copied whole.
    padded = planes.new_empty(*planes.shape[:-1], (width + 2 * most) * depth)
    left, middle, rest = padded.split([most * depth, width * depth, most * depth], -1)
    middle.copy_(planes)
    for margin, end in [(left, planes[..., :depth]), (rest, planes[..., -depth:])]:
        margin.unflatten(-1, (most, depth)).copy_(end[..., None, :])
    lines = torch.arange(planes.shape[:-1].numel(), device=stacks.device).view(planes.shape[:-1])
    y = lines % height
    sources = lines - y + (y + down).clamp(0, height - 1)
    starts = sources * padded.shape[-1] + (most + right) * depth
    stretches = padded.flatten().unfold(0, width * depth, 1)
    return stretches.index_select(0, starts.flatten()).view(stacks.shape)


class Convolution(NamedTuple):
    """The sizes of one convolutional layer."""

    channels: int
    kernel: int
    stride: int


class ConvSpec(NamedTuple):
    """The convolutions of an encoder, as they are for a 64 × 64 image."""

    layers: Sequence[Convolution]
    contrast: bool = False
    """Bring out what changes, which is often a few pixels before a still background.

    The first layer then sees the newest frame and the differences between frames, and the features
    are standardised over the batch.
    """
    least_side: int = 3
    """A layer that would leave less is skipped."""


SMALL = ConvSpec([Convolution(16, 8, 4), Convolution(32, 4, 2), Convolution(32, 3, 1)])
LIGHT = ConvSpec(
    [Convolution(16, 4, 4), Convolution(32, 4, 2), Convolution(32, 3, 2)], contrast=True
)


class _Standardize(nn.Module):
    """Takes off each feature's mean, and divides all by one standard deviation.

    Without it, a loss on predicted latents is soonest met by making them all the same. In `eval`
    mode it uses the statistics of the latest batches.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.mean, self.variance
        if self.training:
            mean = peers.mean(x.mean(0))
            variance = peers.mean((x - mean).square().mean())
            for kept, new in [(self.mean, mean.detach()), (self.variance, variance.detach())]:
                kept.copy_(torch.where(variance.isfinite(), kept.lerp(new, _MOMENTUM), kept))
        return (x - mean) * (variance + 1e-8).rsqrt()


def _differences(frames: int) -> Tensor:
    """[frames, frames]: row i is frame i + 1 less frame i, amplified. The last is the newest."""
    identity = torch.eye(frames)
    return torch.cat([_MOTION_GAIN * identity.diff(dim=0), identity[-1:]])


class _Layer(nn.Module):
    """One convolutional layer, which can also take raw pixels."""

    def __init__(self, inputs: int, outputs: int, kernel: Sequence[int], stride: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, inputs, *kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, self.stride)

    def sides_behind(self, sides: Sequence[int]) -> tuple[int, ...]:
        """The sides of the input that an output of this size is computed from."""
        kernel = self.weight.shape[2:]
        return tuple((s - 1) * self.stride + k for s, k in zip(sides, kernel, strict=True))

    def on_raw(
        self, lines: Tensor, depth: int, scale: float, offset: float, mix: Tensor | None
    ) -> Tensor:
        """`forward(scale * images + offset)`, for images [count, planes, height, width × depth].

        `mix` [frames, frames] first combines their frames. All this is done to the weights, since
        the images are far larger. A CPU takes as few at a time as keep their float32 form in its
        cache.
        """
        weight: Tensor = self.weight
        if mix is not None:
            weight = (mix.T @ weight.view(len(weight), len(mix), -1)).reshape(weight.shape)
        bias = self.bias + offset * weight.sum((1, 2, 3))
        weight = weight.unflatten(1, (-1, depth)).movedim(2, -1).flatten(-2) * scale
        whole = not lines.is_cpu or torch.compiler.is_exporting()
        parts = [lines] if whole else lines.split(_CACHED_VALUES // lines[0].numel() + 1)
        strides = (self.stride, self.stride * depth)
        return torch.cat([functional.conv2d(some.float(), weight, bias, strides) for some in parts])


class ConvNet(nn.Module):
    """Convolutions with ReLU between them, on an image scaled to [-0.5, 0.5].

    An image under 64 × 64 skips the layers that would leave too little of it, and a larger one is
    halved again before the last. Any other size is padded at its bottom and right, so that the
    strides leave no pixel unseen.
    """

    _mix: Tensor | None

    def __init__(self, part: ObsSpec, frames: int, conv_spec: ConvSpec) -> None:
        super().__init__()
        self._part, self.layers, plan = part, nn.ModuleList(), conv_spec.layers
        self._sides, self._least_side = part.sides, conv_spec.least_side
        self._rounding = math.floor if part.sides == _PLANNED_SIDES else math.ceil
        self._channels = frames * part.size // math.prod(part.sides)
        if math.prod(part.sides) > MAX_FLAT_PIXELS:
            for layer in plan[:-1]:
                self._add(layer)
            while max(self._sides) > _MAX_LAST_SIDE:
                self._add(Convolution(plan[-1].channels, kernel=3, stride=2))
            self._add(plan[-1])
        self.width = self._channels * math.prod(self._sides)
        contrast = conv_spec.contrast and len(self.layers) > 0
        self.standardize = _Standardize(self.width) if contrast else nn.Identity()
        self.register_buffer("_mix", _differences(frames) if contrast else None, persistent=False)
        needed = self._sides
        for built in reversed(self._typed_layers()):
            needed = built.sides_behind(needed)
        self._below, self._right = (max(a - b, 0) for a, b in zip(needed, part.sides, strict=True))

    def initialize(self, generator: torch.Generator | None) -> None:
        """As torch does by default."""
        for layer in self._typed_layers():
            bound = layer.weight[0].numel() ** -0.5
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, -bound, bound, generator)

    def forward(self, stacks: Tensor) -> Tensor:
        """[..., frames, *shape] to [..., width]."""
        part, leading = self._part, stacks.shape[: -1 - len(self._part.shape)]
        scale = 1 / (part.high[0] - part.low[0])
        offset = -part.low[0] * scale - 0.5
        if not self.layers:
            return stacks.reshape(*leading, self.width).float() * scale + offset
        first, *others = self._typed_layers()
        depth = part.shape[-1] if part.channels_last else 1
        lines = stacks.reshape(math.prod(leading), -1, part.sides[0], part.sides[1] * depth)
        if self._below or self._right:
            lines = functional.pad(lines, (0, self._right * depth, 0, self._below))
        x = first.on_raw(lines, depth, scale, offset, self._mix)
        for layer in others:
            x = layer(x.relu_())
        return self.standardize(x.flatten(1)).reshape(*leading, self.width)

    def _typed_layers(self) -> list[_Layer]:
        return [layer for layer in self.layers if isinstance(layer, _Layer)]

    def _add(self, layer: Convolution) -> None:
        kernel = [min(layer.kernel, side) for side in self._sides]
        pairs = zip(self._sides, kernel, strict=True)
        sides = tuple(self._rounding((side - own) / layer.stride) + 1 for side, own in pairs)
        if max(sides) >= self._least_side:
            self.layers.append(_Layer(self._channels, layer.channels, kernel, layer.stride))
            self._sides, self._channels = sides, layer.channels
