"""Every role as a Ray actor, kept working by a stream of short calls."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from planfleet.actors.remote import RemoteActor, RemoteEvaluator
from planfleet.common.errors import InputError, RunError
from planfleet.common.messages import Weights
from planfleet.common.reports import Evaluation, Report, log
from planfleet.common.specs import Arrays
from planfleet.deploy.blueprint import Blueprint
from planfleet.deploy.placement import Seat
from planfleet.learner.remote import RemoteLearner
from planfleet.replay.remote import RemoteReplay

_WORK_SECONDS = 0.25
_PATIENCE_SECONDS = 10.0
"""How long an environment may take to finish its step and close, at the end of a run."""
_SLOW_START_SECONDS = 60.0


class _Role(NamedTuple):
    name: str
    handle: ActorHandle


class RayFleet:
    def __init__(self, blueprint: Blueprint) -> None:
        config, placement = blueprint.config, blueprint.placement
        # Every actor keeps one call open, and must not queue behind the others.
        replay = ray.remote(num_cpus=0, max_concurrency=2 * config.actors.count + 16)(RemoteReplay)
        self._replay = _Role("The replay server", replay.remote(blueprint.replay()))
        server = self._replay.handle
        self._roles = [self._replay]
        self._starting = {server.__ray_ready__.remote(): self._replay}

        def spawn(name: str, cls: type, seat: Seat, *arguments: Any) -> _Role:
            options = {
                "num_cpus": seat.cpus,
                "num_gpus": seat.gpus,
                "resources": {**seat.resources},
            }
            role = _Role(name, ray.remote(**options)(cls).remote(seat.setup))
            self._roles.append(role)
            self._starting[role.handle.start.remote(*arguments)] = role
            return role

        self._learner = spawn(
            "The learner", RemoteLearner, placement.learner, blueprint.learner(), server
        )
        self._actors = [
            spawn(f"Actor {number}", RemoteActor, placement.actor, blueprint.actor(number), server)
            for number in range(config.actors.count)
        ]
        self._evaluator = None
        if config.eval.episodes:
            self._evaluator = spawn(
                "The evaluator", RemoteEvaluator, placement.evaluator, blueprint.evaluator()
            )
        self._slow_after = time.monotonic() + _SLOW_START_SECONDS
        self._working: dict[ray.ObjectRef, _Role] = {}

    @property
    def actors_alive(self) -> int:
        return len(self._actors)

    def start(self) -> bool:
        """Work begins together, or the first actor up would collect a short run alone."""
        for call in _finished(self._starting):
            _result(call, self._starting.pop(call))
        if self._starting:
            if time.monotonic() > self._slow_after:
                names = ", ".join(role.name.lower() for role in self._starting.values())
                log.warning("Still waiting for %s to be placed and to start.", names)
            return False
        for role in [self._replay, self._learner, *self._actors]:
            self._keep_working(role)
        return True

    def advance(self) -> Iterator[Report]:
        for call in _finished(self._working):
            role = self._working.pop(call)
            reports = _reports(call, role)
            if not any(isinstance(report, Evaluation) for report in reports):
                self._keep_working(role)
            yield from reports

    def weights(self) -> Weights:
        [newest] = _result(self._replay.handle.newest_weights.remote(), self._replay)
        return _result(newest, self._learner)

    def evaluate(self, weights: Weights, seed: int) -> None:
        evaluator = self._evaluator
        assert evaluator is not None
        self._working = {
            call: role for call, role in self._working.items() if role is not evaluator
        }
        self._working[evaluator.handle.begin.remote(weights, seed)] = evaluator

    def halt(self) -> list[Report]:
        """A role that is dead or stuck must not cost the run the others' work."""
        last = {call: role for call, role in self._working.items() if role is not self._evaluator}
        self._working = {call: role for call, role in self._working.items() if call not in last}
        halts = {actor.handle.halt.remote(): actor for actor in self._actors}
        for call in ray.wait(list(halts), num_returns=len(halts), timeout=_PATIENCE_SECONDS)[1]:
            log.warning(
                "%s did not stop in time, and its last steps may be lost.", halts[call].name
            )
        # A failed learner says so again when asked for its state. Its last good weights stand.
        with contextlib.suppress(RunError):
            _result(self._learner.handle.publish_now.remote(), self._learner)
        reports = []
        for call, role in last.items():
            if role not in self._actors or ray.wait([call], timeout=0)[0]:
                with contextlib.suppress(RunError):
                    reports += _reports(call, role)
        return reports + _reports(self._replay.handle.work.remote(0), self._replay)

    def learner_state(self) -> Arrays:
        return _result(self._learner.handle.state.remote(), self._learner)

    def replay_segments(self) -> Iterator[tuple[int, Arrays]]:
        replay = self._replay
        for start, end in _result(replay.handle.segments.remote(), replay):
            yield start, _result(replay.handle.export.remote(start, end), replay)

    def close(self) -> None:
        if self._evaluator is not None and not self._starting:
            ray.wait([self._evaluator.handle.close.remote()], timeout=_PATIENCE_SECONDS)
        for role in reversed(self._roles):
            ray.kill(role.handle)

    def _keep_working(self, role: _Role) -> None:
        self._working[role.handle.work.remote(_WORK_SECONDS)] = role


def _finished(calls: Iterable[ray.ObjectRef]) -> list[ray.ObjectRef]:
    """Waits a moment for one call, and returns all that have ended by then."""
    pending = list(calls)
    ray.wait(pending, timeout=_WORK_SECONDS)
    return ray.wait(pending, num_returns=len(pending), timeout=0)[0]


def _reports(call: ray.ObjectRef, role: _Role) -> list[Report]:
    report, notices = _result(call, role)
    for notice in notices:
        log.warning("%s", notice)
    return [] if report is None else [report]


def _result(call: ray.ObjectRef, role: _Role) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        cause = error
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, InputError):
            raise InputError(str(cause)) from None
        detail = f" {cause}" if isinstance(cause, RunError) else f"\n{error}"
        raise RunError(f"{role.name} failed:{detail}") from None
