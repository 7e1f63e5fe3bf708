"""Takes a run from its first step to its last checkpoint, on either runtime."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from planfleet.common.errors import RunError
from planfleet.common.messages import Weights
from planfleet.common.reports import Evaluation, Report, log
from planfleet.common.seeds import Use, derive_seed
from planfleet.deploy.blueprint import Blueprint
from planfleet.deploy.recorder import Recorder
from planfleet.deploy.runtimes.fleet import Fleet
from planfleet.deploy.signals import StopRequest
from planfleet.deploy.store.checkpoint import write_checkpoint
from planfleet.deploy.store.policy_file import write_policy

_POLICY_SECONDS = 30.0
"""How often the policy file follows the learner."""


class _Candidate(NamedTuple):
    """Weights under evaluation, and where the run stood when they were taken."""

    weights: Weights
    steps: int


class Supervisor:
    def __init__(
        self, blueprint: Blueprint, fleet: Fleet, folder: Path, stop: StopRequest, started: float
    ) -> None:
        self._config, self._spec = blueprint.config, blueprint.spec
        self._fleet, self._folder, self._stop = fleet, folder, stop
        self._recorder = Recorder(self._config, folder, started)
        self._tally = self._recorder.tally
        self._candidate: _Candidate | None = None
        self._winner: Weights | None = None
        self._evaluations = 0
        self._evaluate_at = self._next_evaluation(self._config.warmup_steps)
        self._policy_due = 0.0

    def run(self) -> dict[str, Any]:
        """Returns the summary. However the run ends, what can be saved is."""
        try:
            # A signal sent to a whole process group may end a role first. That is still a stop.
            with self._stop.before_errors():
                reason = self._train_and_save()
                self._evaluate_last(finish_earlier=reason == "steps")
        except KeyboardInterrupt as interrupt:
            self._recorder.close("stopped", str(interrupt) or "SIGINT")
            raise
        except Exception as error:
            with contextlib.suppress(OSError):
                self._recorder.close("failed", str(error))
            if isinstance(error, OSError):
                raise RunError(f"Cannot write to {self._folder}: {error}") from error
            raise
        return self._recorder.close("finished", reason)

    def _train_and_save(self) -> str:
        try:
            while not (reason := self._reason_to_finish()):
                if time.monotonic() >= self._policy_due:
                    self._write_policy()
                self._step("training" if self._tally.updates else "warming up")
                self._evaluate_if_due()
        except BaseException:
            try:
                self._save()
            except Exception as error:  # The first cause is the one to report.
                log.warning("No checkpoint could be saved. %s", str(error).partition("\n")[0])
            raise
        self._save()
        return reason

    def _reason_to_finish(self) -> str | None:
        config, tally = self._config, self._tally
        if self._winner is not None:
            return "stop_at_return"
        if tally.steps >= config.steps and tally.updates >= tally.replay.updates_due:
            return "steps"
        if config.max_seconds and self._recorder.seconds >= config.max_seconds:
            return "max_seconds"
        return None

    def _step(self, phase: str) -> None:
        self._stop.check()
        self._absorb(self._fleet.advance())
        self._recorder.refresh(phase, 0 if phase == "evaluating" else self._fleet.actors_alive)

    def _absorb(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if not isinstance(report, Evaluation):
                self._recorder.add(report)
            elif (candidate := self._candidate) is not None:
                self._candidate = None
                self._recorder.add_evaluation(report, candidate.steps)
                goal = self._config.stop_at_return
                if goal is not None and report.mean_return >= goal and not report.cut_short:
                    self._winner = candidate.weights

    def _evaluate_if_due(self) -> None:
        """Training never waits: if the evaluator is busy, it takes the newest weights when free."""
        config, steps = self._config, self._tally.steps
        free = config.eval.episodes and self._candidate is None and self._winner is None
        if free and self._evaluate_at <= steps < config.steps:
            self._evaluate_at = self._next_evaluation(steps)
            self._begin_evaluation()

    def _next_evaluation(self, steps: int) -> int:
        every = self._config.eval.every
        return (steps // every + 1) * every

    def _begin_evaluation(self) -> None:
        self._candidate = _Candidate(self._fleet.weights(), self._tally.steps)
        self._evaluations += 1
        seed = derive_seed(self._config.seed, Use.EVALUATION, self._evaluations)
        self._fleet.evaluate(self._candidate.weights, seed)

    def _evaluate_last(self, finish_earlier: bool) -> None:
        while finish_earlier and self._candidate is not None:
            self._step("evaluating")
        if self._winner is not None:
            self._write_policy()
        elif self._config.eval.episodes:
            self._begin_evaluation()
            while self._candidate is not None:
                self._step("evaluating")

    def _save(self) -> None:
        fleet = self._fleet
        self._absorb(fleet.halt())
        self._recorder.log_scalars()
        self._write_policy()
        counters, learner = self._recorder.counters(), fleet.learner_state()
        write_checkpoint(self._folder, counters, self._spec, learner, fleet.replay_segments())

    def _write_policy(self) -> None:
        write_policy(self._folder, self._config, self._spec, self._winner or self._fleet.weights())
        self._policy_due = time.monotonic() + _POLICY_SECONDS
