"""One SAC update: the critics, the actor with the temperatures, and then the targets."""

import copy
import math
from functools import partial

import torch
from torch import Tensor, nn

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.capture import captured_update
from planfleet.algorithms.actor_critic.updater import ActorCriticUpdater
from planfleet.algorithms.optimizing import normalize_weights, soft_update
from planfleet.algorithms.sac.config import SACConfig
from planfleet.algorithms.sac.losses import actor_loss, critic_features, critic_loss
from planfleet.common import peers
from planfleet.common.protocols import STORED, Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec


class SACUpdater(ActorCriticUpdater):
    """SAC's `Updater`, which holds the target critics and the temperatures."""

    def __init__(self, config: SACConfig, spec: TaskSpec, compute: Compute, seed: int) -> None:
        super().__init__(config, spec, compute, seed)
        self._config, self._continuous = config, spec.action.continuous
        normalize_weights(self.model)
        self.target = copy.deepcopy(self.model.critic).requires_grad_(False)
        count = bool(self._continuous) + len(spec.action.branches)
        start = torch.full((count,), math.log(config.initial_temperature), device=compute.device)
        self.log_temperatures = nn.Parameter(start)  # It shares its memory with `start`.
        self._critic_adam = self._adam(self.model.critic)
        self._actor_adam = self._adam(self.model.actor, log_temperatures=self.log_temperatures)
        self._saved += [("target", self.target), ("log_temperatures", start)]
        self._saved += [("critic_adam", self._critic_adam), ("actor_adam", self._actor_adam)]
        self._averaged = self._start_average(config.average_rate)
        self._update = captured_update(self._update_at, compute)

    def update(self, batch: Batch) -> Tensors:
        rate = self._lr_share(batch)
        cloning = self._cloning_share(batch) if STORED in batch.extras else 0
        return self._update(batch, rate, rate * cloning if cloning else None)

    def _update_at(
        self, batch: Batch, rate: float | Tensor, cloning_rate: float | Tensor | None
    ) -> Tensors:
        """Both gradients are taken before either step."""
        config, model, logs = self._config, self.model, self.log_temperatures
        features = critic_features(model, batch, config)
        next_noise = self._noise(batch, len(batch.reward) + 1 if config.memory else 1)
        noise, temperatures = self._noise(batch, len(features)), logs.detach().exp()
        of_critic, returns, terms = critic_loss(
            model, self.target, batch, features, temperatures, next_noise, config
        )
        critic_grads = self._critic_adam.gradients(of_critic)
        of_actor, actor_terms = actor_loss(model, batch, features.detach(), logs, noise, config)
        terms |= actor_terms
        terms["learner/actor_grad_norm"] = self._actor_adam.minimize(of_actor, rate)
        terms["learner/critic_grad_norm"] = self._critic_adam.step(of_critic, critic_grads, rate)
        if cloning_rate is not None:
            steps = len(features)
            terms["loss/cloning"] = self._clone(batch, steps, config.burn_in_steps, cloning_rate)
        normalize_weights(model)
        for critic in (model.critic, self.target):
            for value, own in zip(critic.values, returns, strict=True):
                if value.bins is not None:
                    value.bins.follow(own, streams.of_stream(batch, value.stream).reward)
        soft_update(self.target, model.critic, config.tau)
        self._averaged.follow()
        return {tag: terms[tag] for tag in sorted(terms)}

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        self.target.load_state_dict(self.model.critic.state_dict())

    def _noise(self, batch: Batch, steps: int) -> Tensor:
        size = (steps, batch.reward.shape[1], self._continuous)
        normal = partial(torch.randn, generator=self._generator, device=self._device)
        return peers.drawn(normal, size)
