"""The evaluator: whole episodes without exploration, on environments and seeds of its own."""

from collections.abc import Iterator

import numpy as np

from planfleet.actors.config import EvalConfig
from planfleet.actors.controller import Controller
from planfleet.actors.envs.batch import EnvBatch
from planfleet.actors.envs.tasks import Task
from planfleet.common.messages import Weights
from planfleet.common.protocols import Algorithm, Compute
from planfleet.common.reports import Evaluation, log
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec

DEFAULT_MAX_STEPS = 1000


class Evaluator:
    """Its environments are numbers 1 to `config.used_envs` of the run."""

    def __init__(
        self, algorithm: Algorithm, spec: TaskSpec, task: Task, config: EvalConfig, compute: Compute
    ) -> None:
        self._episodes = config.episodes
        self._cap = config.max_steps or spec.episode_steps or DEFAULT_MAX_STEPS
        indices = range(1, 1 + config.used_envs)
        self._envs = EnvBatch(task.with_kwargs(config.kwargs), spec, indices)
        self._controller = Controller(algorithm, spec, len(indices), compute)

    def evaluate(self, weights: Weights, seed: int) -> Evaluation:
        *_, evaluation = self.stepwise(weights, seed)
        assert evaluation is not None
        return evaluation

    def stepwise(self, weights: Weights, seed: int) -> Iterator[Evaluation | None]:
        """Yields None after each step, so that the caller may pause, and at last the result.

        Episodes are played in rounds, one in each environment. Taking the first to end instead
        would favour the short ones.
        """
        envs, result = self._envs, Evaluation([], [])
        self._controller.load(weights)
        self._controller.seed(derive_seed(seed, Use.POLICY))
        for first in range(0, self._episodes, envs.size):
            episodes = np.arange(first, first + envs.size)
            envs.reset([derive_seed(seed, Use.EVALUATION, number) for number in episodes.tolist()])
            wanted = episodes < self._episodes
            playing, returns, lengths = wanted.copy(), np.zeros(envs.size), np.zeros(envs.size, int)
            for _ in range(self._cap):
                action, _ = self._controller.act(envs.obs, envs.is_first, explore=False)
                outcome = envs.step(action)
                returns += outcome.reward * playing
                lengths += playing & ~outcome.dropped
                playing &= ~envs.is_first
                if not playing.any():
                    break
                yield None
            else:
                log.warning("Evaluation cuts episodes off at %d steps (eval.max_steps).", self._cap)
            result.returns += returns[wanted].tolist()
            result.lengths += lengths[wanted].tolist()
        yield result

    def close(self) -> None:
        self._envs.close()
