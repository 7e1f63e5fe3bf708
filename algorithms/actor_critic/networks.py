"""The actor and the critics. They share no weights. Every input is [time, batch, ...]."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration import precision
from planfleet.algorithms.actor_critic.config import ActorCriticConfig
from planfleet.algorithms.actor_critic.memory import Memory, make_memory, while_alive
from planfleet.algorithms.networks.bins import AdaptiveBins
from planfleet.algorithms.networks.branches import Branches
from planfleet.algorithms.networks.dense import Dense, Layers
from planfleet.algorithms.networks.distributions import ActionDistribution, Gaussian
from planfleet.algorithms.networks.encoder import Vectors
from planfleet.algorithms.networks.images import SMALL, ConvNet
from planfleet.common.multitask import used_actions
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TASK, StreamSpec, TaskSpec

_LOG_STD_RANGE = (-20, 2)


class Trunk(nn.Module):
    """Encodes the parts that it is given, and joins any memory's output to that."""

    def __init__(self, config: ActorCriticConfig, spec: TaskSpec, parts: Sequence[str]) -> None:
        super().__init__()
        spec = spec.model_copy(update={"obs": {name: spec.obs[name] for name in parts}})
        self._vectors, self._names, width = Vectors(spec), list(spec.images), config.image_width
        nets = [ConvNet(part, spec.frame_stack, SMALL) for part in spec.images.values()]
        self.images = nn.ModuleList(
            nn.Sequential(net, nn.ReLU() if net.layers else nn.Identity(), Dense(net.width, width))
            for net in nets
        )
        self.width = self._vectors.width + width * len(nets)
        self.memory = make_memory(config) if config.memory else None
        if self.memory is not None:
            self.projection = Dense(self.width, config.memory_width)
            self.width += config.memory_width

    def forward(
        self, obs: Tensors, state: Tensor | None, alive: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The features, and the state after the last step. `alive` is for the agents of teams."""
        pairs = zip(self._names, self.images, strict=True)
        pieces = [nn.functional.leaky_relu(net(obs[name])) for name, net in pairs]
        if self._vectors.width:
            pieces.append(self._vectors(obs))
        features = torch.cat(pieces, -1) if len(pieces) > 1 else pieces[0]
        if self.memory is None:
            return features, None
        assert state is not None
        if alive is None:
            recalled, state = self.memory(self.projection(features), state)
        else:
            recalled, state = while_alive(self.memory, self.projection(features), state, alive)
        return torch.cat([features, recalled], -1), state


class Actor(nn.Module):
    """The policy network, which maps observations to an `ActionDistribution`."""

    _used: Tensor | None

    def __init__(self, config: ActorCriticConfig, spec: TaskSpec) -> None:
        super().__init__()
        action, self._continuous = spec.action, spec.action.continuous
        self.trunk = Trunk(config, spec, list(spec.unprivileged().obs))
        outputs = action.width + self._continuous * config.tanh_squash
        widths = self.trunk.width, *config.actor_widths, outputs
        self.head = Layers(*widths, activation=config.activation, normed=config.normed)
        free = self._continuous and not config.tanh_squash
        self.log_std = nn.Parameter(torch.zeros(self._continuous)) if free else None
        self._offset = config.log_std_offset
        self.branches = Branches(action.branches) if action.choices else None
        used = used_actions(spec)
        table = None if used is None else torch.tensor(used, dtype=torch.float32)
        self.register_buffer("_used", table, persistent=False)

    def forward(
        self, obs: Tensors, legal: Tensor | None, state: Tensor | None, alive: Tensor | None = None
    ) -> tuple[ActionDistribution, Tensor | None]:
        features, state = self.trunk(obs, state, alive)
        outputs, gaussian, log_probs = self.head(features), None, None
        if self.branches is not None:
            logits = outputs[..., -self.branches.choices :] if self._continuous else outputs
            log_probs = self.branches.log_probs(logits, legal)
        if continuous := self._continuous:
            mean = outputs[..., :continuous]
            if self.log_std is None:
                log_std = outputs[..., continuous : 2 * continuous].clamp(*_LOG_STD_RANGE)
            else:
                log_std = (self.log_std + self._offset).expand_as(mean)
            gaussian = Gaussian(mean, log_std, self.used_actions(obs))
        return ActionDistribution(gaussian, log_probs), state

    def used_actions(self, obs: Tensors) -> Tensor | None:
        """As `Gaussian.used`."""
        return None if self._used is None else self._used[obs[TASK][..., -1].long()]


class Value(nn.Module):
    """Twin Q functions with an output for each discrete choice, or else one state value V."""

    def __init__(
        self, config: ActorCriticConfig, spec: TaskSpec, inputs: int, stream: StreamSpec
    ) -> None:
        super().__init__()
        self.stream, self.discount = stream, stream.discount or config.discount
        heads, outputs = 1, 1
        if config.twin_q:
            heads, inputs, outputs = 2, inputs + spec.action.continuous, spec.action.choices or 1
        self._outputs, self.bins = outputs, AdaptiveBins() if config.value_bins else None
        widths = inputs, *config.critic_widths, outputs * (config.value_bins or 1)
        self.heads = nn.ModuleList(
            Layers(*widths, activation=config.activation, normed=config.normed)
            for _ in range(heads)
        )

    def forward(self, features: Tensor, continuous: Tensor | None = None) -> list[Tensor]:
        """Each head's values [..., outputs] for the trunk's `features`."""
        if self.bins is None:
            return self._run(features, continuous)
        return [self.bins.decode(own) for own in self.logits(features, continuous)]

    def logits(self, features: Tensor, continuous: Tensor | None) -> list[Tensor]:
        """Of a critic with bins: each head's [..., outputs, bins]."""
        return [own.unflatten(-1, (self._outputs, -1)) for own in self._run(features, continuous)]

    def _run(self, features: Tensor, continuous: Tensor | None) -> list[Tensor]:
        joined = features if continuous is None else torch.cat([features, continuous], -1)
        return [head(joined) for head in self.heads]


class Critic(Value):
    """A trunk and the first reward stream's value. Each other stream has one on the same trunk."""

    def __init__(self, config: ActorCriticConfig, spec: TaskSpec) -> None:
        trunk, (first, *others) = Trunk(config, spec, config.critic_parts(spec)), spec.all_streams
        super().__init__(config, spec, trunk.width, first)
        self.trunk = trunk
        self._others = [Value(config, spec, trunk.width, stream) for stream in others]
        self.streams = nn.ModuleDict({streams.key(own.stream): own for own in self._others})

    @property
    def values(self) -> list[Value]:
        return [self, *self._others]


class Networks(nn.Module):
    """The actor and the critic, whose weights are published together."""

    critic_type: Any = Critic

    def __init__(self, config: ActorCriticConfig, spec: TaskSpec) -> None:
        super().__init__()
        self.actor = Actor(config, spec)
        self.critic: Critic = self.critic_type(config, spec)

    @torch.no_grad()
    def initialize(self, generator: torch.Generator, orthogonal: bool) -> None:
        """Dense layers as torch does by default, or orthogonal. The actor starts undecided."""
        for layer in self.modules():
            if isinstance(layer, ConvNet | Memory):
                layer.initialize(generator)
            elif isinstance(layer, Dense) and orthogonal:
                nn.init.orthogonal_(layer.weight, math.sqrt(2), generator)
            elif isinstance(layer, Dense):
                bound = layer.in_features**-0.5
                for parameter in layer.parameters():
                    nn.init.uniform_(parameter, -bound, bound, generator)
        for parameter in self.actor.head.layers[-1].parameters():
            parameter.mul_(0.01)

    def approximate(self, name: str) -> None:
        """Lowers the precision of the actor's hidden layers, but for the first."""
        for layer in self.actor.head.layers[1:-1]:
            layer.approximation = precision.approximation(layer.weight, name)
