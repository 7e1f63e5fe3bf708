"""Checks a run's settings against its task, data and hardware, and makes its plan."""

import re
from collections.abc import Callable, Sequence

from planfleet.actors.envs.spaces import check_same_spaces
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.errors import InputError
from planfleet.common.references import is_code
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.placement.hardware import Hardware, local_hardware
from planfleet.deploy.placement.resources import place
from planfleet.deploy.settings import reward_streams
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting, with_default_algorithm
from planfleet.deploy.startup import fine_tuning
from planfleet.deploy.startup.datasets.loader import DataSetLoader
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.startup.task_specs import find_task, inspect
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.files import user_path
from planfleet.deploy.store.policy_file import read_policy
from planfleet.replay.config import least_capacity

_FEW_EPISODES = 3
Found = tuple[Task, TaskSpec, TaskSpec]
"""A task, with its specs in training and in evaluation."""


def plan_run(
    settings: Sequence[Setting],
    task: Task,
    spec: TaskSpec,
    eval_spec: TaskSpec,
    hardware: Hardware,
    loader: DataSetLoader | None,
    checkpoint: Checkpoint | None,
    resumed: bool,
) -> RunPlan:
    """Raises `InputError` for a run that could not work. One may be resumed with no checkpoint."""
    draft = resolve(settings)
    spec, eval_spec = (reward_streams.with_streams(own, draft) for own in (spec, eval_spec))
    if checkpoint is not None:
        reward_streams.check_same(checkpoint.manifest.spec, spec)
        spec, eval_spec = (own.masked_as(checkpoint.manifest.spec) for own in (spec, eval_spec))
        check_same_spaces(checkpoint.manifest.spec, spec, f"task={task.name}")
    elif path := draft.init_from:
        trained = read_policy(user_path(path)).spec
        spec, eval_spec = spec.masked_as(trained), eval_spec.masked_as(trained)
    config = resolve(settings, hardware.gpus > 0, spec, loader.rows if loader else 0)
    config.check_envs(spec)
    config.check_learners(spec)
    if resumed and not any(s.key == "replay.capacity" and not s.origin for s in settings):
        config = with_room_for_rollouts(config, spec, loader)
    _check_replay(config, spec, loader)
    if loader is not None:
        held = checkpoint.manifest.cut.end - checkpoint.manifest.cut.start if checkpoint else 0
        loader.check(config, spec, held, local=not hardware.nodes)
    placement = place(config, hardware)
    # Fixed statistics stay as they were, even if the environment's bounds have changed.
    start, obs = None, checkpoint.manifest.spec.obs if checkpoint else spec.obs
    if config.init_from and not (checkpoint and checkpoint.manifest.learner is not None):
        start, obs = fine_tuning.starting_point(config, spec)
    spec, eval_spec = (own.model_copy(update={"obs": obs}) for own in (spec, eval_spec))
    if is_code(config.algorithm) or config.rewards.own:
        _try_plug_in(config, spec, checkpoint, on_gpu=bool(placement.learner.gpus))
    _warn_of_settings(config, spec, hardware)
    return RunPlan(config, task, spec, eval_spec, placement, start, loader)


def inspected(settings: Sequence[Setting], look: Callable[[RunConfig], Found]) -> Found:
    """A team gets another default algorithm, whose preset may build its environments otherwise."""
    _, spec, _ = found = look(draft := resolve(settings))
    now = resolve(with_default_algorithm(settings, spec.team is not None))
    return found if now.algorithm == draft.algorithm else look(now)


def _look_here(config: RunConfig) -> Found:
    task = find_task(config)
    return task, *inspect(task, config.eval)


def resolve_here(settings: Sequence[Setting]) -> RunConfig:
    """The settings that a run on this machine would have. Without a task, some stay `auto`."""
    settings = fine_tuning.with_inherited(settings)
    draft = resolve(settings)
    spec = inspected(settings, _look_here)[1] if draft.task else None
    spec = spec and reward_streams.with_streams(spec, draft)
    loader = open_data(draft, None, lambda: None)
    return resolve(settings, local_hardware().gpus > 0, spec, loader.rows if loader else 0)


def open_data(
    config: RunConfig, checkpoint: Checkpoint | None, tick: Callable[[], None]
) -> DataSetLoader | None:
    """A warm start's steps are in its checkpoints, so its data sets may be gone by then."""
    data = config.data
    return (
        DataSetLoader(data.path, tick) if data.path and (data.share or checkpoint is None) else None
    )


def _try_plug_in(
    config: RunConfig, spec: TaskSpec, checkpoint: Checkpoint | None, on_gpu: bool
) -> None:
    """The trial is on this machine's CPU, where code that needs a GPU may fail for that alone."""
    from planfleet.deploy.startup.plug_in_trial import try_out

    try:
        try_out(config, spec, checkpoint)
    except InputError as error:
        if not on_gpu or not re.search("(?i)cuda|gpu|device|memory", str(error)):
            raise
        log.warning("On a CPU, %s", error)


def _check_replay(config: RunConfig, spec: TaskSpec, loader: DataSetLoader | None) -> None:
    needs = config.method.data_needs(spec)
    config.replay.check_transforms(config.task_label, spec, needs)
    config.replay.check_hindsight(config.task_label, spec, needs, config.env.action_repeat)
    if needs.rollouts is None or config.data.offline:
        return
    if config.data.path and not config.data.share:
        raise InputError(
            f"{config.algorithm} learns from its own steps, and can only imitate a data set. "
            "Give that a data.demo_share above 0."
        )
    least = with_room_for_rollouts(config, spec, loader).replay.capacity
    if config.replay.capacity < least:
        raise InputError(
            f"replay.capacity={config.replay.capacity:,} may not hold a rollout of "
            f"{needs.rollouts.steps:,} steps. Raise it to {least:,}."
        )


def with_room_for_rollouts(
    config: RunConfig, spec: TaskSpec, loader: DataSetLoader | None
) -> RunConfig:
    """More environments, or longer rollouts, need a larger replay than a run began with."""
    rollouts = config.method.data_needs(spec).rollouts
    if rollouts is None or config.data.offline:
        return config
    least = least_capacity(rollouts, spec, config.actors.total_envs) + (
        loader.rows if loader else 0
    )
    replay = config.replay.model_copy(update={"capacity": max(config.replay.capacity, least)})
    return config.model_copy(update={"replay": replay})


def _warn_of_settings(config: RunConfig, spec: TaskSpec, hardware: Hardware) -> None:
    if hardware.gpu_fault and config.learner.device == "auto":
        log.warning("The run uses the CPU, since %s", hardware.gpu_fault)
    if config.data.offline:
        return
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
