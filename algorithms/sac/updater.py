"""One SAC update: the critics, then the actor and the temperatures, then the target critics."""

import copy
import math

import torch
from torch import Tensor, nn

from planfleet.algorithms.actor_critic.updater import ActorCriticUpdater
from planfleet.algorithms.compiling import begin_step
from planfleet.algorithms.optimizing import follow
from planfleet.algorithms.sac.config import SAC
from planfleet.algorithms.sac.losses import actor_loss, critic_loss
from planfleet.common.protocols import STORED, Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec


class SACUpdater(ActorCriticUpdater):
    def __init__(self, config: SAC, spec: TaskSpec, compute: Compute, seed: int) -> None:
        super().__init__(config, spec, compute, seed)
        self._config, self._values = config, spec.action.continuous
        self.target = copy.deepcopy(self.model.critic).requires_grad_(False)
        count = bool(self._values) + len(spec.action.branches)
        start = torch.full((count,), math.log(config.initial_temperature), device=compute.device)
        self.log_temperatures = nn.Parameter(start)
        self._critic_adam = self._adam(self.model.critic)
        self._actor_adam = self._adam(self.model.actor, log_temperatures=self.log_temperatures)
        self._keep(
            target=self.target,
            log_temperatures=self.log_temperatures.detach(),
            critic_adam=self._critic_adam,
            actor_adam=self._actor_adam,
        )
        self._critic_loss, self._actor_loss = (
            self._compiled(critic_loss),
            self._compiled(actor_loss),
        )

    def update(self, batch: Batch) -> Tensors:
        begin_step()
        config, model, rate = self._config, self.model, self._lr_share(batch)
        temperatures = self.log_temperatures.detach().exp()

        noise = self._noise(batch, len(batch.reward) + 1 if config.memory else 1)
        loss, features, terms = self._critic_loss(
            model, self.target, batch, temperatures, noise, config
        )
        terms["loss/critic"] = loss.detach()
        terms["learner/critic_grad_norm"] = self._critic_adam.minimize(loss, rate)

        noise = self._noise(batch, len(features))
        loss, more = self._actor_loss(model, batch, features, self.log_temperatures, noise, config)
        terms["learner/actor_grad_norm"] = self._actor_adam.minimize(loss, rate)
        if STORED in batch.extras and self._cloning_share(batch):
            terms["loss/cloning"] = self._clone(batch, len(features), config.lead_steps, rate)

        follow(self.target, model.critic, config.tau)
        return {tag: term.clone() for tag, term in (terms | more).items()}

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        self.target.load_state_dict(self.model.critic.state_dict())

    def _noise(self, batch: Batch, steps: int) -> Tensor:
        size = (steps, batch.reward.shape[1], self._values)
        return torch.randn(size, generator=self._generator, device=self._compute.device)
