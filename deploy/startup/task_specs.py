"""Finds a run's task, and its specs in training and in evaluation."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from planfleet.actors.config import EvalConfig
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.spaces import check_same_spaces
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.rendering import back_ends
from planfleet.common import multitask, references
from planfleet.common.errors import InputError
from planfleet.common.protocols import Setup
from planfleet.common.specs import TaskSpec
from planfleet.deploy.settings import code
from planfleet.deploy.settings.schema import RunConfig


def find_task(config: RunConfig) -> Task:
    if not config.task:
        raise InputError("No task was given. Try task=walker-walk; `planfleet tasks` lists more.")
    task = Task.find(config.task, config.env, config.seed, config.eval.task)
    objects = {
        name: references.find(key, name, config.objects)
        for key, name, optional in code.of_environments(config)
        if references.is_in_memory(name) and (name in config.objects or not optional)
    }
    return replace(task, objects=objects, has_critic=config.has_critic)


def inspect(task: Task, evaluation: EvalConfig) -> tuple[TaskSpec, TaskSpec]:
    """The task's spec in training, and in evaluation."""
    if evaluation.video is True:  # The first trial may import MuJoCo, which then picks a back end.
        back_ends.prepare_if_possible()
    if task.members:
        each = {name: inspect(task.member(name), evaluation) for name in task.members}
        training, evaluating = ({name: pair[i] for name, pair in each.items()} for i in (0, 1))
        return multitask.join(training), multitask.join(evaluating)
    spec = inspect_task(task)
    if spec.draws_itself:
        with contextlib.suppress(InputError):  # Its images are a video too.
            return spec, _in_evaluation(task, evaluation, spec)
    spec = spec.model_copy(update={"draws_itself": False})
    return spec, _in_evaluation(task, evaluation, spec)


def _in_evaluation(task: Task, evaluation: EvalConfig, spec: TaskSpec) -> TaskSpec:
    if not evaluation.episodes or (own := task.for_evaluation(evaluation, spec)) == task:
        return spec
    found = inspect_task(own).masked_as(spec)
    check_same_spaces(spec, found, f"eval.task={own.name}" if evaluation.task else "eval.kwargs")
    return found.as_in(spec).model_copy(update={"draws_itself": spec.draws_itself})


class Inspector:
    """`inspect` as a role, for a worker. Unlike the others, it does not wait for torch to load."""

    def __init__(self, _: Setup) -> None:
        pass

    def start(self, job: Callable[[], tuple[TaskSpec, TaskSpec]]) -> tuple[TaskSpec, TaskSpec]:
        return job()
