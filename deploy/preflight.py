"""All that can be checked and decided before a run starts."""

from collections.abc import Sequence

from planfleet.actors.envs.inspection import check_same_spaces, inspect_task
from planfleet.actors.envs.tasks import Task
from planfleet.common.errors import InputError
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.placement import local_hardware
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting

_FEW_EPISODES = 3


def inspect(config: RunConfig) -> tuple[Task, TaskSpec, TaskSpec]:
    """The task, its spec in training, and its spec in evaluation."""
    if not config.task:
        raise InputError("No task was given. Try task=walker-walk; `planfleet tasks` lists more.")
    task = Task.find(config.task, config.env)
    spec = eval_spec = inspect_task(task)
    if config.eval.episodes and config.eval.kwargs:
        eval_spec = inspect_task(task.with_kwargs(config.eval.kwargs))
        check_same_spaces(spec, eval_spec, "eval.kwargs")
    return task, spec, eval_spec


def resolve_here(settings: Sequence[Setting]) -> RunConfig:
    """The settings that a run on this machine would have. Without a task, some stay `auto`."""
    draft = resolve(settings)
    spec = inspect(draft)[1] if draft.task else None
    return resolve(settings, local_hardware().gpus > 0, spec)


def warn_of_doubts(config: RunConfig, spec: TaskSpec) -> None:
    envs = config.actors.total_envs
    if spec.episode_steps and config.steps < _FEW_EPISODES * spec.episode_steps * envs:
        log.warning(
            "steps=%d gives each of the %d environments only %.1f episodes of %d steps. "
            "Raise steps, or lower actors.count or actors.envs.",
            *(config.steps, envs, config.steps / envs / spec.episode_steps, spec.episode_steps),
        )
    if config.warmup_steps > config.steps:
        log.warning(
            "warmup_steps=%d exceeds steps=%d, so nothing will be learned.",
            *(config.warmup_steps, config.steps),
        )
