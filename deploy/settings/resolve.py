"""Layers settings over a preset and the defaults, and checks the result."""

import functools
import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from planfleet.actors.config import ActorsConfig
from planfleet.actors.envs.suites.tasks import default_action_repeat
from planfleet.actors.keywords import is_tagged
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common.errors import InputError, nearest
from planfleet.common.protocols import Algorithm, group_of
from planfleet.common.settings import DERIVED
from planfleet.common.specs import TaskSpec
from planfleet.deploy.settings import limits, plug_ins, urls
from planfleet.deploy.settings.schema import RunConfig, all_fields, run_config_type
from planfleet.deploy.settings.sources import (
    Setting,
    objects_of,
    with_algorithm,
    with_default_algorithm,
)
from planfleet.replay.config import default_capacity

_RENDERED_FRAMES = 3
_MANY_ENVS, _USUAL_ENVS = 256, 32
_WARMUP_STEPS_PER_ENV = 50
"""With fewer, a warm-up spread over many environments sees nothing but the starts of episodes."""
_GAIL_SHARE = 0.5
_MOST_EARNING_STEPS = 10_000
"""The most steps of a data set that count. Updates for all would keep the actors waiting."""


def resolve(
    settings: Sequence[Setting], gpu: bool = False, spec: TaskSpec | None = None, data_rows: int = 0
) -> RunConfig:
    """Later settings win. `gpu` says whether there is one.

    `spec` fills in derived defaults, with `data_rows`, the places that data sets take in replay.
    """
    is_team = spec is not None and spec.team is not None
    algorithm, settings = with_algorithm(with_default_algorithm(settings, is_team))
    name = group_of(algorithm)
    given = _without_other_algorithms(_merge(settings, algorithm), name)

    learner = {key: given[key].value for key in ("learner.device", "learner.gpus") if key in given}
    gpu = gpu and learner.get("learner.device") != "cpu" and learner.get("learner.gpus") != 0
    preset = _choice(given.get("preset"), algorithm.presets)
    preset = preset or (algorithm.gpu_preset if gpu else algorithm.cpu_preset)
    preset_values = plug_ins.preset_values(algorithm, preset)
    defaults = {"preset": preset, **preset_values}
    if tasks := given_tasks(settings):
        if "env.action_repeat" not in given:
            defaults["env.action_repeat"] = _action_repeat(tasks)
        if "steps" in defaults:
            defaults["steps"] *= len(tasks)
        renders = "env.obs" in given and given["env.obs"].value != "state"
        defaults.setdefault("env.frame_stack", _RENDERED_FRAMES if renders else 1)

    if "data.path" in given and given["data.path"].value:
        defaults |= {"replay.recency": 1.0, **algorithm.data_defaults}  # A data set has no age.

    config_type = run_config_type(name, algorithm)
    of_preset = _validate(config_type, preset_values, {}).method
    defaults |= {own.key: own.value for own in implied(of_preset, given.values())}
    config = _validate(config_type, defaults, given)
    if config.rewards.gail.strength and config.data.path and not config.data.offline:
        defaults["data.demo_share"] = _GAIL_SHARE
        defaults |= {} if config.clones else {"data.first_updates": 0}  # No reward is known yet.
        config = _validate(config_type, defaults, given)
    if is_team and algorithm.team_credit is None:
        able = " or ".join(name for name, kind in ALGORITHMS.items() if kind.team_credit)
        raise InputError(
            f"task={config.task} has a team of agents, which algorithm={config.algorithm} cannot "
            f"train. Use {able}."
        )
    if spec is not None:
        defaults["actors.envs"] = _envs_per_actor(config, spec, given.get("actors.envs"))
        config = _validate(config_type, defaults, given)
        if spec.batched and config.actors.total_envs >= _MANY_ENVS and not config.data.offline:
            usual = _validate(config_type, defaults, {})
            defaults |= _for_many_envs(usual, config.actors, spec, gpu, given)
            config = _validate(config_type, defaults, given)
        derived = config.method.task_defaults(spec, config.actors.total_envs)
        derived |= config.method.preset_defaults(preset, spec)
        config = _validate(config_type, derived | defaults, given)
        derived |= _derived(config, spec, data_rows, "updates" in given)
        config = _validate(config_type, derived | defaults, given)
        config.method.check_task(spec.among[0] if spec.among else spec.one_agent)
    _check_effects(config, given, spec)
    config._objects = objects_of(settings)
    return config


