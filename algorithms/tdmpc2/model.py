"""The world model: six networks around a latent state z."""

import math

import torch
from torch import Tensor, nn

from planfleet.algorithms import bins
from planfleet.algorithms.activations import simnorm
from planfleet.algorithms.branches import Branches, gumbel
from planfleet.algorithms.encoder import ImageEncoder, Vectors
from planfleet.algorithms.images import ConvNet, Convolution, Design
from planfleet.algorithms.layers import MLP, Ensemble, Layer
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TaskSpec

TARGET_Q = "target_q."
"""Imported weights also hold the target Q, under this prefix. Only fine-tuning reads it."""
_CONVOLUTIONS = {
    "published": Design([Convolution(32, *own) for own in [(7, 2), (5, 2), (3, 2), (3, 1)]]),
    "light": Design(
        [Convolution(16, 4, 4), Convolution(32, 4, 2), Convolution(32, 3, 2)], contrast=True
    ),
}
_DOUBTFUL = -2.0
"""A choice counts as legal unless the logit that predicts so is below this, a chance of 12%."""


class WorldModel(nn.Module):
    """`dynamics(z, a)`, `reward(z, a)` and `termination(z)` are called directly.

    An action is its `continuous` values, and then a one-hot vector for each of its `branches`.
    """

    task_terminates: Tensor
    """Whether the termination head has been trained. It travels with the weights."""

    def __init__(self, config: TDMPC2, spec: TaskSpec) -> None:
        super().__init__()
        latent, actions = config.latent_width, spec.action.width
        self.continuous, self._choices = spec.action.continuous, spec.action.choices
        hidden = [config.hidden_width] * 2
        encoder_hidden = [config.encoder_width] * (config.encoder_depth - 1)

        self._vectors = None if spec.images else Vectors(spec)
        self.encoder = (
            ImageEncoder(spec, _CONVOLUTIONS[config.convolutions], encoder_hidden, latent, simnorm)
            if self._vectors is None
            else MLP([self._vectors.width, *encoder_hidden, latent], last=simnorm)
        )
        self.dynamics = MLP([latent + actions, *hidden, latent], last=simnorm)
        self.reward = MLP([latent + actions, *hidden, config.bins])
        self.termination = MLP([latent, *hidden, 1])
        self.policy = MLP([latent, *hidden, self.continuous + actions])
        self.q = Ensemble([latent + actions, *hidden, config.bins], config.q_heads)
        self.legality = MLP([latent, *hidden, self._choices]) if spec.masked else None
        self.branches = Branches(spec.action.branches) if self._choices else None
        self.register_buffer("task_terminates", torch.zeros((), dtype=torch.bool))

    def initialize(self, generator: torch.Generator) -> None:
        """Draws the weights. Rewards and values start at zero, through their last layers."""
        outputs = (self.reward.layers[-1], self.q.layers[-1])
        for layer in self.modules():
            if isinstance(layer, Layer) and layer not in outputs:
                nn.init.normal_(layer.weight, std=0.02, generator=generator)
            elif isinstance(layer, ConvNet):
                layer.initialize(generator)

    def approximate(self, precision: str) -> None:
        """Of the networks that a plan runs for each candidate. Call it whenever weights change."""
        for network in (self.dynamics, self.reward, self.termination, self.policy, self.q):
            network.approximate(precision)

    def encode(self, obs: Tensors) -> Tensor:
        """Observations [..., frames, *shape] to latents [..., latent]."""
        return self.encoder(obs if self._vectors is None else self._vectors(obs))

    def prior(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's mean and log standard deviation before squashing, and its logits."""
        mean, raw, logits = self.policy(z).split([self.continuous] * 2 + [self._choices], -1)
        return mean, -10 + 6 * (raw.tanh() + 1), logits

    def sample_action(self, z: Tensor, noise: Tensor, legal: Tensor | None = None) -> Tensor:
        mean, log_std, logits = self.prior(z)
        if self.branches is None:
            return squash(mean, log_std, noise)
        normal, other = noise.tensor_split([self.continuous], -1)
        wish = torch.cat([squash(mean, log_std, normal), logits + gumbel(other)], -1)
        return self.settle(wish, z, legal)

    def settle(self, wish: Tensor, z: Tensor, legal: Tensor | None = None) -> Tensor:
        """The action that takes the legal choice with the highest score in each branch.

        For a state that is only predicted, no mask is known, so that is predicted too.
        """
        if self.branches is None:
            return wish
        if legal is None and self.legality is not None:
            legal = self.legality(z) > _DOUBTFUL
        values, scores = wish.tensor_split([self.continuous], -1)
        return torch.cat([values, self.branches.best(scores, legal)], -1)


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
