"""Evaluates a stored policy in this process."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from planfleet.actors.controller import Controller
from planfleet.actors.envs import process_state
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.spaces import check_same_spaces
from planfleet.actors.evaluator import Evaluator
from planfleet.actors.rendering import video
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError, require_extra
from planfleet.common.latency import Latency
from planfleet.common.protocols import Compute
from planfleet.common.reports import Evaluation
from planfleet.common.totals import means
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.placement.hardware import local_hardware
from planfleet.deploy.placement.resources import place
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import trained
from planfleet.deploy.startup.task_specs import find_task
from planfleet.deploy.store.files import check_writable, write_atomically, writing_to
from planfleet.deploy.store.policy_file import StoredPolicy

_KEYS = (
    *("video", "task", "seed", "learner.device", "actors.precision"),
    *("env.kwargs", "env.action_repeat", "env.max_steps", "env.subprocess", "env.camera"),
    *("eval.episodes", "eval.envs", "eval.max_steps", "eval.task", "eval.kwargs"),
    "env.wrappers",
    "env.log_keys",
    "env.max_action_change",
)
_TIMED_SECONDS, _TIMED_ACTIONS = 2.0, range(10, 1000)


class Result(NamedTuple):
    """What `planfleet eval` reports."""

    evaluation: Evaluation
    latency: Latency
    """The time of actions for one environment, whatever `eval.envs` is."""

    def as_json(self) -> dict[str, Any]:
        found = _as_json(self.evaluation) | {"latency": self.latency.summary()}
        tasks = {name: _as_json(own) for name, own in self.evaluation.tasks.items()}
        return found | {"tasks": tasks} if tasks else found

    def __str__(self) -> str:
        whole, times = self.evaluation, self.latency.summary()
        lines = [f"{name}: {_as_line(own)}" for name, own in whole.tasks.items()]
        mean = f"mean return {whole.mean_return:.2f} over {len(lines)} tasks"
        speed = "one action takes {median_ms:.2f} ms, and {p99_ms:.2f} ms at the 99th percentile"
        return "\n".join([*lines, mean if lines else _as_line(whole), speed.format(**times)])


def _as_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "mean_return": evaluation.mean_return,
        "returns": evaluation.returns,
        "lengths": evaluation.lengths,
        "interval": None if evaluation.tasks else interval(evaluation.returns),
        "success_rate": evaluation.success_rate,
        "faults": evaluation.faults,
        "cut_short": evaluation.cut_short,
        "action_change": means(evaluation.diagnostics).get("action_change"),
        "env": means(evaluation.log),
    }


def _as_line(evaluation: Evaluation) -> str:
    returns, rate = evaluation.returns, evaluation.success_rate
    bounds, change = interval(returns), means(evaluation.diagnostics).get("action_change")
    return (
        f"mean return {evaluation.mean_return:.2f} over {len(returns)} episodes ("
        + ("95% interval {:.2f} to {:.2f}; ".format(*bounds) if bounds else "")
        + f"min {min(returns):.2f}, max {max(returns):.2f})"
        + ("" if rate is None else f", success rate {rate:.0%}")
        + ("" if change is None else f", action change {change:.3g} a step")
        + f"; {evaluation.faults} faults, which left {evaluation.cut_short} cut short"
        * bool(evaluation.faults)
    )


@showing_notices()
def evaluate(
    path: Path,
    overrides: Sequence[Setting],
    video_file: Path | None = None,
    which: str | None = None,
) -> Result:
    """A policy of several tasks plays those that the overrides name, or else all."""
    encoder = video.gif if video_file is None else _encoder_for(video_file)
    stored = trained.read(path, overrides, which)
    overrides = trained.completed(stored, overrides, "eval", _KEYS)
    if any(setting.key == "eval.task" for setting in overrides):
        stored = stored._replace(settings=[s for s in stored.settings if s.key != "eval.task"])
    # A run that had evaluation turned off is still evaluated here.
    kept = [s for s in stored.settings if (s.key, s.value) != ("eval.episodes", 0)]
    stored, overrides = stored._replace(settings=_as_evaluated(kept)), _as_evaluated(overrides)
    trained.check_trusted([*stored.settings, *overrides])
    if not stored.spec.tasks:
        trained.refuse_several_tasks(overrides)
        return _evaluate(stored, overrides, video_file, encoder)

    def play(name: str) -> Result:
        own = [*overrides, Setting("task", name)]
        return _evaluate(*trained.narrowed(stored, own, "eval"), video_file, encoder)

    if video_file is not None:
        return play(trained.chosen_task(list(stored.spec.tasks), overrides, "A video"))
    names = trained.chosen_tasks(list(stored.spec.tasks), overrides)
    results = {name: play(name) for name in names}
    if len(names) == 1:
        return results[names[0]]
    evaluation = Evaluation.of_tasks({name: own.evaluation for name, own in results.items()})
    return Result(evaluation, results[names[0]].latency)


def _as_evaluated(settings: Sequence[Setting]) -> list[Setting]:
    """The evaluation's task and keywords take the others' keys, and give way to later ones."""
    keys = {"eval.kwargs": "env.kwargs", "eval.task": "task"}
    moved = [replace(own, key=keys[own.key]) for own in settings if own.key in keys and own.value]
    return [*(own for own in settings if own.key not in keys), *moved]


def _evaluate(
    stored: StoredPolicy,
    overrides: Sequence[Setting],
    video_file: Path | None,
    encoder: video.Encoder,
) -> Result:
    records = Setting("eval.video", bool(video_file), "video")
    config = resolve([*stored.settings, *overrides, records], spec=stored.spec)
    if not config.eval.episodes:
        raise InputError("eval.episodes=0 leaves nothing to evaluate.")

    task = find_task(config)
    spec = inspect_task(task.for_evaluation(config.eval, stored.spec)).masked_as(stored.spec)
    check_same_spaces(stored.spec, spec, f"task={config.task}")
    spec = spec.as_in(stored.spec)
    config.check_envs(spec)
    precision = "float32" if config.actors.precision == "auto" else config.actors.precision
    gpu = precision != "int8" and place(config, local_hardware()).learner.setup.gpu
    compute = Compute.at_once("cuda" if gpu else "cpu", precision)
    with process_state.restored():
        single = trained.controller(stored, config, compute)
        evaluator = Evaluator(config.method, spec, task, config.eval, compute, encoder)
        with contextlib.closing(evaluator):
            evaluation = evaluator.evaluate(stored.weights, config.seed)
            obs = {name: rows[:1] for name, rows in evaluator.last_obs.items()}
    if video_file is not None and evaluation.video is not None:
        with writing_to(video_file):
            write_atomically(video_file, evaluation.video)
    return Result(evaluation, _time_actions(single, obs))


def interval(returns: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% confidence interval of the mean. One episode gives none."""
    from scipy.special import stdtrit

    if len(returns) < 2:
        return None
    margin = float(stdtrit(len(returns) - 1, 0.975)) * stdev(returns) / math.sqrt(len(returns))
    return fmean(returns) - margin, fmean(returns) + margin


def _time_actions(controller: Controller, obs: Arrays) -> Latency:
    """The work does not depend on what is observed. The first action builds and allocates."""
    controller.act(obs, np.array([True]), explore=False)
    latency, deadline = Latency(), time.monotonic() + _TIMED_SECONDS
    for done in range(_TIMED_ACTIONS.stop):
        if done >= _TIMED_ACTIONS.start and time.monotonic() > deadline:
            break
        with latency.timing():
            controller.act(obs, np.array([False]), explore=False)
    return latency


def _encoder_for(file: Path) -> video.Encoder:
    suffix = file.suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise InputError(f"video={file} must name an .mp4 or a .gif file.")
    check_writable(file)
    if suffix == ".gif":
        return video.gif
    require_extra("video", "Writing an MP4 file", "imageio", "imageio_ffmpeg")
    return video.mp4
