"""Optuna's sampler and pruner. The study is in memory, and is rebuilt from the run folders."""

from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from planfleet.commands.sweep.axes import Choices, Range
from planfleet.commands.sweep.candidates import Candidate, Space
from planfleet.deploy.store import metrics, run_folder

_RANDOM_DRAWS, _FINISHED_BEFORE_PRUNING = 5, 3
_GRACE_EVALUATIONS = 2
"""A setting's first evaluations say little."""
_DIGITS = 4


class Study:
    """It maximises the last evaluation's return, averaged over a setting's seeds."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._distributions = {key: _distribution(axis) for key, axis in space.searched.items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_DRAWS, seed=len(space.drawn)
            ),
            pruner=optuna.pruners.MedianPruner(_FINISHED_BEFORE_PRUNING),
        )
        self._open: dict[Path, optuna.Trial] = {}

    def draw(self) -> Candidate:
        asked = self._study.ask(self._distributions)
        candidate = self._space.add(
            {key: self._rounded(key, own) for key, own in asked.params.items()}
        )
        self._open[candidate.trials[0].folder] = asked
        return candidate

    def should_prune(self, candidate: Candidate) -> bool:
        asked, count = self._report(candidate)
        return count > _GRACE_EVALUATIONS and asked.should_prune()

    def conclude(self, candidate: Candidate) -> None:
        """Call it once all its trials have ended."""
        asked, _ = self._report(candidate)
        summaries = [run_folder.read_summary(trial.folder) for trial in candidate.trials]
        scores = [own["eval_return"] for own in summaries if own.get("status") == "finished"]
        if candidate.trials[0].folder.name in self._space.pruned:
            self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        elif len(scores) < len(summaries) or None in scores:
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        else:
            self._study.tell(asked, fmean(scores))

    def _report(self, candidate: Candidate) -> tuple[optuna.Trial, int]:
        """Tells it of the steps at which all seeds have been evaluated, and counts those."""
        if (key := candidate.trials[0].folder) not in self._open:
            self._study.enqueue_trial(candidate.values)
            self._open[key] = self._study.ask(self._distributions)
        asked, curves = self._open[key], [_evaluations(trial.folder) for trial in candidate.trials]
        steps = set(curves[0]).intersection(*curves)
        known = self._study.get_trials(deepcopy=False)[asked.number].intermediate_values
        for step in sorted(steps - known.keys()):
            asked.report(fmean(curve[step] for curve in curves), step)
        return asked, len(steps)

    def _rounded(self, key: str, value: Any) -> Any:
        """It becomes part of a folder's name."""
        axis = self._space.searched[key]
        if not isinstance(axis, Range) or axis.kind == "int":
            return value
        short = float(f"{value:.{_DIGITS}g}")
        return short if axis.low < short < axis.high else value


def _evaluations(folder: Path) -> dict[int, float]:
    rows = (row for row in metrics.read_rows(folder) if row.get("eval/return") is not None)
    return {row["step"]: row["eval/return"] for row in rows}


def _distribution(axis: Choices | Range) -> Any:
    if not isinstance(axis, Range):
        return CategoricalDistribution(list(axis))
    if axis.kind == "int":
        return IntDistribution(int(axis.low), int(axis.high))
    return FloatDistribution(axis.low, axis.high, log=axis.kind == "log")
