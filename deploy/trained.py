"""What evaluating, loading, exporting and fine-tuning do alike with a stored policy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from planfleet.actors.envs.tasks import is_import_path
from planfleet.common.errors import InputError, Mismatch
from planfleet.common.protocols import Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.store.policy_file import StoredPolicy
from planfleet.deploy.store.run_folder import holds_run

if TYPE_CHECKING:
    from planfleet.actors.controller import Controller


def completed(
    stored: StoredPolicy, overrides: Sequence[Setting], command: str, keys: Sequence[str] = ()
) -> list[Setting]:
    """The overrides, after those that they imply. Only `keys` and the way of acting may change."""
    config = resolve(stored.settings)
    allowed = [*keys, *(f"{config.algorithm}.{key}" for key in config.method.acting_keys)]
    for setting in overrides:
        if setting.key not in allowed:
            raise setting.error(
                f"{setting.key} has no effect on {command}, which takes {', '.join(allowed)}."
            )
    implied = config.method.implied_by({setting.key: setting.value for setting in overrides})
    return [*(Setting(key, value, command) for key, value in implied.items()), *overrides]


def acting_config(stored: StoredPolicy, overrides: Sequence[Setting], command: str) -> RunConfig:
    return resolve([*stored.settings, *completed(stored, overrides, command)], spec=stored.spec)


def check_task_is_trusted(stored: StoredPolicy, given: Sequence[Setting]) -> None:
    """A file may be a stranger's. A run folder is the user's own."""
    task = resolve(stored.settings).task
    if is_import_path(task) and not holds_run(stored.path) and all(s.key != "task" for s in given):
        raise InputError(
            f"This policy's task is the code {task}, which a file alone may not run. "
            f"If you trust it, add task={task}."
        )


def controller(stored: StoredPolicy, config: RunConfig, compute: Compute) -> "Controller":
    """For one environment. It brings torch in, which a mistyped setting should not wait for."""
    from planfleet.actors.controller import Controller

    made = Controller(config.method, stored.spec, 1, compute)
    try:
        made.load(stored.weights)
    except Mismatch as error:
        raise InputError(
            f"{stored.path} does not fit task={config.task} with these settings: {error}."
        ) from None
    return made
