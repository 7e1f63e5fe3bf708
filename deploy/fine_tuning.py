"""`init_from`: a new run that starts with a trained policy's weights and settings."""

from collections.abc import Sequence

from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.specs import TaskSpec
from planfleet.deploy import trained
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import FIXED_IN_ENV, RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.store.files import user_path
from planfleet.deploy.store.policy_file import read_policy

_OF_INPUTS = [f"env.{key}" for key in FIXED_IN_ENV if key != "action_repeat"]


def with_inherited(given: Sequence[Setting]) -> list[Setting]:
    """The policy's settings, under those given.

    Naming a preset sets the algorithm's aside. Naming another task keeps only those of `env` that
    decide what the networks see and predict.
    """
    last = {setting.key: setting.value for setting in given}
    if not isinstance(path := last.get("init_from"), str):
        return list(given)
    stored = read_policy(user_path(path))
    trained.check_task_is_trusted(stored, given)
    before = resolve(stored.settings)
    if last.get("algorithm", before.algorithm) != before.algorithm:
        raise InputError(f"{path} is a policy of {before.algorithm}, not of {last['algorithm']}.")
    groups = ["algorithm"]
    if last.get("preset", "auto") == "auto":
        groups += "preset", before.algorithm
        given = [setting for setting in given if setting.key != "preset"]
    if last.get("task", before.task) == before.task:
        groups += "task", "env"
    inherited = [s for s in stored.settings if s.key.split(".")[0] in groups or s.key in _OF_INPUTS]
    return [*inherited, *given]


def first_weights(config: RunConfig, spec: TaskSpec) -> Arrays | None:
    """They are tried here, so that a mismatch is bad input and not a failed learner."""
    if config.init_from is None:
        return None
    stored = read_policy(user_path(config.init_from))
    trained.controller(stored._replace(spec=spec), config, Compute())
    return stored.weights.arrays
