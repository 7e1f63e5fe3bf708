"""The base of both updaters: their networks, optimisers, cloning and state."""

import math

import torch
from torch import Tensor, nn

from planfleet.algorithms.actor_critic.cloning import cloning_loss
from planfleet.algorithms.actor_critic.config import ActorCriticConfig, scheduled
from planfleet.algorithms.actor_critic.networks import Networks
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.algorithms.saving import SavedUpdater
from planfleet.common.protocols import Batch, Compute
from planfleet.common.specs import TaskSpec


class ActorCriticUpdater(SavedUpdater):
    """The base of SAC's and PPO's `Updater`: networks, optimisers and behavioural cloning."""

    orthogonal_init = False
    networks = Networks
    model: Networks

    def __init__(
        self, config: ActorCriticConfig, spec: TaskSpec, compute: Compute, seed: int
    ) -> None:
        super().__init__(compute, seed)
        self._shared = config
        with torch.device(compute.device):
            self.model = self.networks(config, spec)
        self.model.initialize(self._generator, self.orthogonal_init)
        self._cloning_adam = self._adam(self.model.actor)
        self._saved = [("model", self.model), ("cloning_adam", self._cloning_adam)]

    def _adam(self, module: nn.Module, eps: float = 1e-8, **more: nn.Parameter) -> ClippedAdam:
        config, parameters = self._shared, dict(module.named_parameters()) | more
        max_norm = config.max_grad_norm or math.inf
        return ClippedAdam([(parameters, config.lr)], eps, max_norm, config.decay_after)

    def _lr_share(self, batch: Batch) -> float:
        config = self._shared
        return scheduled(config.lr, config.lr_end, batch.progress) / config.lr

    def _cloning_share(self, batch: Batch) -> float:
        config = self._shared
        return config.cloning_weight * max(1 - batch.progress / config.cloning_span, 0.0)

    def _clone(self, batch: Batch, steps: int, burn_in: int, rate: float | Tensor) -> Tensor:
        """With an optimiser of its own, so that the size of the rewards does not matter."""
        loss = cloning_loss(self.model.actor, batch, steps, burn_in)
        self._cloning_adam.minimize(loss, rate)
        return loss.detach()
