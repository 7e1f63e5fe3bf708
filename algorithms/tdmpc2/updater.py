"""One TD-MPC2 update: the world model, then the policy, then the target Q."""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.capture import captured_update
from planfleet.algorithms.networks.images import random_shift
from planfleet.algorithms.optimizing import ClippedAdam, normalize_weights, soft_update
from planfleet.algorithms.saving import SavedUpdater
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.losses import model_loss, policy_loss
from planfleet.algorithms.tdmpc2.model import TARGET_Q, WorldModel
from planfleet.common import peers
from planfleet.common.protocols import Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensors import copy_into, split_off

_MOST_LOG_SCALE = 20.0
"""Keeps the entropy's weight finite where its target is out of reach."""
_OF_MODEL = "dynamics", "reward", "termination", "q", "legality", "tasks", "heads", "streams"


class TDMPC2Updater(SavedUpdater):
    """TD-MPC2's `Updater`, which holds the target Q and the running scale of Q values."""

    model: WorldModel
    _optional = ("log_entropy_scale",)

    def __init__(self, config: TDMPC2Config, spec: TaskSpec, compute: Compute, seed: int) -> None:
        self._config, self._images = config, spec.images
        super().__init__(compute, seed)
        with torch.device(compute.device):
            self.model = WorldModel(config, spec)
            self.q_scale = torch.ones(())
            self.log_entropy_scale = nn.Parameter(torch.zeros(()))
        self.model.initialize(self._generator)
        if config.target_entropy is not None:
            self.model.widen_policy()
        if config.unit_weights:
            normalize_weights(self.model)
        self._terminates = False
        self.target_q = copy.deepcopy(self.model.q).requires_grad_(False)
        self._novelty_qs = [
            copy.deepcopy(own.q).requires_grad_(False) for own in self.model.novelty
        ]

        limits = config.max_grad_norm, config.lr_decay_after
        heads = self._parameters(*_OF_MODEL)
        encoder = self._parameters("encoder"), config.lr * config.encoder_lr_scale
        self._model_adam = ClippedAdam([encoder, (heads, config.lr)], 1e-8, *limits)
        policy = self._parameters("policy"), config.lr
        entropy = {"log_entropy_scale": self.log_entropy_scale}, config.lr
        self._policy_adam = ClippedAdam([policy, entropy], 1e-5, *limits)
        self._saved = [
            ("model", self.model),
            ("target_q", self.target_q),
            ("q_scale", self.q_scale),
            ("log_entropy_scale", self.log_entropy_scale.detach()),
        ]
        self._saved += [("adam", self._model_adam), ("adam", self._policy_adam)]
        for own, target in zip(self.model.novelty, self._novelty_qs, strict=True):
            self._saved.append((f"target_q_of_{own.stream.name}", target))
        self._averaged = self._start_average(config.average_rate)
        self._update = captured_update(self._draw_and_update, compute)

    def update(self, batch: Batch) -> Tensors:
        self._terminates |= batch.task_terminates  # A head that came trained stays in training.
        return self._update(batch._replace(task_terminates=self._terminates))

    def _draw_and_update(self, batch: Batch) -> Tensors:
        steps, (windows, actions) = self._config.horizon, batch.action.shape[1:]
        obs = random_shift(batch.seen(), self._images, self._config.image_shift, self._generator)
        return self.update_with(
            batch._replace(obs=obs, augmented=None),
            model_noise=self._noise((steps, windows), actions, self._config.q_heads),
            policy_noise=self._noise((self._config.policy_steps + 1, windows), actions, 2),
        )

    def update_with(self, batch: Batch, model_noise: Tensors, policy_noise: Tensors) -> Tensors:
        """The update that the given noise determines."""
        config, model = self._config, self.model
        model.task_terminates.fill_(batch.task_terminates)
        batch = streams.of_task(batch, model.task_streams)

        loss, z, (targets, *novelty_targets), terms = model_loss(
            model, self.target_q, batch, model_noise, config, self._novelty_qs
        )
        metrics = {f"loss/{name}": term for name, term in terms.items()}
        metrics["loss/model"] = loss.detach()
        metrics["learner/model_grad_norm"] = self._model_adam.minimize(loss)

        z = z[: config.policy_steps + 1]
        loss, q_scale, entropies = policy_loss(
            model, z, batch, self.q_scale, self.log_entropy_scale, policy_noise, config
        )
        metrics["loss/policy"] = loss.detach()
        metrics |= {f"learner/{name}": entropy for name, entropy in entropies.items()}
        metrics["learner/q_scale"] = torch.where(q_scale.isfinite(), q_scale.detach(), self.q_scale)
        metrics["learner/policy_grad_norm"] = self._policy_adam.minimize(loss)
        self.q_scale.copy_(metrics["learner/q_scale"])

        self.log_entropy_scale.detach().clamp_(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
        if config.unit_weights:
            normalize_weights(model)
        model.reward_bins.follow(batch.reward[0], batch.reward)
        model.value_bins.follow(targets[0], batch.reward)
        model.discount_warmup.count_update()
        soft_update(self.target_q, model.q, config.tau)
        if batch.streams and model.task_streams:
            metrics[streams.value_tag(*model.task_streams)] = targets[0].mean()
        for own, target, q in zip(model.novelty, novelty_targets, self._novelty_qs, strict=True):
            reward = streams.of_stream(batch, own.stream).reward
            own.reward_bins.follow(reward[0], reward)
            own.value_bins.follow(target[0], reward)
            soft_update(q, own.q, config.tau)
            metrics[streams.value_tag(own.stream)] = target[0].mean()
        self._averaged.follow()
        return metrics

    def load_weights(self, weights: Tensors) -> None:
        target, own = split_off(TARGET_Q, weights)
        super().load_weights(own)
        target = target or self.model.q.state_dict(prefix=TARGET_Q)
        copy_into(self.target_q.state_dict(prefix=TARGET_Q), target)
        for novelty, q in zip(self.model.novelty, self._novelty_qs, strict=True):
            q.load_state_dict(novelty.q.state_dict())
        self._terminates = bool(self.model.task_terminates)

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        self._terminates = bool(self.model.task_terminates)

    def _parameters(self, *parts: str) -> dict[str, nn.Parameter]:
        named = (pair for pair in self.model.named_parameters() if pair[1].requires_grad)
        return {name: parameter for name, parameter in named if name.split(".")[0] in parts}

    def _noise(self, shape: tuple[int, int], actions: int, dropout_heads: int) -> Tensors:
        config = self._config
        source: dict[str, Any] = {"generator": self._generator, "device": self._device}
        normal = partial(torch.randn, **source)
        noise = {"action": peers.drawn(normal, (*shape, actions)), "heads": normal(config.q_heads)}
        if config.dropout:
            size = (dropout_heads, *shape, config.hidden_width)
            uniform = peers.drawn(partial(torch.rand, **source), size, dim=2)
            noise["dropout"] = (uniform >= config.dropout) / (1 - config.dropout)
        return noise
