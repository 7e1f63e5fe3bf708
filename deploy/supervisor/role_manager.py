"""Starts the roles, replaces those that fail, and keeps to the number of actors."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from planfleet.common.errors import InputError, RunError
from planfleet.common.reports import Evaluation, log
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.hardware import Shortage
from planfleet.deploy.placement.resources import place
from planfleet.deploy.runtimes.fleet import Event, Fleet
from planfleet.deploy.runtimes.roles import (
    EVALUATOR,
    LEARNER,
    REPLAY,
    RoleFailure,
    actor_name,
    titled,
)
from planfleet.deploy.runtimes.sites import Site
from planfleet.deploy.settings import limits
from planfleet.deploy.startup import preflight
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.supervisor.restart_policy import RestartPolicy

_STABLE_SECONDS = 60.0
"""A role that has worked this long is forgiven its earlier failures."""


class RoleManager:
    """Starts a run's roles, and replaces an actor or the evaluator when it fails."""

    fleet: Fleet

    def __init__(
        self, site: Site, run_plan: RunPlan, counters: Counters, stop: StopRequest
    ) -> None:
        self.run_plan, self.counters, self.restart_policy = run_plan, counters, RestartPolicy()
        self._site, self._stop = site, stop
        self._started_at: dict[str, float] = {}
        self._open = contextlib.ExitStack()
        self._has_run = self._evaluated = False
        self.is_running = False
        """The fleet is up, and has something to save."""

    def start(self, checkpoint: Checkpoint | None, tick: Callable[[], None] = lambda: None) -> None:
        """Starts a fleet, in place of any other. Calls `tick` while that takes."""
        while not self._start(checkpoint, tick):
            pass
        self._has_run = self.is_running = True
        self._started_at[LEARNER] = time.monotonic()

    def advance(self, starting_roles: bool = True) -> Iterator[Event]:
        """Starts any actor that is missing, lets the roles work, and yields their reports.

        An actor that fails is removed by the fleet, and so is replaced by the next call. The
        evaluator's failures are yielded too, since its work must be done again.
        """
        self._stop.check()
        if starting_roles:
            self._start_or_stop_actors()
            # It is not needed for a while, and would take CPU time from the others' start-up.
            if self.fleet.ready and self.run_plan.config.eval.episodes:
                self.fleet.start_evaluator()
        for event in self.fleet.advance():
            if isinstance(event, Evaluation) and not event.cut_short:
                self._evaluated = True
                self.restart_policy.clear(EVALUATOR)
            if isinstance(event, RoleFailure):
                self._record_failure(event)
            if not isinstance(event, RoleFailure) or event.role == EVALUATOR:
                yield event

    def note(self, failure: RoleFailure, before_any_work: bool) -> None:
        """Raises if the run should end."""
        self._stop.check()  # A signal sent to every process may end a role first. It is a stop.
        if failure.raised and not self._has_run:
            raise RunError(str(failure)) from failure.__cause__
        self.restart_policy.note(failure, before_any_work)

    def note_checkpoint(self) -> None:
        """A restore would no longer lead the learner or replay into the same fault."""
        if self._is_stable(LEARNER):
            self.restart_policy.clear(LEARNER)
            self.restart_policy.clear(REPLAY)

    def scale(self, count: int) -> bool:
        """Returns whether the fleet must start anew, for other GPU shares or a larger replay."""
        if self.run_plan.config.data.offline:
            raise InputError("This run is offline, and has no actors.")
        config, before = self.run_plan.config.with_actors(count), self.run_plan.placement
        limits.check(config)
        config.check_envs(self.run_plan.spec)
        capacity = config.replay.capacity
        config = preflight.with_room_for_rollouts(config, self.run_plan.spec, self.run_plan.loader)
        try:
            placement = place(config, self._site.hardware())
        except Shortage as shortage:
            if not self._site.may_grow():
                raise
            log.error("Some actors will wait for nodes. %s", shortage)
            placement = before
        self.run_plan = replace(self.run_plan, config=config, placement=placement)
        self.fleet.follow(self.run_plan)
        has_shrunk = config.runtime == "ray" and placement.needs_smaller_shares_than(before)
        return has_shrunk or config.replay.capacity > capacity

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """On every training environment, also on those of actors that start later."""
        self.run_plan = replace(self.run_plan, attributes={**self.run_plan.attributes, **values})
        self.fleet.follow(self.run_plan)
        self.fleet.set_attributes(values)

    def close(self) -> None:
        self.is_running = False
        self._open.close()

    def _start(self, checkpoint: Checkpoint | None, tick: Callable[[], None]) -> bool:
        self.close()
        if self._started_at:
            self._place_again()
        self._started_at[LEARNER] = time.monotonic()
        try:
            self.fleet = self._site.fleet(self.run_plan, checkpoint)
            self._open.callback(self.fleet.close)
            self._start_or_stop_actors()
            while not self.fleet.ready:
                list(self.advance())
                tick()
        except RoleFailure as failure:
            self.note(failure, before_any_work=True)
            announce(failure, "Starting again.")
            return False
        return True

    def _place_again(self) -> None:
        """Nodes may be gone. The run goes on with the actors that fit, and the rest wait."""
        config, before = self.run_plan.config, self.run_plan.placement
        try:
            hardware = self._site.wait_for(config.with_actors(1))
        except Shortage as shortage:
            raise RunError(f"The run no longer fits. {shortage}") from None
        for count in range(config.actors.count, 0, -1):
            with contextlib.suppress(Shortage):
                placement = place(config.with_actors(count), hardware)
                break
        if before.learner.gpus and not placement.learner.gpus:
            log.error("No GPU is left, so the learner goes on with a CPU.")
        self.run_plan = replace(self.run_plan, placement=placement)

    def _start_or_stop_actors(self) -> None:
        """Starts and stops actors until each number below the count has one."""
        count, present = self.run_plan.config.actor_count, set(self.fleet.actors)
        for number in sorted(present.symmetric_difference(range(count))):
            self._stop.check()
            if number >= count:
                self.fleet.stop_actor(number)
            else:
                self._started_at[actor_name(number)] = time.monotonic()
                self.fleet.start_actor(number, self.counters.incarnations)
                self.counters.incarnations += 1

    def _record_failure(self, failure: RoleFailure) -> None:
        """Counts the failure, and raises if the role is not worth replacing."""
        if failure.role == EVALUATOR:
            self.note(failure, before_any_work=not self._evaluated)
            self._evaluated = False
        else:
            if failure.delivered and self._is_stable(failure.role):
                self.restart_policy.clear(failure.role)
            self.note(failure, before_any_work=not failure.delivered)
            self.counters.actor_restarts += 1
        announce(failure, "It is being replaced.")

    def _is_stable(self, role: str) -> bool:
        return time.monotonic() - self._started_at[role] >= _STABLE_SECONDS


def announce(failure: RoleFailure, remedy: str) -> None:
    """The headline of a traceback is its last line."""
    line = failure.cause.splitlines()[-1 if failure.raised else 0].rstrip(".")
    trace = failure.cause if "Traceback" in failure.cause else ""
    log.error("%s failed: %s. %s", titled(failure.role), line, remedy, extra={"trace": trace})
