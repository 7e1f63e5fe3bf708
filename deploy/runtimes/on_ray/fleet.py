"""Every role as a Ray actor, kept working by a stream of short calls."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from planfleet.actors.remote import RemoteActor, RemoteEvaluator
from planfleet.common.arrays import Arrays
from planfleet.common.errors import RunError
from planfleet.common.machine import cpu_count
from planfleet.common.messages import EvaluationRequest, ReplaySnapshot, Weights
from planfleet.common.reports import Forecast, ReplayReport, log, pass_on
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement import node_selection
from planfleet.deploy.placement.hardware import Node
from planfleet.deploy.runtimes.fleet import Event, LearnerState, RoleStatus
from planfleet.deploy.runtimes.on_ray.shipping import Shipment
from planfleet.deploy.runtimes.on_ray.worker import (
    LONG_SECONDS,
    POLL_SECONDS,
    WORK_SECONDS,
    Bundle,
    LostContact,
    Worker,
)
from planfleet.deploy.runtimes.roles import (
    EVALUATOR,
    LEARNER,
    REPLAY,
    RoleFailure,
    actor_name,
    follower_name,
    titled,
)
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.learner.remote import RemoteFollower, RemoteLearner
from planfleet.replay.milestones import Milestone
from planfleet.replay.remote import RemoteReplay

_LEARNING_SECONDS = 1.0
"""The learner stands still for some milliseconds between two calls, so its calls are longer."""
_REPLAY_SECONDS = 120.0
_SIGN_OF_LIFE_SECONDS = 5.0
_LEAVING_SECONDS = 10.0
"""How long an environment may take to finish its step and close, at the end of a run."""
_CLOSING_SECONDS = 3.0


class RayFleet:
    """A `Fleet` whose roles are Ray actors."""

    def __init__(
        self,
        run_plan: RunPlan,
        checkpoint: Checkpoint | None,
        nodes: Callable[[], tuple[Node, ...]],
        shipment: Shipment,
        stop: StopRequest,
        bundles: Mapping[str, Bundle] | None = None,
    ) -> None:
        """In a sweep, the roles go to their `bundles`, and there are no `nodes` to choose from."""
        self._bundles = bundles or {}
        self._run_plan, self._checkpoint = run_plan, checkpoint
        self._nodes, self._parcel, self._stop = nodes, shipment.parcel, stop
        self.ready = self._halted = self._making_way = False
        self._actors: dict[int, Worker] = {}
        self._incarnations: dict[Worker, tuple[int, int]] = {}
        self._evaluator: Worker | None = None
        self._next_evaluation: EvaluationRequest | None = None
        self._state: list[ray.ObjectRef] = []
        self._unplaced: set[Worker] = set()
        request = run_plan.placement.learner
        node = node_selection.learner_node(found := nodes(), request)
        self._shared_cpus = math.inf if len(found) > 1 else node.cpus if node else cpu_count()
        self._learner = self._pin(LEARNER, RemoteLearner, request, node, LONG_SECONDS)
        self._replay = self._pin(REPLAY, RemoteReplay, None, node, _REPLAY_SECONDS)
        self._followers: list[Worker] = []
        for rank in range(1, run_plan.config.learner_count):
            node, role = (
                node_selection.follower_node(found, request, self._taken()),
                follower_name(rank),
            )
            self._followers.append(self._pin(role, RemoteFollower, request, node, LONG_SECONDS))
        for learner in (self._learner, *self._followers):
            learner.ask("start", self._parcel(run_plan.learner()))
        evaluation = run_plan.config.eval
        self._replay.ask("start", run_plan.replay(), evaluation.every if evaluation.episodes else 0)

    @property
    def actors(self) -> Collection[int]:
        return self._actors

    def statuses(self) -> list[RoleStatus]:
        return [worker.status() for worker in self._workers()]

    def advance(self) -> Iterator[Event]:
        if not self._halted and (noticed := self._replay.failure or self._learner.failure):
            raise noticed  # By the thread that saves.
        self._check_stranded()
        self._give_work()
        calls = {worker.call: worker for worker in self._workers() if worker.call is not None}
        if calls:
            ray.wait(list(calls), timeout=POLL_SECONDS)
        ended = set(ray.wait(list(calls), num_returns=len(calls), timeout=0)[0] if calls else ())
        events: list[Event] = []
        try:
            for call, worker in calls.items():
                try:
                    events += self._collect(worker) if call in ended else self._watch(worker)
                except RoleFailure as failure:
                    events += self._handle_failure(worker, failure)
            self._begin_if_up()
            self._give_work()
        finally:  # What was heard still counts, whatever failed after it.
            yield from events

    def start_actor(self, number: int, incarnation: int) -> None:
        worker = self._place(actor_name(number), RemoteActor, self._run_plan.placement.actor)
        make = self._parcel(self._run_plan.actor(number, incarnation))
        is_new = not self.ready and self._checkpoint is None
        worker.ask("start", make, self._replay.handle, is_new and self._run_plan.starts_randomly)
        self._actors[number], self._incarnations[worker] = worker, (number, incarnation)

    def stop_actor(self, number: int) -> None:
        worker = self._actors[number]
        if worker.phase in ("working", "leaving") and worker.failure is None:
            worker.phase = "leaving"
        else:
            self._remove(worker)

    def start_evaluator(self) -> None:
        if self._evaluator is None:
            request = self._run_plan.placement.evaluator
            self._evaluator = self._place(EVALUATOR, RemoteEvaluator, request)
            make = self._parcel(self._run_plan.evaluator())
            self._evaluator.ask("start", make, self._replay.handle)

    def follow(self, run_plan: RunPlan) -> None:
        self._run_plan = run_plan
        self._replay.get("reschedule", run_plan.schedule)

    def weights(self) -> Weights:
        [newest] = self._replay.get("newest_weights")
        return self._learner.wait(newest)

    def milestone(self, after: int, skips: bool) -> Milestone[Weights] | None:
        found = self._replay.get("milestone", after, skips)
        return found and Milestone(found.steps, self._learner.wait(*found.weights))

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for worker in self._actors.values():
            worker.handle.set_attributes.remote(values)

    def evaluate(self, request: EvaluationRequest) -> None:
        self.start_evaluator()
        self._next_evaluation = request

    def learner_state(self) -> LearnerState:
        return self._receive(*self._ask_for_state())

    def learner_state_if_ready(self) -> LearnerState | None:
        self._state = self._state or self._ask_for_state()
        if not ray.wait(self._state[:1], timeout=0)[0]:
            return None
        state, self._state = self._state, []
        return self._receive(*state)

    def snapshot(self, saved_until: int) -> tuple[list[ReplayReport], ReplaySnapshot, list[range]]:
        earlier = [self._replay.answer()] if self._replay.call is not None else []
        report, snapshot, segments = self._replay.get("snapshot", saved_until)
        return [*earlier, report], snapshot, segments

    def export(self, segment: range) -> Arrays:
        return self._replay.get("export", segment)

    def halt(self) -> list[Event]:
        """A role that is dead or stuck must not cost the run the others' work."""
        if self._stop.number is not None:  # The signal may have ended all of Ray.
            self._replay.probe(_SIGN_OF_LIFE_SECONDS)
        self._halted, events = True, list[Event]()
        for number, worker in list(self._actors.items()):
            worker.timeout = min(worker.timeout, _LEAVING_SECONDS)
            self.stop_actor(number)
        while self._actors or self._learner.call is not None:
            events += self.advance()
        with contextlib.suppress(RoleFailure):  # It says so again when asked for its state.
            self._learner.get("publish_now")
        return events

    def close(self) -> None:
        """Gives environments a moment to close."""
        with_envs = *self._actors.values(), self._evaluator
        closing = [worker for worker in with_envs if worker and worker.phase == "working"]
        if calls := [worker.handle.halt.remote() for worker in closing]:
            ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_SECONDS)
        for worker in reversed(self._workers()):
            worker.kill()

    def _workers(self) -> list[Worker]:
        actors = [self._actors[number] for number in sorted(self._actors)]
        return [
            self._learner,
            *self._followers,
            self._replay,
            *actors,
            *filter(None, [self._evaluator]),
        ]

    def _taken(self) -> node_selection.Taken:
        return [(worker.node_id, worker.request) for worker in self._workers() if worker.request]

    def _ask_for_state(self) -> list[ray.ObjectRef]:
        """The learner pauses only to copy its state. That stays on its node until fetched."""
        return self._learner.handle.state.options(num_returns=2).remote()

    def _receive(self, updates: ray.ObjectRef, state: ray.ObjectRef) -> LearnerState:
        return LearnerState(self._learner.wait(updates), partial(self._learner.wait, state))

    def _pin(
        self,
        role: str,
        cls: type,
        request: node_selection.ResourceRequest | None,
        node: Node | None,
        timeout: float,
    ) -> Worker:
        return Worker(role, cls, request, self._bundles.get(role, node), True, timeout, self._stop)

    def _place(self, role: str, cls: type, request: node_selection.ResourceRequest) -> Worker:
        """If no node has room, Ray holds it back until one has, and an autoscaler sees it wait."""
        node = node_selection.least_loaded(nodes := self._nodes(), request, self._taken())
        timeout = self._run_plan.config.actors.timeout_seconds
        worker = Worker(
            role, cls, request, self._bundles.get(role, node), False, timeout, self._stop
        )
        if nodes and node is None:
            self._unplaced.add(worker)
        return worker

    def _begin_if_up(self) -> None:
        """Work begins together, or the first actor up would collect a short run alone."""
        workers = [worker for worker in self._workers() if worker not in self._unplaced]
        if self.ready or any(worker.phase != "working" for worker in workers):
            return
        if len(self._actors) < self._run_plan.config.actor_count:
            return
        if (checkpoint := self._checkpoint) is not None:
            self._replay.get("restore", checkpoint.manifest.cut, checkpoint.manifest.updates)
            for position, rows in checkpoint.segments():
                self._replay.get("load", position, rows)
            if state := checkpoint.learner_state():
                for learner in (self._learner, *self._followers):
                    learner.get("restore", checkpoint.manifest.updates, state)
        for packet in self._run_plan.data_set_packets(checkpoint):
            self._replay.get("add_data_set", packet)
        if self._followers:
            self._learner.get("lead", [follower.handle for follower in self._followers])
        self._learner.get("connect", self._replay.handle)
        self.ready = True

    def _check_stranded(self) -> None:
        """The run may go on without some actors, but not without all, nor end unevaluated."""
        needed = list(self._actors.values())
        if self._halted:
            ended = not needed and self._learner.call is None
            needed = [self._evaluator] if ended and self._evaluator else []
        given = self._run_plan.config.ray.wait_seconds
        seconds = LONG_SECONDS if given in ("auto", 0) else float(given)
        if self.ready and needed and all(w.seconds_unplaced > seconds for w in needed):
            raise RunError(
                f"For {seconds:.0f} s no node has had room for {needed[0].role}, without which "
                "the run cannot go on. Add a node, and resume it."
            )

    def _give_work(self) -> None:
        for worker in self._workers() if self.ready else ():
            if worker.call is not None or worker.failure is not None:
                continue
            if worker is self._replay:
                if time.monotonic() - worker.asked_at >= POLL_SECONDS and not self._halted:
                    worker.ask("report")
            elif worker in self._followers:
                if time.monotonic() - worker.asked_at >= _LEARNING_SECONDS:
                    worker.ask("work", 0)
            elif worker is self._evaluator:
                if self._next_evaluation is not None:
                    worker.ask("begin", self._next_evaluation)
                    self._next_evaluation = None
            elif worker.phase == "leaving":
                worker.ask("halt")
            elif not self._halted and (worker is self._learner or not self._making_way):
                worker.ask("work", _LEARNING_SECONDS if worker is self._learner else WORK_SECONDS)

    def _collect(self, worker: Worker) -> list[Event]:
        result = worker.answer()
        if worker.method == "start":
            worker.phase = "working"
            return []
        if worker.method == "halt":
            self._remove(worker)
            return []
        if worker.method == "report":
            return [result]
        if worker in self._followers:
            return []  # The first learner has the same notices.
        report, notices = result
        pass_on(notices)
        if worker is self._evaluator:
            forecast = report.mean_return if isinstance(report, Forecast) else -math.inf
            self._making_way = self._run_plan.makes_way_for(forecast, self._shared_cpus)
            if self._next_evaluation is not None:
                return []  # It has been given another.
        if isinstance(report, Forecast):
            worker.ask("work", WORK_SECONDS)
            return []
        return [report]

    def _watch(self, worker: Worker) -> list[Event]:
        try:
            worker.watch()
        except RoleFailure:
            excusable = worker.phase == "working" and worker not in (
                self._learner,
                *self._followers,
                self._replay,
            )
            if not excusable or not self._has_paused(worker):
                raise
            worker.failure = None
            worker.check_silence(worker.asked_at, max(LONG_SECONDS, worker.timeout))
        return []

    def _has_paused(self, worker: Worker) -> bool:
        with contextlib.suppress(RoleFailure):
            return self._replay.get("has_paused", worker.handle._actor_id.hex(), worker.timeout)
        return False

    def _handle_failure(self, worker: Worker, failure: RoleFailure) -> list[Event]:
        """Once training has ended, only the evaluator is still worth replacing."""
        worker.call = None
        if worker in self._followers:  # The first may be waiting for it, in the midst of an update.
            failure = RoleFailure(LEARNER, failure.cause, failure.raised)
            worker = self._learner
            worker.call, worker.failure = None, worker.failure or failure
        if worker in (self._learner, self._replay):
            if isinstance(failure, LostContact):
                self._replay.probe()
            if self._halted:
                return []
            raise failure
        if isinstance(failure, LostContact) and not self._halted:
            self._replay.probe()
            self._learner.probe()
        if failure.raised and worker.phase == "working":  # It can still hand over and close.
            ray.wait([worker.handle.halt.remote()], timeout=_LEAVING_SECONDS)
            with contextlib.suppress(RayError):  # They may hold the first cause.
                pass_on(ray.get(worker.handle.notices.remote(), timeout=_CLOSING_SECONDS))
        leaving = worker.phase == "leaving"
        failure.delivered = self._remove(worker)
        if leaving and self._stop.number is None:
            log.error(
                "%s did not stop cleanly, and its last steps may be lost.", titled(worker.role)
            )
        return [] if leaving else [failure]

    def _remove(self, worker: Worker) -> bool:
        """Returns whether replay holds steps of its making."""
        worker.kill()
        self._unplaced.discard(worker)
        if worker is self._evaluator:
            self._evaluator, self._next_evaluation, self._making_way = None, None, False
            return False
        number, incarnation = self._incarnations.pop(worker)
        del self._actors[number]
        # At the end its episodes stay open, and before the start it has none.
        if self._halted or not self.ready:
            return False
        return self._replay.get("retire", number, incarnation)
