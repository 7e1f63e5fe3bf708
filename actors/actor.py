"""An actor: steps a batch of environments with the current policy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from planfleet.actors.chunker import Chunker, Step
from planfleet.actors.config import DEFAULT_MAX_STEPS
from planfleet.actors.envs.batches.native import NativeBatch
from planfleet.actors.envs.batches.opening import open_batch
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.history import History
from planfleet.common import totals
from planfleet.common.messages import Chunk, Stream, Weights
from planfleet.common.protocols import Algorithm, Compute
from planfleet.common.reports import ActorReport, Stopwatch
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec

if TYPE_CHECKING:
    from planfleet.actors.controller import Controller
    from planfleet.actors.on_device import Recorder

_STEPS_PER_MEASURE = 7
"""The change of actions is a sample, since measuring each step would slow a small policy down."""


class Actor:
    """Steps a batch of environments with the current policy, and cuts the steps into chunks.

    It takes random steps without torch, which it loads when `controller` is first used.
    """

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
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """`attributes` are set on the environments before their first episodes."""
        self.number, self.incarnation = number, incarnation
        envs = len(env_indices)
        streams = [Stream(number, incarnation, env) for env in range(envs)]
        self._chunker = Chunker(streams)
        self._envs = open_batch(task, spec, env_indices)
        if attributes:
            self._envs.set_attributes(attributes)
        self._pending: dict[str, Any] = {}
        self._envs.reset([derive_seed(seed, Use.ENV, *stream) for stream in streams])
        self._algorithm, self._spec, self._compute = algorithm, spec, compute
        self._history = History(spec, envs)
        self._controller: Controller | None = None
        self._recorder: Recorder | None = None
        self._policy_seed = derive_seed(seed, Use.POLICY, number, incarnation)
        self._rng = np.random.default_rng(derive_seed(seed, Use.WARMUP, number, incarnation))
        extras = algorithm.data_needs(spec).extras
        self._no_extras = {name: array.zeros(envs) for name, array in extras.items()}
        self._dropped_steps, self._endings = 0, list[bool]()
        self._lengths, self._cause = np.zeros(envs, int), ""
        self._steps, self._acting = 0, totals.Totals()
        self._action: np.ndarray | None = None
        self.waiting = Stopwatch()

    @property
    def controller(self) -> Controller:
        return self._controller or self.build_policy()

    @property
    def has_policy(self) -> bool:
        return self._controller is not None

    @property
    def version(self) -> int | None:
        """The version of the weights that it acts with."""
        return self._controller.version if self._controller else None

    def build_policy(self) -> Controller:
        from planfleet.actors.controller import Controller
        from planfleet.actors.on_device import Recorder, can_record

        controller = Controller(self._algorithm, self._spec, self._envs.size, self._compute)
        controller.seed(self._policy_seed)
        controller.history, self._controller = self._history, controller
        envs, device = self._envs, self._compute.device
        if isinstance(envs, NativeBatch) and can_record(envs, self._spec, device):
            self._recorder = Recorder(envs, controller, self._spec, device)
        return controller

    def warm_up(self, weights: Weights) -> Iterator[None]:
        return self.controller.warm_up(weights, self._envs.obs)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """It passes them on with its next step, so that a fault in that is seen as any other."""
        self._pending |= values

    def step(self, random: bool) -> None:
        """One step of every environment."""
        if self._pending:
            self._envs.set_attributes(self._pending)
            self._pending = {}
        if self._recorder and not random:
            if not self._recorder.step():
                self.catch_up()
            return
        self.catch_up()
        obs, is_first = self._envs.obs, self._envs.is_first
        if random:
            action, extras = self._history.act_randomly(obs, is_first, self._rng), self._no_extras
        else:
            action, extras = self.controller.act(obs, is_first, explore=True)
        outcome = self._envs.step(action)
        self._keep(Step(obs, is_first, action, extras, outcome, self.version or 0), random)

    def catch_up(self) -> None:
        """Takes in the steps that are still on a simulator's device. Their faults show now."""
        for step in self._recorder.play_back() if self._recorder else ():
            self._keep(step, random=False)

    def flush(self) -> list[Chunk]:
        self.catch_up()
        return self._chunker.flush()

    def report(self) -> ActorReport:
        dropped, self._dropped_steps = self._dropped_steps, 0
        endings, self._endings = self._endings, []
        waited, cause = self.waiting.take(), self._cause if dropped else ""
        acting, self._acting = self._acting, {}
        logged = self._envs.take_log(np.ones(self._envs.size, bool))
        return ActorReport(
            self.number, self.version, dropped, waited, endings, cause, logged, acting
        )

    def _keep(self, step: Step, random: bool) -> None:
        action, outcome = step.action, step.outcome
        self._steps += 1
        if not random and self._action is not None and self._steps % _STEPS_PER_MEASURE == 0:
            goes_on = ~step.is_first & ~outcome.idle
            changes = self._spec.action.changes(self._action, action)[goes_on]
            totals.add(self._acting, "action_change", float(changes.sum()), changes.size)
        self._action = action
        self._lengths += 1
        if (ended := outcome.terminated | outcome.truncated).any():
            self._note_endings(ended, outcome.dropped)
            self._cause = outcome.cause or self._cause
        self._chunker.add(step)

    def _note_endings(self, ended: np.ndarray, dropped: np.ndarray) -> None:
        """Without a time limit, a fault may be the only end that an episode can have."""
        is_long = (self._lengths > DEFAULT_MAX_STEPS) & (self._spec.episode_steps is None)
        self._dropped_steps += int(dropped.sum())
        self._endings += (~dropped | is_long)[ended].tolist()
        self._lengths[ended] = 0

    def close(self) -> None:
        self._envs.close()
