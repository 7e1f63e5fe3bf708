"""Decides when the policy is evaluated, and keeps the best one."""

import contextlib
import math
import os
from pathlib import Path
from typing import NamedTuple

from planfleet.common.errors import InputError
from planfleet.common.messages import EvaluationRequest, Weights
from planfleet.common.reports import Evaluation
from planfleet.common.seeds import Use, derive_seed
from planfleet.deploy.store.policy_file import BEST, Score, read_policy
from planfleet.deploy.supervisor.checkpointer import Checkpointer, in_background
from planfleet.deploy.supervisor.role_manager import RoleManager
from planfleet.deploy.supervisor.run_logger import RunLogger


class _Candidate(NamedTuple):
    """Weights under evaluation, and where the run stood when they were taken."""

    weights: Weights
    steps: int
    is_last: bool


class EvaluationScheduler:
    """Starts evaluations when they are due, and keeps the best policy."""

    def __init__(
        self,
        roles: RoleManager,
        logger: RunLogger,
        checkpointer: Checkpointer,
        folder: os.PathLike[str],
    ) -> None:
        self._config = roles.run_plan.config
        self._roles, self._logger, self._checkpointer = roles, logger, checkpointer
        self._candidate: _Candidate | None = None
        with contextlib.suppress(InputError):
            logger.best = read_policy(Path(folder, BEST)).score
        self.evaluated_version: int | None = None
        self.winner: tuple[Weights, Score] | None = None
        """The weights that reached `stop_at_return`, and their return."""

    @property
    def busy(self) -> bool:
        return self._candidate is not None

    def begin_if_due(self) -> None:
        """If the evaluator is busy, training goes on, and the weights that are due wait for it.

        A run against the clock takes only the latest of those.
        """
        config = self._config
        if config.eval.episodes and not self.busy and self.winner is None:
            warmup = 0 if config.data.offline else config.warmup_steps
            last, every = max(self._logger.eval_steps or 0, warmup), config.eval.every
            if (last // every + 1) * every <= min(self._logger.clock, config.length - 1):
                skips = config.stop_at_return is not None or config.max_seconds is not None
                due = self._roles.fleet.milestone(last, skips)
                if due is not None and due.steps < config.length:
                    self._begin(_Candidate(due.weights, due.steps, is_last=False))

    def begin_last(self, weights: Weights) -> None:
        self._begin(_Candidate(weights, self._logger.clock, is_last=True))

    def _begin(self, candidate: _Candidate) -> None:
        self._candidate = candidate
        self.begin_again()

    def begin_again(self) -> None:
        """With new seeds, in case the last ones led the environment into its fault."""
        if self._candidate is not None:
            counters = self._roles.counters
            counters.evaluations += 1
            seed = derive_seed(self._config.seed, Use.EVALUATION, counters.evaluations)
            request = EvaluationRequest(self._candidate.weights, seed)
            if self._compares(self._candidate, counters.evaluations):
                goal = self._config.stop_at_return  # A run that has reached it does not wait.
                request = request._replace(compare_below=math.inf if goal is None else goal)
            self._roles.fleet.evaluate(request)

    def _compares(self, candidate: _Candidate, number: int) -> bool:
        """Whether it also plays without the planner. That delays the last, and a run's goal."""
        if not (every := self._config.eval.policy_every):
            return False
        if every == 1:
            return True
        if candidate.is_last:
            return not self._logger.findings.has_compared
        return self._config.stop_at_return is None and (number - 2) % every == 0

    def abandon(self) -> None:
        self._candidate = None

    def finish(self, evaluation: Evaluation) -> None:
        candidate, self._candidate = self._candidate, None
        if candidate is None:
            return
        score = self._logger.add_evaluation(evaluation, candidate.steps)
        self.evaluated_version = candidate.weights.version
        if evaluation.cut_short:
            return
        best, goal = self._logger.best, self._config.stop_at_return
        if best is None or score.mean > best.mean:
            self._logger.best = score
            saving = self._checkpointer.best_policy(candidate.weights, score)
            in_background(saving, "the best policy")
        if goal is not None and score.mean >= goal:
            self.winner = candidate.weights, score
