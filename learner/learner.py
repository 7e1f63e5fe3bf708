"""The learner: turns bundles of batches into updates, and updates into weights."""

from collections import deque

import numpy as np
import torch

from planfleet.common.errors import RunError
from planfleet.common.messages import Bundle, Weights
from planfleet.common.protocols import Algorithm, Batch, Compute, Tensors
from planfleet.common.reports import LearnerReport, Stopwatch
from planfleet.common.specs import Arrays, TaskSpec
from planfleet.common.tensors import to_arrays, to_tensor, to_tensors


class Learner:
    def __init__(self, algorithm: Algorithm, spec: TaskSpec, seed: int, compute: Compute) -> None:
        self._spec, self._device = spec, compute.device
        self._updater = algorithm.make_updater(spec, compute, seed)
        self._batches: deque[Batch] = deque()
        self._metrics: list[Tensors] = []
        self.updates = 0
        self.waiting = Stopwatch()

    @property
    def has_batch(self) -> bool:
        return bool(self._batches)

    def receive(self, bundle: Bundle) -> None:
        """Moves a whole bundle to the device at once; its batches are views of it."""
        device = self._device
        obs, extras = to_tensors(bundle.obs, device), to_tensors(bundle.extras, device)
        action = to_tensor(self._spec.action.from_env(bundle.action), device)
        steps = [to_tensor(a, device) for a in (bundle.reward, bundle.terminated, bundle.mask)]
        for index in range(len(bundle)):
            reward, terminated, mask = (column[index] for column in steps)
            self._batches.append(
                Batch(
                    obs={name: column[index] for name, column in obs.items()},
                    action=action[index],
                    reward=reward,
                    terminated=terminated,
                    mask=mask,
                    extras={name: column[index] for name, column in extras.items()},
                    task_terminates=bundle.task_terminates,
                )
            )

    def update(self) -> None:
        self._metrics.append(self._updater.update(self._batches.popleft()))
        self.updates += 1

    def weights(self) -> Weights:
        return Weights(self.updates, self._finite(self._updater.weights()))

    def state(self) -> Arrays:
        return self._finite(self._updater.state())

    def report(self) -> LearnerReport:
        """Metrics leave the device here and nowhere else, so that a GPU is not kept waiting."""
        metrics, self._metrics = self._metrics, []
        means = {
            tag: torch.stack([update[tag] for update in metrics if tag in update]).mean().item()
            for tag in dict.fromkeys(tag for update in metrics for tag in update)
        }
        return LearnerReport(self.updates, means, self.waiting.seconds)

    def _finite(self, tensors: Tensors) -> Arrays:
        """Keeps a diverged model from the actors and from the run folder."""
        arrays = to_arrays(tensors)
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise RunError(
                    f"Training diverged: {name} is not finite after {self.updates} updates. "
                    "Try a lower learning rate, or scale the task's observations and rewards."
                )
        return arrays
