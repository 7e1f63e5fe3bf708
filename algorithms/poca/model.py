"""The central critic. Its inputs are [time, windows, agents, ...]."""

import torch
from torch import Tensor, nn

from planfleet.algorithms import streams
from planfleet.algorithms.actor_critic.networks import Networks, Trunk
from planfleet.algorithms.networks.dense import Dense, Layers
from planfleet.algorithms.poca.config import POCAConfig
from planfleet.common.specs import StreamSpec, TaskSpec

_HEADS = 4
_NEVER = -1e9


class TeamValue(nn.Module):
    """One reward stream's heads: the team's value V, and an agent's baseline Q."""

    def __init__(self, config: POCAConfig, stream: StreamSpec) -> None:
        super().__init__()
        self.stream, self.discount = stream, stream.discount or config.discount
        widths = config.embedding_width + 1, *config.critic_widths, 1
        self.value, self.baseline = (Layers(*widths, activation=config.activation) for _ in "VQ")


class TeamCritic(nn.Module):
    """Residual self-attention over the agents that are alive, and then their mean.

    An agent enters by its observation alone, as g(o), or with its action, as f(o, a). V sees all by
    g. The baseline of agent j sees j by g, and the others by f.
    """

    def __init__(self, config: POCAConfig, spec: TaskSpec) -> None:
        super().__init__()
        self.trunk, width = Trunk(config, spec, config.critic_parts(spec)), config.embedding_width
        self.g, self.f = (
            Layers(self.trunk.width + more, width, width, activation=config.activation)
            for more in (0, spec.action.width)
        )
        self.query_key_value, self.out = Dense(width, 3 * width), Dense(width, width)
        self.values = [TeamValue(config, stream) for stream in spec.all_streams]
        self.first, *others = self.values
        self.streams = nn.ModuleDict({streams.key(own.stream): own for own in others})

    def team_values(self, features: Tensor, alive: Tensor) -> Tensor:
        """V [time, windows, streams], from the trunk's `features`."""
        pooled = self._pooled(*self._embedded(self.g(features)), alive)
        return torch.cat([own.value(pooled) for own in self.values], -1)

    def baselines(self, features: Tensor, action: Tensor, alive: Tensor) -> Tensor:
        """Q [time, windows, agents, streams]. Each agent has a set of its own to attend within."""
        silent = self._embedded(self.g(features))
        acting = self._embedded(self.f(torch.cat([features, action], -1)))
        places = torch.arange(alive.shape[-1], device=alive.device)
        is_own = (places[:, None] == places)[..., None]
        x, projected = (
            torch.where(is_own, own.unsqueeze(-3), other.unsqueeze(-3))
            for own, other in zip(silent, acting, strict=True)
        )
        pooled = self._pooled(x, projected, alive.unsqueeze(-2))
        return torch.cat([own.baseline(pooled) for own in self.values], -1)

    def _embedded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each agent's embedding, and its query, key and value."""
        x = nn.functional.layer_norm(x, x.shape[-1:])
        return x, self.query_key_value(x)

    def _pooled(self, x: Tensor, projected: Tensor, alive: Tensor) -> Tensor:
        """[..., agents, width] to [..., width + 1]. The last value tells how many are alive."""
        query, key, value = projected.unflatten(-1, (3, _HEADS, -1)).unbind(-3)
        # [..., agents, those attended to, heads]. Sums are faster than so many tiny products.
        scores = (query.unsqueeze(-3) * key.unsqueeze(-4)).sum(-1) * query.shape[-1] ** -0.5
        attention = torch.where(alive[..., None, :, None], scores, _NEVER).softmax(-2)
        x = x + self.out((attention[..., None] * value.unsqueeze(-4)).sum(-3).flatten(-2))
        x = torch.where(alive[..., None], nn.functional.layer_norm(x, x.shape[-1:]), 0.0)
        count = alive.float().sum(-1, keepdim=True).expand(*x.shape[:-2], 1)
        return torch.cat([x.sum(-2) / count.clamp(min=1), 2 * count / alive.shape[-1] - 1], -1)


class TeamNetworks(Networks):
    """The actor that all agents share, and the central critic."""

    critic_type = TeamCritic
    critic: TeamCritic  # type: ignore[assignment]
