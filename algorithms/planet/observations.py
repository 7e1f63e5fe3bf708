"""From observations to features, and from a belief and a state back to observations."""

import math

import torch
from torch import Tensor, nn

from planfleet.algorithms.networks.dense import Layers
from planfleet.algorithms.networks.encoder import Vectors
from planfleet.algorithms.networks.images import (
    LIGHT,
    MAX_FLAT_PIXELS,
    ConvNet,
    Convolution,
    ConvSpec,
)
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.image_decoder import SPECS, ImageDecoder
from planfleet.common import peers
from planfleet.common.protocols import Tensors
from planfleet.common.specs import ObsSpec, TaskSpec

_PUBLISHED = [Convolution(channels, 4, 2) for channels in (32, 64, 128, 256)]
_ENCODERS = {"published": ConvSpec(_PUBLISHED, least_side=2), "light": LIGHT}


def as_shares(pixels: Tensor, part: ObsSpec, bits: int | None, noise: Tensor | None) -> Tensor:
    """An image's values in [0, 1]. With `bits`, uniform `noise` takes the place of the others."""
    low, span = part.low[0], part.high[0] - part.low[0]
    values = pixels.float() - low if low else pixels.float()
    if bits is None or noise is None:
        return values / span
    return ((values * (255 * 2**bits / (256 * span))).floor() + noise) / 2**bits


def as_pixels(shares: Tensor, part: ObsSpec, bits: int | None) -> Tensor:
    """The inverse of `as_shares`."""
    if bits is not None:
        shares = (shares * 2**bits).floor() * (256 / (255 * 2**bits))
    return part.low[0] + (part.high[0] - part.low[0]) * shares.clamp(0, 1)


class Encoder(nn.Module):
    """Maps an observation to the features that the posterior takes."""

    def __init__(self, config: PlaNetConfig, spec: TaskSpec) -> None:
        super().__init__()
        self._images, self._bits = spec.images, config.reduced_images(spec)
        conv_spec, hidden = _ENCODERS[config.convolutions], config.hidden_width
        self._rectified = not conv_spec.contrast
        unit = {"low": (0,), "high": (1,)}
        parts = spec.images | {name: spec.obs[name].model_copy(update=unit) for name in self._bits}
        nets = [ConvNet(part, spec.frame_stack, conv_spec) for part in parts.values()]
        self.images, self._vectors = nn.ModuleList(nets), Vectors(spec)
        self.vector = Layers(self._vectors.width, *[hidden] * 3) if self._vectors.width else None
        self.width = sum(net.width for net in nets) + hidden * (self.vector is not None)

    def forward(self, obs: Tensors, dither: Tensors) -> Tensor:
        """[..., frames, *shape] each, to [..., width]. `dither` is `as_shares`'s noise."""
        features = []
        for (name, part), net in zip(self._images.items(), self.images, strict=True):
            bits = self._bits.get(name)
            given = as_shares(obs[name], part, bits, dither[name]) if bits else obs[name]
            features.append(net(given).relu() if self._rectified and net.layers else net(given))
        if self.vector is not None:
            features.append(self.vector(self._vectors(obs)))
        return torch.cat(features, -1)


class Decoder(nn.Module):
    """Predicts an observation's newest frame."""

    def __init__(self, config: PlaNetConfig, spec: TaskSpec) -> None:
        super().__init__()
        inputs, hidden = config.belief_width + config.state_width, [config.hidden_width] * 2
        self._images, self._bits = spec.images, config.reduced_images(spec)
        self.images = nn.ModuleList(
            ImageDecoder(inputs, part, SPECS[config.convolutions])
            if math.prod(part.sides) > MAX_FLAT_PIXELS
            else nn.Sequential(Layers(inputs, *hidden, part.size), nn.Unflatten(-1, part.shape))
            for part in spec.images.values()
        )
        self._vectors = Vectors(spec.model_copy(update={"frame_stack": 1}))
        self.vector = Layers(inputs, *hidden, self._vectors.width) if self._vectors.width else None

    def note(self, obs: Tensors) -> None:
        """Shows the image decoders each window's first frame, for their backgrounds."""
        for (name, part), net in zip(self._images.items(), self.images, strict=True):
            if isinstance(net, ImageDecoder):
                net.note(peers.gathered(as_shares(obs[name][0, :, -1], part, None, None) - 0.5))

    def errors(self, latent: Tensor, obs: Tensors, dither: Tensors, share: Tensor) -> Tensors:
        """Σ `share` [time, windows] × half the squared error, of `image` and of `vector` parts."""

        def error(found: Tensor, target: Tensor) -> Tensor:
            return (share * (found - target).flatten(2).square().sum(-1)).sum() / 2

        images = []
        for (name, part), net in zip(self._images.items(), self.images, strict=True):
            pixels, bits = obs[name][:, :, -1], self._bits.get(name)
            if not bits and isinstance(net, ImageDecoder) and net.fits_patches:
                images.append(net.patch_error(latent, pixels, share))
            else:
                noise = dither[name][:, :, -1] if bits else None
                images.append(error(net(latent), as_shares(pixels, part, bits, noise) - 0.5))
        errors = {"image": torch.stack(images).sum()} if images else {}
        if self.vector is not None:
            newest = self._vectors({name: stacks[:, :, -1:] for name, stacks in obs.items()})
            errors["vector"] = error(self.vector(latent), newest)
        return errors

    def pictures(self, latent: Tensor) -> Tensors:
        """The images, in the environment's own range."""
        return {
            name: as_pixels(net(latent) + 0.5, part, self._bits.get(name))
            for (name, part), net in zip(self._images.items(), self.images, strict=True)
        }
