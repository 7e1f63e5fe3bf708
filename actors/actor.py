"""An actor: steps a batch of environments with the current policy."""

import numpy as np

from planfleet.actors.chunker import Chunker, Step
from planfleet.actors.controller import Controller
from planfleet.actors.envs.opening import open_batch
from planfleet.actors.envs.tasks import Task
from planfleet.common.messages import Chunk, Stream
from planfleet.common.protocols import Algorithm, Compute
from planfleet.common.reports import ActorReport, Stopwatch
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec


class Actor:
    def __init__(
        self,
        algorithm: Algorithm,
        spec: TaskSpec,
        task: Task,
        env_indices: range,
        seed: int,
        number: int,
        incarnation: int,
        compute: Compute,
    ) -> None:
        self.number, self.incarnation = number, incarnation
        envs = len(env_indices)
        streams = [Stream(number, incarnation, env) for env in range(envs)]
        self._chunker = Chunker(streams)
        self._envs = open_batch(task, spec, env_indices)
        self._envs.reset([derive_seed(seed, Use.ENV, *stream) for stream in streams])
        self.controller = Controller(algorithm, spec, envs, compute)
        self.controller.seed(derive_seed(seed, Use.POLICY, number, incarnation))
        self._rng = np.random.default_rng(derive_seed(seed, Use.WARMUP, number, incarnation))
        extras = algorithm.data_needs(spec).extras
        self._no_extras = {name: array.zeros(envs) for name, array in extras.items()}
        self._dropped_steps = 0
        self.waiting = Stopwatch()

    def step(self, random: bool) -> None:
        """One step of every environment."""
        obs, is_first = self._envs.obs, self._envs.is_first
        if random:
            action, extras = self.controller.act_randomly(obs, is_first, self._rng), self._no_extras
        else:
            action, extras = self.controller.act(obs, is_first, explore=True)
        outcome = self._envs.step(action)
        self._dropped_steps += int(outcome.dropped.sum())
        version = self.controller.version or 0
        self._chunker.add(Step(obs, is_first, action, extras, outcome, version))

    def flush(self) -> list[Chunk]:
        return self._chunker.flush()

    def report(self) -> ActorReport:
        dropped, self._dropped_steps = self._dropped_steps, 0
        return ActorReport(self.number, self.controller.version, dropped, self.waiting.take())

    def close(self) -> None:
        self._envs.close()
