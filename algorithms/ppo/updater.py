"""One PPO update: a rollout's advantages, and then its epochs."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.actor_critic.config import scheduled
from planfleet.algorithms.actor_critic.updater import ActorCriticUpdater
from planfleet.algorithms.compiling import begin_step
from planfleet.algorithms.ppo.config import PPO
from planfleet.algorithms.ppo.losses import TERMS, assessed, ppo_loss
from planfleet.common.protocols import STORED, Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec

_KL_BAND, _LR_STEP, _LR_RANGE = 2.0, 1.5, (1e-5, 1e-2)
_ROUNDING_KL = 1e-6
_VALUED_STEPS = 1024
"""At a time, which bounds the memory that images take."""


class PPOUpdater(ActorCriticUpdater):
    def __init__(self, config: PPO, spec: TaskSpec, compute: Compute, seed: int) -> None:
        super().__init__(config, spec, compute, seed)
        self._config, self._windows = config, config.data_needs(spec).batch_size
        self._model_adam = self._adam(self.model, eps=1e-5)
        self.adapted = torch.ones((), device=compute.device)
        """With `target_kl`, the learning rate as a share of `lr`."""
        self._keep(adam=self._model_adam, adapted=self.adapted)
        self._slopes = self._differentiated(ppo_loss, self._model_adam)

    def update(self, batch: Batch) -> Tensors:
        """A batch that is all from a data set is only imitated, once."""
        config, (rollout, demonstrations) = self._config, _split(batch)
        rate = self.adapted if config.target_kl else self._lr_share(batch)
        found: dict[str, list[Tensor]] = defaultdict(list)
        if rollout is not None:
            rollout = self._assess(rollout)
        for _ in range(1 if rollout is None else config.epochs):
            if rollout is not None:
                for tag, value in self._epoch(rollout, rate).items():
                    found[tag].append(value)
            if demonstrations is not None and self._cloning_share(batch):
                for part in self._minibatches(demonstrations):
                    loss = self._clone(part, config.trained_steps, config.lead_steps, rate)
                    found["loss/cloning"].append(loss)
        means = {tag: torch.stack(values).mean() for tag, values in found.items()}
        return means | {"learner/lr": config.lr * rate * torch.ones_like(self.adapted)}

    @torch.no_grad()
    def _assess(self, rollout: Batch) -> Batch:
        """Values are those of the critic as it is now, also where a time limit bootstraps."""
        critic, (steps, count) = self.model.critic, rollout.mask.shape
        numbers = torch.arange(count, device=rollout.mask.device)
        parts = (windows.select(rollout, own) for own in numbers.split(_VALUED_STEPS // steps + 1))
        values = [critic(windows.features(critic, part, slice(None)))[0][..., 0] for part in parts]
        used = self.model.actor.used_values(rollout.obs)
        return assessed(
            rollout, torch.cat(values, 1), self._config, None if used is None else used[:-1]
        )

    def _epoch(self, rollout: Batch, rate: float | Tensor) -> Tensors:
        config, found, norms = self._config, [], []
        clip, entropy_weight = (
            torch.full_like(self.adapted, scheduled(*ends, rollout.progress))
            for ends in [
                (config.clip, config.clip_end),
                (config.entropy_weight, config.entropy_weight_end),
            ]
        )
        for part in self._minibatches(rollout):
            begin_step()
            slopes, terms = self._slopes(self.model, part, clip, entropy_weight, config)
            found.append(terms.clone())
            if config.target_kl:
                self._adapt(terms[TERMS.index("learner/kl")], config.target_kl)
            norms.append(self._model_adam.step(slopes, rate))
        means = dict(zip(TERMS, torch.stack(found).mean(0), strict=True))
        return means | {"learner/grad_norm": torch.stack(norms).mean()}

    def _adapt(self, kl: Tensor, target: float) -> None:
        """Before a rollout's first step there is no divergence yet, and that is no sign."""
        low = (kl < target / _KL_BAND) & (kl > _ROUNDING_KL)
        factor = torch.where(kl > target * _KL_BAND, 1 / _LR_STEP, torch.where(low, _LR_STEP, 1.0))
        least, most = (bound / self._config.lr for bound in _LR_RANGE)
        self.adapted.mul_(factor).clamp_(least, most)

    def _minibatches(self, batch: Batch) -> Iterator[Batch]:
        """Whole windows, shuffled. To keep one shape, a few are left out or repeated."""
        count, size, device = batch.mask.shape[1], self._windows, batch.mask.device
        order = torch.randperm(count, generator=self._generator, device=device)
        places = torch.arange(max(round(count / size), 1) * size, device=device) % count
        return (windows.select(batch, numbers) for numbers in order[places].split(size))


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
