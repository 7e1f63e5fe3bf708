"""`init_from`: a new run that starts with a trained policy's weights and settings."""

from collections.abc import Sequence

from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.reports import log
from planfleet.common.specs import ObsSpec, TaskSpec
from planfleet.deploy.settings.resolve import given_tasks, implied, resolve
from planfleet.deploy.settings.schema import FIXED_IN_ENV, RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import trained
from planfleet.deploy.store.files import user_path
from planfleet.deploy.store.policy_file import StoredPolicy

_OF_INPUTS = [f"env.{key}" for key in FIXED_IN_ENV if key != "action_repeat"]


def with_inherited(given: Sequence[Setting]) -> list[Setting]:
    """The policy's settings, under those given.

    Naming a preset sets the algorithm's aside, but for the networks' form if it is the policy's own
    preset, which may have changed since. Naming another task keeps only those of `env` that decide
    what the networks see and predict.
    """
    last = {setting.key: setting.value for setting in given}
    if not isinstance(path := last.get("init_from"), str):
        return list(given)
    stored = trained.read(user_path(path), given)
    before = resolve(stored.settings)
    groups, keys = ["algorithm"], [*_OF_INPUTS]
    if last.get("preset", "auto") == "auto":
        groups += "preset", before.group
        given = [setting for setting in given if setting.key != "preset"]
    elif last["preset"] == before.preset:
        keys += [f"{before.group}.{key}" for key in before.method.fixed_keys]
    if given_tasks(given) in ([], before.tasks):
        groups += "task", "env"
    inherited = [s for s in stored.settings if s.key.split(".")[0] in groups or s.key in keys]
    follow = implied(before.method, given) if before.group in groups else []
    trained.check_trusted([*inherited, *given])
    return [*inherited, *follow, *given]


def starting_point(config: RunConfig, spec: TaskSpec) -> tuple[Arrays, dict[str, ObsSpec]]:
    """The first weights, and the observation's parts as those must see them.

    They are tried here, so that a mismatch is bad input and not a failed learner.
    """
    assert config.init_from is not None
    own = Setting("algorithm", config.algorithm, objects=config.objects)
    stored = trained.read(user_path(config.init_from), [own])
    _check_tasks(stored, list(spec.tasks))
    as_stored = spec.model_copy(update={"streams": stored.spec.streams})
    trained.controller(stored._replace(spec=as_stored), config, Compute())
    before = resolve(stored.settings).method
    for key in config.method.fixed_keys:
        if (old := getattr(before, key)) != (new := getattr(config.method, key)):
            log.warning(
                "The policy was trained with %s.%s=%s, and its weights may not suit %s.",
                *(config.group, key, old, new),
            )
    if stored.spec.one_agent.action != spec.one_agent.action:
        log.warning(
            "The policy's actions were %s, and this task's are %s. It now acts in the new ranges.",
            *(stored.spec.one_agent.action, spec.one_agent.action),
        )
    return stored.weights.arrays, _as_trained(spec.obs, stored, config)


def _check_tasks(stored: StoredPolicy, now: list[str]) -> None:
    """A policy of several tasks knows them by their places."""
    before = list(stored.spec.tasks)
    if len(before) != len(now):
        counts = f"{stored.path} has {len(before) or 1}, this run {len(now) or 1}"
        raise InputError(f"Fine-tuning keeps the count of tasks: {counts}.")
    for old, new in zip(before, now, strict=True):
        if new != old and new in before:
            raise InputError(f"{new} must keep its place in the policy's {', '.join(before)}.")
        if new != old:
            log.warning("%s starts from what the policy knows of %s.", new, old)


def _as_trained(
    parts: dict[str, ObsSpec], stored: StoredPolicy, config: RunConfig
) -> dict[str, ObsSpec]:
    """In the policy's order, and with its fixed statistics unless the user has given others."""
    before, old_env = stored.spec.obs, resolve(stored.settings).env
    if parts.keys() != before.keys():
        log.warning(
            "The policy observed %s, and this task has %s. They are matched in this order.",
            *(list(before), list(parts)),
        )
        return parts
    kept = [
        field
        for field in ("mean", "std")
        if all(getattr(config.env, k) == getattr(old_env, k) for k in ("normalize", f"obs_{field}"))
    ]
    return {
        name: parts[name].model_copy(update={field: getattr(old, field) for field in kept})
        if parts[name].shape == old.shape
        else parts[name]
        for name, old in before.items()
    }
