"""Evaluates a stored policy in this process."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from planfleet.actors.envs.inspection import check_same_spaces, inspect_task
from planfleet.actors.envs.tasks import Task, is_import_path
from planfleet.actors.evaluator import Evaluator
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.reports import Evaluation
from planfleet.deploy.hardware import local_hardware
from planfleet.deploy.placement import place
from planfleet.deploy.progress import showing_notices
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.store.policy_file import read_policy

_KEYS = (
    *("task", "seed", "learner.device", "actors.precision"),
    *("env.kwargs", "env.action_repeat", "env.max_steps", "env.subprocess"),
    *("eval.episodes", "eval.envs", "eval.max_steps", "eval.kwargs"),
)


def evaluate(path: Path, overrides: Sequence[Setting]) -> Evaluation:
    stored = read_policy(path)
    trained = resolve(stored.settings)
    allowed = [*_KEYS, *(f"{trained.algorithm}.{key}" for key in trained.method.acting_keys)]
    for setting in overrides:
        if setting.key not in allowed:
            raise setting.error(
                f"{setting.key} has no effect on eval, which takes {', '.join(allowed)}."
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
    config = resolve([*kept, *overrides], spec=stored.spec)
    if not config.eval.episodes:
        raise InputError("eval.episodes=0 leaves nothing to evaluate.")

    task = Task.find(config.task, config.env)
    spec = inspect_task(task.with_kwargs(config.eval.kwargs))
    check_same_spaces(stored.spec, spec, f"task={config.task}")
    gpu = config.actors.precision != "int8" and place(config, local_hardware()).learner.setup.gpu
    compute = Compute.at_once("cuda" if gpu else "cpu", config.actors.precision)
    with showing_notices():
        evaluator = Evaluator(config.method, spec, task, config.eval, compute)
        with contextlib.closing(evaluator):
            return evaluator.evaluate(stored.weights, config.seed)
