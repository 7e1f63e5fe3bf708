"""The world model: six networks around a latent state z."""

import math

import torch
from torch import Tensor, nn

from planfleet.algorithms import planning, streams
from planfleet.algorithms.networks.activations import simnorm
from planfleet.algorithms.networks.bins import AdaptiveBins, Bins, SymlogBins, scaled_sum
from planfleet.algorithms.networks.branches import Branches, gumbel
from planfleet.algorithms.networks.encoder import ImageEncoder, Vectors
from planfleet.algorithms.networks.images import LIGHT, ConvNet, Convolution, ConvSpec
from planfleet.algorithms.networks.layers import MLP, Ensemble, Layer
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.discount import DiscountWarmup
from planfleet.algorithms.tdmpc2.dynamics import Dynamics
from planfleet.algorithms.tdmpc2.novelty import Novelty
from planfleet.algorithms.tdmpc2.own_encoder import OwnEncoder
from planfleet.algorithms.tdmpc2.tasks import TaskInfo, Tasks
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TASK, ObsSpec, TaskSpec

TARGET_Q = "target_q."
"""Imported weights also hold the target Q, under this prefix. Only fine-tuning reads it."""
_CONVOLUTIONS = {
    "published": ConvSpec([Convolution(32, *own) for own in [(7, 2), (5, 2), (3, 2), (3, 1)]]),
    "light": LIGHT,
}
_DOUBTFUL = -2.0
"""A choice counts as legal unless its predicted logit is below this, a probability of 12%."""
_WIDE_START = 0.64
"""The output that gives a standard deviation of 0.55, at which the squashed policy is near flat."""


