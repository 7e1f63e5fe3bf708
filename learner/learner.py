"""The learner: turns bundles of batches into updates, and updates into weights."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import torch

from planfleet.common import memory, peers
from planfleet.common.arrays import Arrays
from planfleet.common.errors import RunError
from planfleet.common.messages import Bundle, Weights
from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import Algorithm, Batch, Compute, Labeller, Tensors, Transform
from planfleet.common.reports import LearnerReport, Stopwatch, log
from planfleet.common.seeds import Use, derive_seed, seed_generators
from planfleet.common.specs import TaskSpec
from planfleet.common.tensors import (
    split_off,
    to_arrays,
    to_arrays_at_once,
    to_tensors,
    under,
)
from planfleet.learner.batches import batches
from planfleet.learner.scales import ScaleGuard
from planfleet.learner.variation import Variation

_MAX_SKIPPED = 100
"""This many updates in a row whose loss is not finite are a broken model, not a bad batch."""
_ALL_OBSERVED, _OBSERVED_EVERY = 32, 16
"""After the first batches from replay, one in so many is enough for the running statistics."""
OF_STREAMS = "reward_streams/"
"""In a state, before the names of what the reward streams have saved."""


class Relabel(Protocol):
    """Turns a bundle into the one that is learned from: with other goals, or agent by agent."""

    def __call__(self, bundle: Bundle) -> Bundle: ...

    def close(self) -> None: ...


class Learner:
    """Moves batches to its device, and updates an algorithm's networks with them."""

    def __init__(
        self,
        algorithm: Algorithm,
        spec: TaskSpec,
        seed: int,
        compute: Compute,
        start: Arrays | None = None,
        transform: Callable[[Compute], Transform] | None = None,
        is_own_task: bool = False,
        relabel: Callable[[], Relabel] | None = None,
        labeller: Callable[[Compute], Labeller] | None = None,
    ) -> None:
        """`start` is a trained policy's weights."""
        self._spec, self._device, self._seed = spec, compute.device, seed
        memory.check(algorithm.learning_memory(spec), "An update", compute.device)
        self._scales, self._variation = ScaleGuard(spec), Variation(spec, is_own_task)
        self._transform = transform(compute) if transform else None
        self._relabel = relabel() if relabel else None
        self._seed_global_generators(0)
        self.updater = algorithm.make_updater(spec, compute, seed)
        self._labeller = labeller(compute) if labeller else None
        self._normalizer = Normalizer(spec, compute.device)
        if start is not None:
            self.updater.load_weights(self._normalizer.load(to_tensors(start, "cpu")))
        needs = algorithm.data_needs(spec)
        # Windows' first steps are a fair sample, unless windows have a lead or tile a rollout.
        self._observed_steps = needs.window_steps if needs.burn_in_steps or needs.rollouts else 1
        self._observed_every = 1 if needs.rollouts else _OBSERVED_EVERY
        self._batches: deque[Batch] = deque()
        self._metrics: list[Tensors] = []
        self._skipped_in_a_row = 0
        self._is_rollout = needs.rollouts is not None
        self.group: Any = None
        """With several learners, theirs. Each is given the same bundles."""
        self.updates = 0
        self.waiting = Stopwatch()

    @property
    def has_batch(self) -> bool:
        return bool(self._batches)

    def receive(self, bundle: Bundle) -> None:
        bundle = self._relabel(bundle) if self._relabel else bundle
        self._variation.look_at(bundle)
        self._batches += batches(bundle, *self._scales.prepare(bundle), self._spec, self._device)

    def update(self) -> None:
        batch = self._batches.popleft()
        if self._transform is not None:
            batch = self._transform(batch, derive_seed(self._seed, Use.TRANSFORM, self.updates))
        observed, of_streams = None, Tensors()
        if self.updates < _ALL_OBSERVED or self.updates % self._observed_every == 0:
            self._normalizer.observe(batch.obs, observed := batch.mask[: self._observed_steps])
        if self._labeller is not None:  # Each of several learners does the same, on all windows.
            batch, of_streams = self._labeller(batch, observed)
        with peers.together(self.group):
            batch = batch if self._is_rollout else peers.share(batch)  # Its minibatches are shared.
            metrics = self.updater.update(batch._replace(obs=self._normalizer(batch.obs)))
            self._metrics.append(peers.averaged(metrics) | of_streams)
        self.updates += 1

    def weights(self) -> Weights:
        arrays = to_arrays_at_once(self.updater.weights() | self._normalizer.state())
        return Weights(self.updates, self._finite(arrays))

    def state(self) -> Arrays:
        state = self.updater.state() | self._normalizer.state()
        if self._labeller is not None:
            state |= {OF_STREAMS + name: own for name, own in self._labeller.state().items()}
        return self._finite(to_arrays(state))

    def restore(self, updates: int, state: Arrays) -> None:
        of_streams, others = split_off(OF_STREAMS, to_tensors(state, "cpu"))
        self.updater.load_state(self._normalizer.load(others))
        if self._labeller is not None:
            self._labeller.load_state(under(OF_STREAMS, of_streams))
        self.updates = updates
        self._seed_global_generators(updates)

    def report(self) -> LearnerReport:
        """Metrics leave the device here and nowhere else, so that a GPU is not kept waiting."""
        metrics, self._metrics = self._metrics, []
        scalars = [value for update in metrics for value in update.values()]
        numbers = iter(torch.stack(scalars).tolist() if scalars else ())
        by_tag, skipped = defaultdict(list), 0
        for update in metrics:
            values = {tag: next(numbers) for tag in update}
            spoiled = {tag for tag, value in values.items() if not math.isfinite(value)}
            if any(tag.startswith("loss/") or tag.endswith("grad_norm") for tag in spoiled):
                skipped += 1
                self._count_skipped()
                continue
            self._skipped_in_a_row = 0
            for tag, value in values.items():
                if tag not in spoiled:
                    by_tag[tag].append(value)
        means = {tag: fmean(values) for tag, values in by_tag.items()}
        if (findings := self._variation.findings()) is not None or self._scales.findings:
            findings = self._scales.findings | (findings or {})
        return LearnerReport(self.updates, means, self.waiting.take(), skipped, findings)

    def close(self) -> None:
        if self._relabel is not None:
            self._relabel.close()

    def _seed_global_generators(self, updates: int) -> None:
        """A plug-in's modules draw their weights there, and perhaps their noise."""
        seed_generators(derive_seed(self._seed, Use.LEARNER, updates))

    def _count_skipped(self) -> None:
        log.warning("An update was skipped, since its loss was not finite.")
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= _MAX_SKIPPED:
            raise _diverged(f"{_MAX_SKIPPED} losses in a row were not finite")

    def _finite(self, arrays: Arrays) -> Arrays:
        """Keeps a diverged model from the actors and from the run folder."""
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise _diverged(f"{name} is not finite after {self.updates} updates")
        return arrays


def _diverged(sign: str) -> RunError:
    return RunError(
        f"Training diverged: {sign}. "
        "Try a lower learning rate, or scale the task's observations and rewards."
    )
