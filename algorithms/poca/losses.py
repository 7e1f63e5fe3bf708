"""A team's advantages, and its critic's errors. Tensors are [time, windows, agents, ...]."""

from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.trees import mapped
from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.poca.config import POCAConfig
from planfleet.algorithms.poca.model import TeamCritic, TeamNetworks
from planfleet.algorithms.ppo.losses import squared_error, stream_advantages, with_advantage
from planfleet.common.protocols import FOLLOWED, Batch
from planfleet.common.specs import ALIVE


def by_team(batch: Batch, size: int) -> Batch:
    """From windows that come agent by agent."""
    return mapped(Tensor, lambda own: own.unflatten(1, (size, -1)).transpose(1, 2), batch)


def estimates(critic: TeamCritic, batch: Batch, rows: slice) -> tuple[Tensor, Tensor]:
    """The team's values at those observations, and each agent's baseline for each step."""
    features, alive = windows.features(critic, batch, rows), batch.extras[ALIVE][rows]
    steps = len(batch.action)
    baselines = critic.baselines(features[:steps], batch.action, alive[:steps])
    return critic.team_values(features, alive), baselines


def with_advantages(
    rollout: Batch,
    critic: TeamCritic,
    values: Tensor,
    baselines: Tensor,
    config: POCAConfig,
    used: Tensor | None,
) -> Batch:
    """An agent's advantage is its team's λ-return G less its own baseline.

    G goes on after an agent has left, and so pays it for what the others earn later. The team's
    reward is divided by its full size, which keeps values of any team about as large as an agent's.
    """
    team = rollout._replace(
        reward=rollout.reward.mean(2),
        streams=mapped(Tensor, lambda own: own.mean(2), rollout.streams),
        terminated=rollout.terminated.any(2),
        mask=rollout.mask.any(2),
        extras={FOLLOWED: rollout.extras[FOLLOWED][:, :, 0]},
    )
    returns = torch.stack(stream_advantages(team, critic.values, values, config), -1) + values[:-1]
    returns, value = (own[:, :, None].expand_as(baselines) for own in (returns, values[:-1]))
    rollout = with_advantage(rollout, streams.mean((returns - baselines).unbind(-1)), used)
    fixed = {"return": returns, "value": value, "baseline": baselines}
    return rollout._replace(extras=rollout.extras | fixed)


def critic_errors(baseline_weight: float, model: TeamNetworks, batch: Batch, clip: Any) -> Tensor:
    """V and each baseline both regress on G."""
    (value, baseline), old = estimates(model.critic, batch, slice(-1)), batch.extras
    of_value = squared_error(value[:, :, None], old["value"], old["return"], clip)
    return of_value + baseline_weight * squared_error(
        baseline, old["baseline"], old["return"], clip
    )
