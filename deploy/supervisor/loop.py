"""Takes a run from its first step, or a checkpoint, to its last checkpoint, on either runtime."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from planfleet.common.errors import InputError
from planfleet.common.messages import Weights
from planfleet.common.reports import ActorReport, Evaluation, log
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.runtimes.fleet import Event, LearnerState
from planfleet.deploy.runtimes.roles import LEARNER, RoleFailure
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.deploy.store.requests import Inbox
from planfleet.deploy.supervisor.callbacks import Callback, Callbacks
from planfleet.deploy.supervisor.checkpointer import Checkpointer, in_background
from planfleet.deploy.supervisor.evaluation_scheduler import EvaluationScheduler
from planfleet.deploy.supervisor.fault_monitor import FaultMonitor
from planfleet.deploy.supervisor.role_manager import RoleManager, announce
from planfleet.deploy.supervisor.run_logger import RunLogger


class Supervisor:
    """A run's main loop: it trains, saves checkpoints, restores after failures, and finishes."""

    def __init__(
        self,
        roles: RoleManager,
        folder: os.PathLike[str],
        checkpoint: Checkpoint | None,
        stop: StopRequest,
        started: float,
        functions: Mapping[str, Callback],
    ) -> None:
        """The roles are running, from that checkpoint."""
        self._config, self._roles = roles.run_plan.config, roles
        self._folder, self._stop = folder, stop
        self._checkpointer = Checkpointer(folder, self._config, roles.run_plan.spec, checkpoint)
        waits = self._config.runtime == "inline"
        self._callbacks = Callbacks(functions, roles.run_plan.attributes, folder, waits)
        self._logger = RunLogger(roles, self._checkpointer.writer, self._callbacks, folder, started)
        self._evaluations = EvaluationScheduler(roles, self._logger, self._checkpointer, folder)
        self._inbox, self._fault_monitor = Inbox(folder), FaultMonitor()

    def run(self) -> dict[str, Any]:
        """Returns the summary. However the run ends, what can be saved is."""
        try:
            with (
                contextlib.closing(self._checkpointer),
                contextlib.closing(self._callbacks),
                self._stop.before_errors(),
            ):
                reason, weights = self._train_and_save()
                self._evaluate_last(weights, reason)
                self._callbacks.finish(self._stop.check)
        except KeyboardInterrupt as interrupt:
            self._logger.close("stopped", str(interrupt) or "SIGINT")
            raise
        except Exception as error:
            self._logger.close("failed", str(error) or type(error).__name__)
            raise
        return self._logger.close("finished", reason)

    def _train_and_save(self) -> tuple[str, Weights]:
        try:
            while True:
                try:
                    while not (reason := self._reason_to_finish()):
                        self._train()
                    weights = self._save()
                    self._fault_monitor.check(at_end=True)
                    return reason, weights
                except RoleFailure as failure:
                    self._restore(failure)
        except BaseException as cause:
            error = self._save_what_is_left()
            last = self._checkpointer.writer.last
            if last is not None:
                log.error("`planfleet resume` can go on from step %d.", last.steps)
            if isinstance(cause, KeyboardInterrupt) and isinstance(error, OSError):
                raise error from None  # A signal's exit status would say that all is saved.
            raise

    def _reason_to_finish(self) -> str | None:
        config, stats = self._config, self._logger.stats
        if self._evaluations.winner is not None:
            return "stop_at_return"
        if self._logger.clock >= config.length and stats.learner_caught_up:
            return config.clock_unit
        if config.max_seconds and self._logger.seconds_here >= config.max_seconds:
            return "max_seconds"
        return "callback" if self._callbacks.wants_stop else None

    def _train(self) -> None:
        checkpointer, fleet = self._checkpointer, self._roles.fleet
        self._logger.refresh("training" if self._logger.stats.updates else "warming up")
        wanted = checkpointer.checkpoint_due or self._stop.wants_checkpoint
        if (
            checkpointer.idle and checkpointer.policy_due
        ):  # First, or frequent checkpoints would crowd it out.
            in_background(checkpointer.policy(fleet.weights()), "the policy")
        elif checkpointer.idle and wanted and (learner := fleet.learner_state_if_ready()):
            asked, self._stop.wants_checkpoint = self._stop.wants_checkpoint, False
            saving = self._checkpoint(learner)
            in_background(saving, f"a checkpoint at step {self._logger.clock}", asked)
            self._roles.note_checkpoint()
        self._handle(self._roles.advance())
        self._fault_monitor.check()
        if attributes := self._callbacks.advance():
            self._roles.set_attributes(attributes)
        self._evaluations.begin_if_due()
        self._answer_requests()

    def _handle(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, RoleFailure):
                self._evaluations.begin_again()
            elif isinstance(event, Evaluation):
                self._evaluations.finish(event)
            else:
                if isinstance(event, ActorReport):
                    self._fault_monitor.add(event, self._roles.run_plan.config.actors.total_envs)
                self._logger.add(event)

    def _answer_requests(self) -> None:
        for request in self._inbox.take():
            try:
                restart = self._roles.scale(request.actors)
            except InputError as error:
                request.answer(str(error))
                continue
            try:
                run_folder.write_config(self._folder, self._roles.run_plan.config)
            except OSError as error:
                log.error("The new count is not kept for a resume: %s", error)
            request.answer()
            log.error("Scaling to actors.count=%d.", request.actors)
            if restart:
                self._save()
                self._restart()

    def _restore(self, failure: RoleFailure) -> None:
        self._roles.note(failure, before_any_work=not self._logger.stats.has_moved)
        announce(failure, "Restoring it from the last checkpoint.")
        self._roles.counters.restores += 1
        if failure.role == LEARNER:
            self._save_what_is_left()
        self._restart()

    def _restart(self) -> None:
        self._checkpointer.wait()
        self._roles.close()
        self._evaluations.abandon()
        self._checkpointer.writer.last = checkpoint = latest_checkpoint(self._folder, salvage=True)
        self._logger.rewind()
        self._roles.start(checkpoint, tick=lambda: self._logger.refresh("restoring"))

    def _checkpoint(self, learner: LearnerState, failed: bool = False) -> Future[None]:
        """Replay's snapshot comes second, so that it holds all that the learner has seen."""
        fleet = self._roles.fleet
        reports, snapshot, segments = fleet.snapshot(self._checkpointer.writer.saved_until)
        self._handle(reports)
        self._logger.flush()
        return self._checkpointer.checkpoint(
            self._logger.counters(), learner, snapshot, segments, fleet.export, failed
        )

    def _save(self) -> Weights:
        """Ends training. Without a learner it saves replay beside the last one, and then raises."""
        fleet, checkpointer = self._roles.fleet, self._checkpointer
        self._handle(fleet.halt())
        checkpointer.wait()
        try:
            learner, weights = fleet.learner_state(), fleet.weights()
        except RoleFailure:
            self._checkpoint(checkpointer.last_learner(), failed=True).result()
            raise
        saving = self._checkpoint(learner)
        self._logger.log_scalars()
        policy = checkpointer.policy(*self._evaluations.winner or [weights])
        saving.result()
        policy.result()
        return weights

    def _save_what_is_left(self) -> Exception | None:
        """Returns the save's error, if any, since the first cause is the one to raise."""
        try:
            if self._roles.is_running:
                self._save()
        except RoleFailure:
            pass
        except (InputError, OSError) as error:
            log.error("Could not save a checkpoint: %s", error)
            return error
        return None

    def _evaluate_last(self, weights: Weights, reason: str) -> None:
        evaluations = self._evaluations
        is_done = reason == "callback" and evaluations.evaluated_version == weights.version
        if reason == self._config.clock_unit:
            while self._has_evaluation():
                self._finish_evaluation()
        if evaluations.winner is not None:
            self._checkpointer.policy(*evaluations.winner).result()
        elif self._config.eval.episodes and not is_done:
            evaluations.begin_last(weights)
            self._finish_evaluation()

    def _has_evaluation(self) -> bool:
        with contextlib.suppress(RoleFailure):  # Weights that were waiting go with their role.
            self._evaluations.begin_if_due()
        return self._evaluations.busy

    def _finish_evaluation(self) -> None:
        while self._evaluations.busy:
            self._handle(self._roles.advance(starting_roles=False))
            self._logger.refresh("evaluating")
            self._callbacks.advance()
            for request in self._inbox.take():
                request.answer("The run has ended its training.")