def resolve_run(stored: Sequence[Setting]) -> RunConfig:
    """A run's own settings without its algorithm's, for which no code is imported."""
    own = [one for one in stored if one.key.partition(".")[0] in RunConfig.model_fields]
    config = _validate(RunConfig, {}, _merge(own))
    config._objects = objects_of(own)
    return config


def implied(method: Algorithm, changes: Iterable[Setting]) -> list[Setting]:
    """What follows for its other settings. Put them before the changes, which may set those too."""
    values = method.implied_by({setting.key: setting.value for setting in changes})
    return [Setting(key, value, "implied") for key, value in values.items()]


def given_tasks(settings: Sequence[Setting]) -> list[str]:
    return _validate(RunConfig, {}, {s.key: s for s in settings if s.key == "task"}).tasks


def _merge(
    settings: Sequence[Setting], algorithm: type[Algorithm] | None = None
) -> dict[str, Setting]:
    fields, given = all_fields(algorithm), dict[str, Setting]()
    for setting in settings:
        if setting.value == "auto" and DERIVED in fields[setting.key].metadata:
            given.pop(setting.key, None)
        else:
            earlier = given[setting.key].value if setting.key in given else None
            given[setting.key] = replace(setting, value=_overlay(earlier, setting.value))
    return given


def _overlay(earlier: Any, later: Any) -> Any:
    """`env.kwargs.a=1` keeps the other keywords, and `env.kwargs={}` clears them."""
    if all(isinstance(own, dict) and own and not is_tagged(own) for own in (earlier, later)):
        return earlier | {key: _overlay(earlier.get(key), value) for key, value in later.items()}
    return later


def _choice(setting: Setting | None, options: Mapping[str, Any]) -> str | None:
    if setting is None:
        return None
    if not isinstance(setting.value, str) or setting.value not in options:
        raise setting.error(
            f"Unknown {setting.key} {setting.value!r}. Did you mean "
            f"{nearest(str(setting.value), options)}? There are: {', '.join(options)}."
        )
    return setting.value


def _without_other_algorithms(given: dict[str, Setting], name: str) -> dict[str, Setting]:
    """One file may serve several algorithms."""
    others = {key for key in given if key.partition(".")[0] in ALGORITHMS.keys() - {name}}
    for key in sorted(others):
        if not given[key].origin:
            chosen = given["algorithm"].value if "algorithm" in given else name
            more = "" if "algorithm" in given else f" Add algorithm={key.partition('.')[0]}."
            raise InputError(f"{key} has no effect with algorithm={chosen}.{more}")
    return {key: setting for key, setting in given.items() if key not in others}


def _action_repeat(tasks: Sequence[str]) -> int:
    usual = {default_action_repeat(task): task for task in tasks}
    if len(usual) > 1:
        each = " and ".join(f"{repeat} for {task}" for repeat, task in usual.items())
        raise InputError(
            f"The tasks share env.action_repeat, whose default is {each}. Set it, or check the "
            "names with `planfleet tasks`."
        )
    return next(iter(usual))


def _envs_per_actor(config: RunConfig, spec: TaskSpec, given: Setting | None) -> int:
    if given is not None and spec.batch_size not in (None, config.actors.envs):
        raise given.error(
            f"actors.envs={config.actors.envs}, but task={config.task} makes a batch of "
            f"{spec.batch_size}. Leave actors.envs out, or give the factory a num_envs parameter."
        )
    if given is None and spec.tasks:
        return math.ceil(config.actors.envs / len(spec.tasks)) * len(spec.tasks)
    return spec.batch_size or config.actors.envs


def _for_many_envs(
    usual: RunConfig, actors: ActorsConfig, spec: TaskSpec, gpu: bool, given: dict[str, Setting]
) -> dict[str, Any]:
    """Steps are then cheap, so the same updates are spread over more of them.

    A planner's size that is given stands, with all that the preset has to go with it.
    """
    found = usual.method.many_envs_defaults(actors.total_envs, actors.envs, gpu)
    if actors.gpus == 0:  # The planner is then the CPU's.
        batch = {key: value for key, value in found.items() if key.endswith("batch_size")}
        found = usual.method.many_envs_defaults(actors.total_envs, actors.envs, False) | batch
    if any(key.endswith((".candidates", ".elites", "_candidates", ".plan")) for key in given):
        found = {key: value for key, value in found.items() if key.endswith("batch_size")}
    times = actors.total_envs // _USUAL_ENVS
    if not usual.method.data_needs(spec).rollouts and usual.updates_per_step != "free":
        found["updates_per_step"] = usual.updates_per_step / times
    return found | {"steps": usual.steps * times}


