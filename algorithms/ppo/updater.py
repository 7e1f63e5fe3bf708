"""One PPO update: a rollout's advantages, and then its epochs."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.capture import captured_update
from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.actor_critic.config import scheduled
from planfleet.algorithms.actor_critic.updater import ActorCriticUpdater
from planfleet.algorithms.ppo.config import PPOConfig
from planfleet.algorithms.ppo.losses import TERMS, ppo_loss, state_values, with_advantages
from planfleet.common import peers
from planfleet.common.protocols import STORED, Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec

_KL_BAND, _LR_STEP, _LR_RANGE = 2.0, 1.5, (1e-5, 1e-2)
_ROUNDING_KL = 1e-6
_STEPS_AT_A_TIME = 1024
"""Valued or shuffled together. It bounds the memory that images take."""


class PPOUpdater(ActorCriticUpdater):
    """PPO's `Updater`. One update is all the epochs over one rollout."""

    orthogonal_init = True

    def __init__(self, config: PPOConfig, spec: TaskSpec, compute: Compute, seed: int) -> None:
        super().__init__(config, spec, compute, seed)
        self._config, self._windows = config, config.data_needs(spec).batch_size
        self._team_size = spec.team_size or 1
        self._model_adam = self._adam(self.model, eps=1e-5)
        self.adapted = torch.ones((), device=compute.device)
        """With `target_kl`, the learning rate as a share of `lr`."""
        self._saved += [("adam", self._model_adam), ("adapted", self.adapted)]
        self._step = captured_update(self._minibatch_step, compute)
        self._cloning_step = captured_update(self._cloning_minibatch_step, compute)

    def update(self, batch: Batch) -> Tensors:
        """A batch that is all from a data set is only imitated, once."""
        config, (rollout, demonstrations) = self._config, _split(batch)
        rate = self.adapted if config.target_kl else self._lr_share(batch)
        clip = float(scheduled(config.clip, config.clip_end, batch.progress))
        bonus = float(scheduled(config.entropy_weight, config.entropy_weight_end, batch.progress))
        found: list[Tensors] = []
        if rollout is not None:
            rollout = self._add_advantages(rollout)
            found += [self._mean_values(rollout)] if rollout.streams else []
            rollout = rollout._replace(streams=None)
        for _ in range(1 if rollout is None else config.epochs):
            if rollout is not None:
                minibatches = self._minibatches(rollout)
                found += [self._step(part, rate, clip, bonus) for part in minibatches]
            if demonstrations is not None and (share := self._cloning_share(batch)):
                found += [
                    self._cloning_step(part, rate * share)
                    for part in self._minibatches(demonstrations)
                ]
        means = {
            tag: torch.stack([terms[tag] for terms in found if tag in terms]).mean()
            for tag in dict.fromkeys(chain(*found))
        }
        return means | {"learner/lr": config.lr * rate * torch.ones_like(self.adapted)}

    @torch.no_grad()
    def _add_advantages(self, rollout: Batch) -> Batch:
        """Values are those of the critic as it is now, also where a time limit bootstraps."""
        critic = self.model.critic
        values = [state_values(critic, part, slice(None)) for part in self._in_parts(rollout)]
        used = self._used_actions(rollout)
        return with_advantages(rollout, critic, torch.cat(values, 1), self._config, used)

    def _loss(self, minibatch: Batch, clip: Any, bonus: Any) -> tuple[Tensor, Tensor]:
        return ppo_loss(self.model, minibatch, clip, bonus, self._config)

    def _in_parts(self, rollout: Batch) -> Iterator[Batch]:
        numbers = torch.arange(rollout.mask.shape[1], device=rollout.mask.device)
        size = _STEPS_AT_A_TIME // rollout.mask[:, 0].numel() + 1
        return (windows.select(rollout, own) for own in numbers.split(size))

    def _used_actions(self, rollout: Batch) -> Tensor | None:
        used = self.model.actor.used_actions(rollout.obs)
        return None if used is None else used[:-1]

    def _mean_values(self, rollout: Batch) -> Tensors:
        weights = windows.mean_weights(rollout.mask)[..., None]
        means = (weights * rollout.extras["value"]).flatten(0, -2).sum(0)
        tags = (streams.value_tag(value.stream) for value in self.model.critic.values)
        return dict(zip(tags, means, strict=True))

    def _minibatch_step(
        self, minibatch: Batch, rate: float | Tensor, clip: float | Tensor, bonus: float | Tensor
    ) -> Tensors:
        """`bonus` is the entropy's weight."""
        loss, means = self._loss(minibatch, clip, bonus)
        terms = dict(zip(TERMS, means, strict=True))
        if self._config.target_kl:
            self._adapt(peers.mean(terms["learner/kl"]), self._config.target_kl)
            rate = self.adapted
        return terms | {"learner/grad_norm": self._model_adam.minimize(loss, rate)}

    def _cloning_minibatch_step(self, minibatch: Batch, rate: float | Tensor) -> Tensors:
        config = self._config
        loss = self._clone(minibatch, config.trained_steps, config.burn_in_steps, rate)
        return {"loss/cloning": loss}

    def _adapt(self, kl: Tensor, target: float) -> None:
        """Before a rollout's first step there is no divergence yet, and that is no sign."""
        low = (kl < target / _KL_BAND) & (kl > _ROUNDING_KL)
        factor = torch.where(kl > target * _KL_BAND, 1 / _LR_STEP, torch.where(low, _LR_STEP, 1.0))
        least, most = (bound / self._config.lr for bound in _LR_RANGE)
        self.adapted.mul_(factor).clamp_(least, most)

    def _minibatches(self, batch: Batch) -> Iterator[Batch]:
        """Whole windows, shuffled. To keep one shape, a few are left out or repeated.

        `batch_size` counts a team's steps, whether its agents are windows or a further dimension.
        """
        count, device = batch.mask.shape[1], batch.mask.device
        size = self._windows * (self._team_size if batch.mask.dim() == 2 else 1)
        order = torch.randperm(count, generator=self._generator, device=device)
        places = torch.arange(max(round(count / size), 1) * size, device=device) % count
        together = size * (_STEPS_AT_A_TIME // (size * batch.mask[:, 0].numel()) + 1)
        for numbers in order[places].split(together):
            yield from map(peers.share, windows.split(windows.select(batch, numbers), size))


def _split(batch: Batch) -> tuple[Batch | None, Batch | None]:
    """The run's own windows, and a data set's."""
    if STORED not in batch.extras:
        return batch, None
    stored = batch.extras[STORED][0]
    own, others = (mask.nonzero()[:, 0] for mask in (~stored, stored))
    return (
        windows.select(batch, own) if len(own) else None,
        windows.select(batch, others) if len(others) else None,
    )
