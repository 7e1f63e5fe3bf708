"""Every role in turn in this process. Nothing depends on the clock, so a run repeats exactly."""

import contextlib
import os
import socket
import traceback
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from planfleet.actors.actor import Actor
from planfleet.actors.evaluator import AnyEvaluator
from planfleet.common.arrays import Arrays
from planfleet.common.errors import FAULTS, InputError, ProcessLost, RunError
from planfleet.common.messages import EvaluationRequest, ReplaySnapshot, StepQuota, Weights
from planfleet.common.packets import pack
from planfleet.common.process import choose_compute
from planfleet.common.reports import Evaluation, ReplayReport
from planfleet.deploy.runtimes.fleet import Event, LearnerState, RoleStatus
from planfleet.deploy.runtimes.roles import EVALUATOR, LEARNER, REPLAY, RoleFailure, actor_name
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.learner.learner import Learner
from planfleet.replay.milestones import Milestone

_UPDATES_PER_TURN = 4


class InlineFleet:
    """A `Fleet` whose roles take turns in this process."""

    def __init__(self, run_plan: RunPlan, checkpoint: Checkpoint | None) -> None:
        self._run_plan = run_plan
        self._actors: dict[int, Actor] = {}
        self._evaluator: AnyEvaluator | None = None
        self._evaluation: Iterator[Evaluation | None] | None = None
        self._turn = -1
        self._quota = StepQuota(steps=0, random=True)
        self._learned_last = self._halted = self.ready = False
        self._learner_failure: RoleFailure | None = None
        self._events: list[Event] = []
        with _attributed_to(REPLAY):
            self._replay = run_plan.replay()()
            if checkpoint is not None:
                self._replay.restore(checkpoint.manifest.cut, checkpoint.manifest.updates)
                for position, rows in checkpoint.segments():
                    self._replay.load(position, rows)
            for packet in run_plan.data_set_packets(checkpoint):
                self._replay.add_data_set(packet)
        with _attributed_to(LEARNER):
            self._learner = run_plan.learner()(choose_compute(run_plan.placement.learner.setup))
            if checkpoint is not None and (state := checkpoint.learner_state()):
                self._learner.restore(checkpoint.manifest.updates, state)
            self._weights = self._learner.weights()
        self._replay.pacer.published = self._learner.updates

    @property
    def actors(self) -> Collection[int]:
        return self._actors

    def statuses(self) -> list[RoleStatus]:
        roles = [LEARNER, REPLAY, *map(actor_name, sorted(self._actors))]
        roles += [EVALUATOR] * (self._evaluator is not None)
        return [RoleStatus(role, "working", socket.gethostname(), os.getpid()) for role in roles]

    def advance(self) -> list[Event]:
        if self._events:
            pass
        elif not self.ready:
            self.ready = True
        elif self._evaluation is not None:
            self._evaluate(self._evaluation)
        elif self._halted:
            pass
        elif self._learner.has_batch or (not self._quota.steps and self._learner_is_next()):
            self._learn()
        elif self._quota.steps or self._replay.pacer.may_act():
            self._act()
        else:
            self._events.append(self._replay.report())
        return self._take_events()

    def start_actor(self, number: int, incarnation: int) -> None:
        make = self._run_plan.actor(number, incarnation)
        try:
            with _attributed_to(actor_name(number)):
                actor = make(choose_compute(self._run_plan.placement.actor.setup))
                actor.build_policy()
            self._actors[number] = actor
        except RoleFailure as failure:
            self._events.append(failure)

    def stop_actor(self, number: int) -> None:
        self._remove(self._actors[number])

    def start_evaluator(self) -> None:
        if self._evaluator is not None:
            return
        make, request = self._run_plan.evaluator(), self._run_plan.placement.evaluator
        try:
            with _attributed_to(EVALUATOR):
                self._evaluator = make(choose_compute(request.setup))
        except RoleFailure as failure:
            self._events.append(failure)

    def follow(self, run_plan: RunPlan) -> None:
        self._run_plan, self._replay.pacer.schedule = run_plan, run_plan.schedule

    def weights(self) -> Weights:
        if self._learner.updates > self._weights.version:
            with self._using_learner():
                self._weights = self._learner.weights()
        return self._weights

    def milestone(self, after: int, skips: bool) -> Milestone[Weights] | None:
        """Training stands still during an evaluation, so none ever waits."""
        config = self._run_plan.config
        clock = self._learner.updates if config.data.offline else self._replay.pacer.steps
        steps = clock - clock % config.eval.every
        return Milestone(steps, self.weights()) if steps > after else None

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for actor in self._actors.values():
            actor.set_attributes(values)

    def evaluate(self, request: EvaluationRequest) -> None:
        self.start_evaluator()
        if self._evaluator is not None:
            self._evaluation = self._evaluator.stepwise(*request)

    def learner_state(self) -> LearnerState:
        with self._using_learner():
            state = self._learner.state()
        return LearnerState(self._learner.updates, lambda: state)

    learner_state_if_ready = learner_state

    def snapshot(self, saved_until: int) -> tuple[list[ReplayReport], ReplaySnapshot, list[range]]:
        earlier = [event for event in self._events if isinstance(event, ReplayReport)]
        self._events = [event for event in self._events if not isinstance(event, ReplayReport)]
        return [*earlier, self._replay.report()], *self._replay.snapshot(saved_until)

    def export(self, segment: range) -> Arrays:
        return self._replay.export(segment)

    def halt(self) -> list[Event]:
        self._halted = True
        for actor in self._actors.values():
            self._hand_over(actor)
        return self._take_events()

    def close(self) -> None:
        for role in [*self._actors.values(), self._evaluator, self._learner]:
            if role is not None:
                _close(role)

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _evaluate(self, evaluation: Iterator[Evaluation | None]) -> None:
        result: Event | None
        try:
            with _attributed_to(EVALUATOR):
                result = next(evaluation)
        except RoleFailure as failure:
            assert self._evaluator is not None
            _close(self._evaluator)
            self._evaluator, result = None, failure
        if result is not None:
            self._evaluation = None
            self._events.append(result)

    def _learner_is_next(self) -> bool:
        """With pacing it makes all pending updates, and without it one bundle for each quota."""
        if self._replay.pacer.schedule.updates_per_step is None and self._learned_last:
            return False
        return self._replay.may_sample()

    def _learn(self) -> None:
        learner, self._learned_last = self._learner, True
        with self._using_learner(), contextlib.ExitStack() as waits:
            for actor in self._actors.values():
                waits.enter_context(actor.waiting.running())
            if not learner.has_batch:
                learner.receive(self._replay.sample())
            for _ in range(_UPDATES_PER_TURN):
                if learner.has_batch:
                    learner.update()
            self._events.append(learner.report())
        self._replay.pacer.published = learner.updates

    def _act(self) -> None:
        self._learned_last = False
        if not self._quota.steps:
            self._turn = min((n for n in self._actors if n > self._turn), default=min(self._actors))
            self._quota = self._replay.pacer.quota(self._turn)
        actor, (steps, random, _) = self._actors[self._turn], self._quota
        weights = None if random else self.weights()
        try:
            with _attributed_to(actor_name(actor.number)), self._learner.waiting.running():
                if weights is not None and actor.version != weights.version:
                    actor.controller.load(weights)
                actor.step(random)
                if steps == 1:
                    actor.catch_up()
        except RoleFailure as failure:
            failure.delivered = self._remove(actor)
            self._events.append(failure)
            return
        self._quota = StepQuota(steps - 1, random)
        if not self._quota.steps:
            self._hand_over(actor)

    def _hand_over(self, actor: Actor) -> None:
        self._replay.push(actor.number, pack(actor.flush()))
        self._events += [actor.report(), self._replay.report()]

    def _remove(self, actor: Actor) -> bool:
        self._hand_over(actor)
        _close(self._actors.pop(actor.number))
        if actor.number == self._turn:
            self._quota = StepQuota(steps=0, random=True)
        return self._replay.retire(actor.number, actor.incarnation)

    @contextlib.contextmanager
    def _using_learner(self) -> Iterator[None]:
        """One that has failed may be halfway through an update, and is not asked again."""
        if self._learner_failure is not None:
            raise self._learner_failure
        try:
            with _attributed_to(LEARNER):
                yield
        except RoleFailure as failure:
            self._learner_failure = failure
            raise


def _close(role: Actor | AnyEvaluator | Learner) -> None:
    with contextlib.suppress(Exception):  # The run's own outcome matters more.
        role.close()


@contextlib.contextmanager
def _attributed_to(role: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RunError as error:
        raise RoleFailure(role, str(error), not isinstance(error, ProcessLost)) from error
    except FAULTS as error:
        raise RoleFailure(role, traceback.format_exc().rstrip(), raised=True) from error
