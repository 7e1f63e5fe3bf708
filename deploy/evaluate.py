"""Evaluates a stored policy in this process."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from planfleet.actors.envs.inspection import check_same_spaces, inspect_task
from planfleet.actors.envs.tasks import Task, is_import_path
from planfleet.actors.evaluator import Evaluator
from planfleet.actors.rendering import video
from planfleet.common.errors import InputError, RunError
from planfleet.common.protocols import Compute
from planfleet.common.reports import Evaluation
from planfleet.deploy.hardware import local_hardware
from planfleet.deploy.placement import place
from planfleet.deploy.progress import showing_notices
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.store.files import write_atomically
from planfleet.deploy.store.policy_file import read_policy

_KEYS = (
    *("task", "seed", "learner.device", "actors.precision"),
    *("env.kwargs", "env.action_repeat", "env.max_steps", "env.subprocess", "env.camera"),
    *("eval.episodes", "eval.envs", "eval.max_steps", "eval.kwargs"),
)


def evaluate(
    path: Path, overrides: Sequence[Setting], video_file: Path | None = None
) -> Evaluation:
    encoder = video.gif if video_file is None else _encoder_for(video_file)
    stored = read_policy(path)
    trained = resolve(stored.settings)
    allowed = [*_KEYS, *(f"{trained.algorithm}.{key}" for key in trained.method.acting_keys)]
    for setting in overrides:
        if setting.key not in allowed:
            raise setting.error(
                f"{setting.key} has no effect on eval, which takes video, {', '.join(allowed)}."
            )
    if is_import_path(trained.task) and path.is_file() and all(s.key != "task" for s in overrides):
        raise InputError(
            f"This policy's task is the code {trained.task}, which a file alone may not run. "
            f"If you trust it, add task={trained.task}."
        )
    # A run that had evaluation turned off is still evaluated here. Its keywords for evaluation
    # move to `env.kwargs`, so that they give way to whichever of the two is typed.
    kept = [
        replace(setting, key="env.kwargs") if setting.key == "eval.kwargs" else setting
        for setting in stored.settings
        if (setting.key, setting.value) not in [("eval.episodes", 0), ("eval.kwargs", {})]
    ]
    config = resolve(
        [*kept, *overrides, Setting("eval.video", bool(video_file), "video")], spec=stored.spec
    )
    if not config.eval.episodes:
        raise InputError("eval.episodes=0 leaves nothing to evaluate.")

    task = Task.find(config.task, config.env)
    spec = inspect_task(task.for_evaluation(config.eval, stored.spec))
    check_same_spaces(stored.spec, spec, f"task={config.task}")
    spec = spec.model_copy(update={"obs": stored.spec.obs})  # Fixed statistics are the policy's.
    gpu = config.actors.precision != "int8" and place(config, local_hardware()).learner.setup.gpu
    compute = Compute.at_once("cuda" if gpu else "cpu", config.actors.precision)
    with showing_notices():
        evaluator = Evaluator(config.method, spec, task, config.eval, compute, encoder)
        with contextlib.closing(evaluator):
            evaluation = evaluator.evaluate(stored.weights, config.seed)
    if video_file is not None and evaluation.video is not None:
        try:
            write_atomically(video_file, evaluation.video)
        except OSError as error:
            raise RunError(f"Cannot write {video_file}: {error.strerror}.") from None
    return evaluation


def _encoder_for(file: Path) -> video.Encoder:
    suffix = file.suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise InputError(f"video={file} must name an .mp4 or a .gif file.")
    if file.is_dir() or not os.access(file.parent, os.W_OK) or not file.parent.is_dir():
        raise InputError(f"video={file} cannot be written. Name a file in a folder that exists.")
    if suffix == ".gif":
        return video.gif
    video.check_mp4()
    return video.mp4
