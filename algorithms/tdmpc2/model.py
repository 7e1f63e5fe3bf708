"""The world model: six networks around a latent state z."""

import math

import torch
from torch import Tensor, nn

from planfleet.algorithms import bins
from planfleet.algorithms.activations import simnorm
from planfleet.algorithms.layers import MLP, Ensemble, Layer
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TaskSpec


class WorldModel(nn.Module):
    """`dynamics(z, a)`, `reward(z, a)` and `termination(z)` are called directly."""

    task_terminates: Tensor
    """Whether the termination head has been trained. It travels with the weights."""

    def __init__(self, config: TDMPC2, spec: TaskSpec) -> None:
        super().__init__()
        self._obs_dims = {name: 1 + len(array.shape) for name, array in spec.obs.items()}
        features = spec.frame_stack * sum(array.size for array in spec.obs.values())
        latent, actions = config.latent_width, spec.action.size
        hidden = [config.hidden_width] * 2
        encoder_hidden = [config.encoder_width] * (config.encoder_depth - 1)

        self.encoder = MLP([features, *encoder_hidden, latent], last=simnorm)
        self.dynamics = MLP([latent + actions, *hidden, latent], last=simnorm)
        self.reward = MLP([latent + actions, *hidden, config.bins])
        self.termination = MLP([latent, *hidden, 1])
        self.policy = MLP([latent, *hidden, 2 * actions])
        self.q = Ensemble([latent + actions, *hidden, config.bins], config.q_heads)
        self.register_buffer("task_terminates", torch.zeros((), dtype=torch.bool))

    def initialize(self, generator: torch.Generator) -> None:
        """Draws the weights. Rewards and values start at zero, through their last layers."""
        outputs = (self.reward.layers[-1], self.q.layers[-1])
        for layer in self.modules():
            if isinstance(layer, Layer) and layer not in outputs:
                nn.init.normal_(layer.weight, std=0.02, generator=generator)

    def approximate(self, precision: str) -> None:
        """Of the networks that a plan runs for each candidate. Call it whenever weights change."""
        for network in (self.dynamics, self.reward, self.termination, self.policy, self.q):
            network.approximate(precision)

    def encode(self, obs: Tensors) -> Tensor:
        """Observations [..., frames, *shape] to latents [..., latent]."""
        parts = [obs[name].flatten(-dims).float() for name, dims in self._obs_dims.items()]
        return self.encoder(torch.cat(parts, -1))

    def gaussian(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's mean and log standard deviation, before squashing."""
        mean, raw = self.policy(z).chunk(2, -1)
        return mean, -10 + 6 * (raw.tanh() + 1)

    def sample_action(self, z: Tensor, noise: Tensor) -> Tensor:
        return squash(*self.gaussian(z), noise)


def squash(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """The action in [-1, 1] that standard normal `noise` draws."""
    return torch.tanh(mean + log_std.exp() * noise)


def scaled_entropy(log_std: Tensor, noise: Tensor) -> Tensor:
    """A one-sample estimate of the Gaussian's entropy, times the number of action dimensions."""
    return noise.shape[-1] * (noise.square() / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)


def two_values(
    q: Ensemble, z: Tensor, action: Tensor, head_noise: Tensor, dropout: Tensor | None = None
) -> Tensor:
    """The values [2, ...] of a random pair of heads, whose weights get no gradient."""
    return bins.decode(q.frozen_pair(z, action, head_noise, dropout))