class WorldModel(nn.Module):
    """TD-MPC2's networks (Hansen et al. 2024, Eq. 2).

    `dynamics(z, a)`, `reward(z, a)` and `termination(z)` are called directly.

    An action is its `continuous` values, and then a one-hot vector for each of its `branches`.
    With a skip connection, the observation follows the encoder's output in z. With several tasks,
    z ends in the task's embedding, and so every network is given that.
    """

    task_terminates: Tensor
    """Whether the termination head has been trained. It travels with the weights."""

    def __init__(self, config: TDMPC2Config, spec: TaskSpec) -> None:
        super().__init__()
        latent, actions = config.latent_width, spec.action.width
        self.continuous, self._choices = spec.action.continuous, spec.action.choices
        hidden = [config.hidden_width] * 2
        encoder_hidden = [config.encoder_width] * (config.encoder_depth - 1)
        self._discounts, self.reward_scale = config.discounts(spec), spec.reward_unit

        own = {name: part for name, part in spec.obs.items() if name != TASK}
        self._skip = (
            Vectors(spec.model_copy(update={"obs": own})) if config.skip_connection else None
        )
        self.observed = 0 if self._skip is None else self._skip.width
        self.tasks, state = None, latent + self.observed
        if spec.tasks:
            self.tasks = Tasks(spec, config.embedding_width, self._discounts)
            state += config.embedding_width
            embedding = ObsSpec(shape=(config.embedding_width,), dtype="float32")
            spec = spec.model_copy(update={"obs": spec.obs | {TASK: embedding}})
        self._vectors: Vectors | None = None
        if (encoder := config.make_encoder(spec)) is not None:
            encoder = OwnEncoder(encoder, spec, latent)
        elif spec.images:
            conv_spec = _CONVOLUTIONS[config.convolutions]
            encoder = ImageEncoder(spec, conv_spec, encoder_hidden, latent, simnorm)
        else:
            self._vectors = Vectors(spec)
            encoder = MLP([self._vectors.width, *encoder_hidden, latent], last=simnorm)
        self.encoder = encoder
        self.heads = nn.ModuleDict(config.make_heads(spec, state))
        self.dynamics = Dynamics([state + actions, *hidden], latent, self.observed)
        self.reward = MLP([state + actions, *hidden, config.bins])
        self.termination = MLP([state, *hidden, 1])
        self.policy = MLP([state, *hidden, self.continuous + actions])
        self.q = Ensemble([state + actions, *hidden, config.bins], config.q_heads)
        self.legality = MLP([state, *hidden, self._choices]) if spec.masked else None
        self.branches = Branches(spec.action.branches) if self._choices else None
        bins = AdaptiveBins if config.adaptive_bins else SymlogBins
        self.reward_bins: Bins = bins()
        self.value_bins: Bins = bins()
        self.task_streams = spec.task_streams
        self.novelty = [Novelty(config, state + actions, own) for own in spec.novelty_streams]
        self.streams = nn.ModuleDict({streams.key(own.stream): own for own in self.novelty})
        self.discount_warmup = DiscountWarmup(config.discount_warmup)
        self.register_buffer("task_terminates", torch.zeros((), dtype=torch.bool))

    def initialize(self, generator: torch.Generator) -> None:
        """Draws the weights. Rewards and values start at zero, through their last layers."""
        heads = [self.reward, self.q, *(net for own in self.novelty for net in (own.reward, own.q))]
        outputs = [head.layers[-1] for head in heads]
        for layer in self.modules():
            if isinstance(layer, Layer) and layer not in outputs:
                nn.init.normal_(layer.weight, std=0.02, generator=generator)
            elif isinstance(layer, ConvNet):
                layer.initialize(generator)
            elif isinstance(layer, Tasks):
                nn.init.uniform_(layer.embeddings, -0.02, 0.02, generator)

    @torch.no_grad()
    def widen_policy(self) -> None:
        """As published, its standard deviation starts at 0.02."""
        self.policy.layers[-1].bias[self.continuous : 2 * self.continuous] = _WIDE_START

    def approximate(self, precision: str) -> None:
        """Lowers the precision of the networks that a plan runs for each candidate."""
        for network in (self.dynamics, self.reward, self.termination, self.policy, self.q):
            network.approximate(precision)

    def encode(self, obs: Tensors) -> Tensor:
        """Observations [..., frames, *shape] to latents [..., latent]."""
        if self.tasks is not None:
            obs = obs | {TASK: self.tasks.embed(obs[TASK])}
        parts = [self.encoder(obs if self._vectors is None else self._vectors(obs))]
        if self._skip is not None:
            parts.append(self._skip(obs))
        if self.tasks is not None:
            parts.append(obs[TASK][..., -1, :])
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def task_info(self, obs: Tensors) -> TaskInfo:
        """The discounts and actions of the tasks of observations [..., frames, *shape]."""
        if self.tasks is None:
            return TaskInfo(self.discount_warmup(self._discounts[0]))
        discount, used = self.tasks.task_info(obs[TASK][..., -1])
        return TaskInfo(self.discount_warmup(discount), used)

    def prior(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's mean and log standard deviation before squashing, and its logits."""
        mean, raw, logits = self.policy(z).split([self.continuous] * 2 + [self._choices], -1)
        return mean, -10 + 6 * (raw.tanh() + 1), logits

    def sample_action(self, z: Tensor, noise: Tensor, legal: Tensor | None = None) -> Tensor:
        mean, log_std, logits = self.prior(z)
        if self.branches is None:
            return squash(mean, log_std, noise)
        normal, other = noise.tensor_split([self.continuous], -1)
        raw_action = torch.cat([squash(mean, log_std, normal), logits + gumbel(other)], -1)
        return self.discretize(raw_action, z, legal)

    def two_values(
        self, z: Tensor, action: Tensor, noise: Tensors, q: Ensemble | None = None
    ) -> Tensor:
        """The values [2, ...] of a random pair of heads, of `q` or else of the model's own."""
        logits = (q or self.q).random_pair(z, action, noise["heads"], noise.get("dropout"))
        return self.value_bins.decode(logits)

    def whole_value(self, z: Tensor, action: Tensor, noise: Tensors) -> Tensor:
        """What the policy network climbs: the task's value, and that of any novelty."""
        task = self.two_values(z, action, noise).mean(0)
        return sum((own.value(z, action) for own in self.novelty), task)

    def scaled(self, value: Tensor, with_novelty: bool) -> Tensor:
        """A value in the units that settings have."""
        others = [own.value_bins for own in self.novelty if with_novelty]
        return scaled_sum([self.value_bins, *others], value)

    def discretize(self, raw_action: Tensor, z: Tensor, legal: Tensor | None = None) -> Tensor:
        """`planning.discretize`. For a state that is only predicted, the mask is predicted too."""
        if legal is None and self.legality is not None:
            legal = self.legality(z) > _DOUBTFUL
        return planning.discretize(self.branches, raw_action, legal)


def squash(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """The action in [-1, 1] that standard normal `noise` draws."""
    return torch.tanh(mean + log_std.exp() * noise)


def scaled_entropy(log_std: Tensor, noise: Tensor, used: Tensor | None = None) -> Tensor:
    """A one-sample estimate of the Gaussian's entropy, times the number of dimensions in use."""
    each = noise.square() / 2 + log_std + math.log(2 * math.pi) / 2
    return noise.shape[-1] * each.sum(-1) if used is None else used.sum(-1) * (used * each).sum(-1)
