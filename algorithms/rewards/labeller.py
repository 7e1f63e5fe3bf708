"""Gives a batch the reward of each stream, and then trains the streams on it."""

import math
from collections.abc import Mapping
from operator import itemgetter

import torch
from torch import Tensor, nn

from planfleet.algorithms.acceleration.capture import captured_policy, captured_update
from planfleet.algorithms.acceleration.trees import mapped
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.algorithms.rewards.config import RewardStream
from planfleet.algorithms.rewards.model import RewardModel, Steps
from planfleet.algorithms.saving import Saved
from planfleet.common.errors import InputError
from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import STORED, Batch, Compute, Rollouts, Tensors
from planfleet.common.specs import EXTRINSIC, TaskSpec

_STEPS_AT_A_TIME = 1024
"""Of a rollout. It bounds the memory that images take."""


class StreamLabeller(Saved):
    """The `Labeller` of a run with reward streams."""

    def __init__(
        self,
        streams: Mapping[str, RewardStream],
        spec: TaskSpec,
        rollouts: Rollouts | None,
        seed: int,
        compute: Compute,
    ) -> None:
        """`streams` are those of `spec.streams`, but for the extrinsic one."""
        super().__init__(compute, seed)
        self._extrinsic = spec.extrinsic_strength
        self._streams = [
            _Stream(name, config, spec, rollouts, self._generator, compute)
            for name, config in streams.items()
        ]
        self._saved = [(f"{own.name}/model", own.model) for own in self._streams]
        self._saved += [(f"{own.name}/adam", own.adam) for own in self._streams]
        normalizes = any(config.normalizes for config in streams.values())
        raw = {n: part.model_copy(update={"mean": (), "std": ()}) for n, part in spec.obs.items()}
        running = spec.model_copy(update={"obs": raw, "running_statistics": normalizes})
        self._normalizer = Normalizer(running, compute.device)
        self._saved += self._normalizer.state().items()

    def __call__(self, batch: Batch, observed: Tensor | None) -> tuple[Batch, Tensors]:
        if observed is not None:
            self._normalizer.observe(batch.obs, observed)
        real = batch.mask.flatten()
        stored = batch.extras.get(STORED, torch.zeros_like(batch.mask)).flatten()
        views: dict[bool, Steps] = {}
        rewards = {EXTRINSIC: self._extrinsic * batch.reward} if self._extrinsic else {}
        metrics = Tensors()
        for stream in self._streams:
            if (normalizes := stream.config.normalizes) not in views:
                obs = self._normalizer(batch.obs) if normalizes else batch.obs
                views[normalizes] = _steps(batch._replace(obs=obs))
            reward = stream.reward(views[normalizes]).view_as(batch.mask)
            rewards[stream.name] = torch.where(batch.mask, reward, 0.0)
            terms = stream.learn(views[normalizes], real, stored)
            metrics |= {f"rewards/{stream.name}/{name}": term for name, term in terms.items()}
        own = torch.where((real & ~stored).any(), real & ~stored, real)
        weights = own / own.sum()
        for name, reward in rewards.items():
            metrics[f"rewards/{name}/reward"] = reward.flatten() @ weights
        first, *others = rewards.values()
        return batch._replace(reward=sum(others, first), streams=rewards), metrics


def _steps(batch: Batch) -> Steps:
    before, after = (
        {n: own[rows] for n, own in batch.obs.items()} for rows in (slice(-1), slice(1, None))
    )
    steps = Steps(before, batch.action, after, batch.terminated)
    return mapped(Tensor, lambda own: own.flatten(0, 1), steps)


class _Stream:
    """One stream's model, with its optimiser and its captured steps."""

    def __init__(
        self,
        name: str,
        config: RewardStream,
        spec: TaskSpec,
        rollouts: Rollouts | None,
        generator: torch.Generator,
        compute: Compute,
    ) -> None:
        self.name, self.config, self._generator = name, config, generator
        with torch.device(compute.device):
            self.model = config.make_model(spec)
        if not isinstance(self.model, RewardModel):
            raise InputError("its make_model must return a planfleet.methods.RewardModel")
        self._parameters: dict[str, nn.Parameter] = {
            key: own for key, own in self.model.named_parameters() if own.requires_grad
        }
        self.adam = ClippedAdam([(self._parameters, config.lr)], 1e-8, math.inf)
        self._learn = captured_update(self._gradient_step, compute)
        if rollouts:  # They differ in size, and each is labelled only once.
            self._gradient_steps = max(config.epochs * rollouts.steps // config.batch_size, 1)
            self.reward = self._reward_in_parts
        else:
            self._gradient_steps, self.reward = 1, captured_policy(self._reward, compute)
        if type(self.model).loss is RewardModel.loss:
            self._gradient_steps = 0

    def learn(self, steps: Steps, real: Tensor, stored: Tensor) -> Tensors:
        """`real` and `stored` say which of the steps are no padding, and which a data set's."""
        if self.config.needs_demonstrations:
            own, shown = real & ~stored, real & stored
            rate = own.any().float()  # A run's first batches may hold nothing else.
        else:
            own, shown, rate = real, None, torch.ones((), device=real.device)
        found = [
            self._learn(
                self._draw(steps, own), None if shown is None else self._draw(steps, shown), rate
            )
            for _ in range(self._gradient_steps)
        ]
        if len(found) < 2:
            return found[0] if found else {}
        return {name: torch.stack([terms[name] for terms in found]).mean() for name in found[0]}

    def _draw(self, steps: Steps, among: Tensor) -> Steps:
        """With replacement, so that the shape is fixed and nothing is read on the host."""
        counts = among.cumsum(0)
        shares = torch.rand(self.config.batch_size, generator=self._generator, device=among.device)
        rows = torch.searchsorted(counts, (shares * counts[-1]).long(), right=True)
        rows = rows.clamp_(max=len(among) - 1)
        return mapped(Tensor, lambda own: own[rows], steps)

    def _gradient_step(self, steps: Steps, demonstrations: Steps | None, rate: Tensor) -> Tensors:
        loss = self.model.loss(steps, demonstrations, self._generator)
        if loss is None or not self._parameters:
            return {"loss": torch.zeros_like(rate) if loss is None else loss}
        return {"loss": loss.detach(), "grad_norm": self.adam.minimize(loss, rate)}

    @torch.no_grad()
    def _reward(self, steps: Steps) -> Tensor:
        reward, count = self.model.reward(steps), len(steps.action)
        if not isinstance(reward, Tensor) or reward.shape != (count,):
            found = f"shape {tuple(reward.shape)}" if isinstance(reward, Tensor) else "no tensor"
            raise InputError(
                f"its reward must have shape [steps], here ({count},), and has {found}"
            )
        return self.config.strength * reward.float()

    def _reward_in_parts(self, steps: Steps) -> Tensor:
        starts = range(0, len(steps.action), _STEPS_AT_A_TIME)
        cuts = (itemgetter(slice(start, start + _STEPS_AT_A_TIME)) for start in starts)
        return torch.cat([self._reward(mapped(Tensor, cut, steps)) for cut in cuts])
