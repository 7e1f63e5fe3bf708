"""The inputs and the network that planfleet's own streams are made of."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from planfleet.algorithms.networks.dense import Dense, Layers
from planfleet.algorithms.networks.encoder import Vectors
from planfleet.algorithms.networks.images import SMALL, ConvNet
from planfleet.common.protocols import Tensors
from planfleet.common.specs import ObsSpec, TaskSpec

_LEAST_RATE = 1e-3
_LIMIT = 5.0


class _Standardized(nn.Module):
    """An image less its usual pixels, so that what stands still in it counts for nothing."""

    mean: Tensor
    variance: Tensor

    def __init__(self, part: ObsSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(part.shape))
        self.register_buffer("variance", torch.ones(()))

    def forward(self, stacks: Tensor) -> Tensor:
        return ((stacks.float() - self.mean) * (self.variance + 1e-8).rsqrt()).clamp(
            -_LIMIT, _LIMIT
        )

    def follow(self, stacks: Tensor, rate: Tensor) -> None:
        newest = stacks[:, -1].float()
        self.mean.lerp_(newest.mean(0), rate)
        self.variance.lerp_((newest - self.mean).square().mean(), rate)


class Inputs(nn.Module):
    """An observation as floats of about 1: each image, and then all other parts as one vector."""

    updates: Tensor

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__()
        self._names, self._vectors = list(spec.images), Vectors(spec)
        self.images = nn.ModuleList(map(_Standardized, spec.images.values()))
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, obs: Tensors) -> list[Tensor]:
        images = [own(obs[name]) for name, own in zip(self._names, self.images, strict=True)]
        return [*images, self._vectors(obs)] if self._vectors.width else images

    def follow(self, obs: Tensors) -> None:
        """Call it once in each update."""
        rate = (1 / self.updates.add_(1)).clamp(min=_LEAST_RATE)
        for name, own in zip(self._names, self.images.children(), strict=True):
            assert isinstance(own, _Standardized)
            own.follow(obs[name], rate)

    def once_trained(self, reward: Tensor) -> Tensor:
        """Zero before the first update, when it would be the drawn weights' alone."""
        return torch.where(self.updates > 0, reward, 0.0)


class Network(nn.Module):
    """Convolutions for each image of `Inputs`, and dense layers on all. The last is linear."""

    def __init__(self, spec: TaskSpec, widths: Sequence[int], more: int = 0) -> None:
        """`more` is the width of further vectors, which follow the observation's."""
        super().__init__()
        unscaled = {"low": (-0.5,), "high": (0.5,)}
        parts = (part.model_copy(update=unscaled) for part in spec.images.values())
        nets = [ConvNet(part, spec.frame_stack, SMALL) for part in parts]
        for net in nets:
            net.initialize(None)
        self.images = nn.ModuleList(nets)
        self.dense = mlp(Vectors(spec).width + more + sum(net.width for net in nets), *widths)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = [net(image) for net, image in zip(self.images, inputs, strict=False)]
        return self.dense(torch.cat([*features, *inputs[len(features) :]], -1))


def mlp(*widths: int) -> Layers:
    """Its weights keep the variance of its input, and its biases put kinks all over that."""
    layers = Layers(*widths)
    for layer in layers.modules():
        if isinstance(layer, Dense):
            gain = 1 if layer is layers.layers[-1] else 2
            nn.init.normal_(layer.weight, std=math.sqrt(gain / (layer.in_features + 1)))
            nn.init.normal_(layer.bias, std=math.sqrt(gain / (layer.in_features + 1)))
    return layers