def _derived(
    config: RunConfig, spec: TaskSpec, data_rows: int, has_updates: bool
) -> dict[str, Any]:
    """Follows the algorithm's own defaults for the task."""
    needs, offline = config.method.data_needs(spec), config.data.offline
    ratio = 1.0 if needs.rollouts or config.updates_per_step == "free" else config.updates_per_step
    updates = config.updates if has_updates else math.ceil(ratio * config.steps)
    warmup = max(config.warmup_steps, _WARMUP_STEPS_PER_ENV * config.actors.total_envs)
    # An evaluation costs as much as collecting its steps, so it should not come much more often.
    every = min(max(10 * (spec.episode_steps or 500), 1000), 5000) * (len(spec.tasks) or 1)
    if config.stop_at_return is None:
        every = max(every, min((updates if offline else config.steps) // 50, 25_000))
    if needs.rollouts and not offline:  # In between, the weights stay the same.
        every = max(every, needs.rollouts.steps)
    envs = config.actors.total_envs
    own_rows = 2 if offline else default_capacity(config.steps, spec, needs, envs)
    return {
        "updates": updates,
        "warmup_steps": 0 if config.data.path or needs.rollouts else min(warmup, config.steps // 2),
        "eval.every": every,
        "replay.capacity": min(own_rows + data_rows, 2**31 - 1),
        "data.first_updates": round(ratio * min(data_rows, _MOST_EARNING_STEPS)),
    }


def _validate(
    config_type: type[RunConfig], defaults: Mapping[str, Any], given: dict[str, Setting]
) -> RunConfig:
    nested: dict[str, Any] = {}
    values = {**defaults} | {key: setting.value for key, setting in given.items()}
    for key, value in values.items():
        *groups, name = key.split(".")
        functools.reduce(lambda own, group: own.setdefault(group, {}), groups, nested)[name] = value
    try:
        config = config_type.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error, given)) from None
    limits.check(config)
    urls.refuse_credentials(config.checkpoint.mirror or "")
    return config


def _explain(error: ValidationError, given: dict[str, Setting]) -> str:
    """A line for each bad setting. One that takes several types has an error for each."""
    lines, allowed = [], dict[str, list[str]]()
    for detail in error.errors():
        message, place = detail["msg"].removeprefix("Value error, "), list(map(str, detail["loc"]))
        keys = (".".join(place[:depth]) for depth in range(1, len(place) + 1))
        if key := next((key for key in keys if key in given), None):
            allowed.setdefault(key, []).append(message.split(", unable")[0])
        else:
            lines.append(f"{message}.")
    for key, messages in allowed.items():
        rules = " or ".join(dict.fromkeys(m.removeprefix("Input should be ") for m in messages))
        rules = f"it must be {rules}" if messages[0].startswith("Input should be ") else rules
        problem = f"{key}={reprlib.repr(given[key].value)} is not valid: {rules}."
        lines.append(str(given[key].error(problem)))
    return "\n".join(lines)


def _check_effects(config: RunConfig, given: dict[str, Setting], spec: TaskSpec | None) -> None:
    """A file may hold settings for other occasions. One that was just typed is meant to matter."""
    if config.stop_at_return is not None and not config.eval.episodes:
        raise InputError("stop_at_return needs evaluation, which eval.episodes=0 turns off.")
    if config.eval.task and len(config.tasks) > 1:
        raise InputError("eval.task takes the place of one task, and this run has several.")
    if config.env.privileged_keys and not config.method.has_critic:
        able = " or ".join(name for name, kind in ALGORITHMS.items() if kind.has_critic)
        raise InputError(
            f"env.privileged_keys needs algorithm={able}: {config.algorithm} acts on all it sees."
        )
    typed = [key for key, setting in given.items() if not setting.origin]
    unused = config.unused_keys() | (config.unused_with(spec) if spec else {})
    for key in typed:
        if key in unused:
            cause = unused[key].partition("=")[0]
            is_derived = cause.endswith(".plan") and cause not in given
            more = f", the default here. Set {cause}=true" * is_derived
            raise InputError(f"{key} has no effect with {unused[key]}{more}.")
    preset = config.method.presets[config.preset]
    if "preset" in typed and preset.keys() <= given.keys():
        for key, value in preset.items():
            if given[key].origin and given[key].value != value:
                raise InputError(
                    f"preset={config.preset} has no effect: a file wins over a preset, and all "
                    f"that it sets is set already, such as {key} ({given[key].origin})."
                )
