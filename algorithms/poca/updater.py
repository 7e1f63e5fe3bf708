"""One POCA update: PPO's, on minibatches of whole teams."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.poca.config import POCAConfig
from planfleet.algorithms.poca.losses import by_team, critic_errors, estimates, with_advantages
from planfleet.algorithms.poca.model import TeamNetworks
from planfleet.algorithms.ppo.losses import ppo_loss
from planfleet.algorithms.ppo.updater import PPOUpdater
from planfleet.common.protocols import Batch


class POCAUpdater(PPOUpdater):
    """POCA's `Updater`. It differs from PPO's in its advantages, and in its critic's loss."""

    networks = TeamNetworks
    model: TeamNetworks
    _config: POCAConfig

    @torch.no_grad()
    def _add_advantages(self, rollout: Batch) -> Batch:
        rollout, critic = by_team(rollout, self._team_size), self.model.critic
        parts = (estimates(critic, part, slice(None)) for part in self._in_parts(rollout))
        values, baselines = (torch.cat(own, 1) for own in zip(*parts, strict=True))
        used = self._used_actions(rollout)
        return with_advantages(rollout, critic, values, baselines, self._config, used)

    def _loss(self, minibatch: Batch, clip: Any, bonus: Any) -> tuple[Tensor, Tensor]:
        errors = partial(critic_errors, self._config.baseline_weight)
        return ppo_loss(self.model, minibatch, clip, bonus, self._config, errors)
