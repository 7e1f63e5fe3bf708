"""What evaluating, loading, exporting and fine-tuning do alike with a stored policy."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planfleet.common import multitask
from planfleet.common.errors import InputError, Mismatch
from planfleet.common.protocols import Compute, group_of
from planfleet.common.references import find, is_code, is_in_memory, look_in
from planfleet.common.reports import log
from planfleet.deploy.settings import code
from planfleet.deploy.settings.dialect import to_text
from planfleet.deploy.settings.resolve import given_tasks, implied, resolve, resolve_run
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting, objects_of, stored_group, with_algorithm
from planfleet.deploy.store import policy_file, run_folder
from planfleet.deploy.store.policy_file import StoredPolicy

if TYPE_CHECKING:
    from planfleet.actors.controller import Controller


def read(path: Path, given: Sequence[Setting], which: Any = "last") -> StoredPolicy:
    """A file, or the `last` or `best` policy of a run, with any algorithm that is given for it.

    A run folder is the user's own, and a file may be a stranger's. With `which` of None, it takes
    the last, and says so if that is far worse than the best.
    """
    is_run = run_folder.holds_run(path)
    if which not in (None, "last", "best"):
        raise InputError(f"policy={which!r} must be last or best.")
    if which == "best" and not path.is_dir():
        raise InputError(f"policy=best chooses within a run folder, and {path} is none.")
    if which == "best" and not (path / policy_file.BEST).exists():
        raise InputError(f"{path} has no best policy, since no evaluation of it has ended.")
    name = policy_file.BEST if which == "best" else policy_file.NAME
    stored = policy_file.read_policy(path, name, trusted=is_run)
    if which is None and is_run and (note := run_folder.read_notes(path).get("last_policy")):
        log.warning("%s", note)
    return _with_given_algorithm(stored, given)


def _with_given_algorithm(stored: StoredPolicy, given: Sequence[Setting]) -> StoredPolicy:
    """Any with the same settings will do, such as a subclass that plans in another way."""
    named = [setting for setting in given if setting.key == "algorithm"][-1:]
    before = stored_group(stored.settings)
    if named and group_of(with_algorithm(named)[0]) != before:
        raise InputError(f"{stored.path} is a policy of {before}, not of {named[0].value}.")
    return stored._replace(settings=with_algorithm([*stored.settings, *named])[1])


def completed(
    stored: StoredPolicy, overrides: Sequence[Setting], command: str, keys: Sequence[str] = ()
) -> list[Setting]:
    """The overrides, after those that they imply. Only `keys` and the way of acting may change."""
    config = resolve(stored.settings)
    overrides = with_algorithm([*stored.settings, *overrides])[1][len(stored.settings) :]
    overrides = in_stored_places(stored.settings, overrides)
    allowed = [*keys, "algorithm", *(f"{config.group}.{key}" for key in config.method.acting_keys)]
    for setting in overrides:
        if setting.key not in allowed:
            raise setting.error(
                f"{setting.key} has no effect on {command}, which takes policy, "
                f"{', '.join(allowed)}."
            )
    return [*implied(config.method, overrides), *overrides]


def for_acting(
    path: Path, overrides: Sequence[Setting], command: str, which: Any = None
) -> tuple[StoredPolicy, RunConfig]:
    """For a command that builds no environment."""
    stored, overrides = narrowed(read(path, overrides, which), overrides, command)
    settings = [*stored.settings, *completed(stored, overrides, command, ["env.max_action_change"])]
    config = resolve(settings, spec=stored.spec)
    spec = stored.spec.limited(config.env.max_action_change)
    return stored._replace(settings=settings, spec=spec), config


def in_stored_places(stored: Sequence[Setting], given: Sequence[Setting]) -> list[Setting]:
    """Several tasks keep their names. One that was only in memory is known by its place."""
    before, now = given_tasks(stored), given_tasks(given)
    moved = [(old, new) for old, new in zip(before, now, strict=False) if old != new]
    if len(before) != len(now) or len(now) < 2 or not moved:
        return list(given)
    if any(not is_in_memory(old) or new in before or not is_code(new) for old, new in moved):
        return list(given)
    look_in(Path.cwd())
    objects = objects_of(given)
    objects |= {old: find("task", new, objects) for old, new in moved}
    return [*(own for own in given if own.key != "task"), Setting("task", before, objects=objects)]


def chosen_tasks(own: Sequence[str], overrides: Sequence[Setting]) -> list[str]:
    """Those of a run's tasks that the overrides name, or else all."""
    names = given_tasks(overrides)
    if len(own) == len(names) == 1 and is_in_memory(own[0]):
        return list(own)
    for name in names:
        if len(names) < len(own) and f"{name[:-1]} #2>" in own and name in objects_of(overrides):
            raise InputError(f"That task could be any of several. Name one: {', '.join(own)}.")
        if name not in own:
            raise InputError(f"task={name} is not among those trained on: {', '.join(own)}.")
    return names or list(own)


def chosen_task(own: Sequence[str], overrides: Sequence[Setting], command: str) -> str:
    """The one task that the overrides name, or the only one there is."""
    name, *others = chosen_tasks(own, overrides)
    if others:
        raise InputError(f"{command} needs one of {', '.join(own)}. Add it, such as task={name}.")
    return name


def narrowed(
    stored: StoredPolicy, overrides: Sequence[Setting], command: str
) -> tuple[StoredPolicy, list[Setting]]:
    """The policy as one of the task that the overrides name, and the other overrides."""
    name = chosen_task(resolve(stored.settings).tasks, overrides, command)
    if stored.spec.tasks:
        trusted = all(own.trusted for own in stored.settings) or bool(given_tasks(overrides))
        objects = objects_of(overrides)
        settings = [*stored.settings, Setting("task", name, command, objects, trusted)]
        stored = stored._replace(settings=settings, spec=multitask.alone(stored.spec, name))
    return stored, [setting for setting in overrides if setting.key != "task"]


def refuse_several_tasks(overrides: Sequence[Setting]) -> None:
    """A policy of one task may play another that has its spaces, but not several."""
    if len(names := given_tasks(overrides)) > 1:
        raise InputError(f"This policy has one task, so name one at a time, not {len(names)}.")


def check_trusted(settings: Sequence[Setting]) -> None:
    """Refuses to build environments with code that only a policy file names."""
    settings = [own for own in settings if own.key != "task" or given_tasks([own])]
    vouched = resolve_run([setting for setting in settings if setting.trusted])
    known = {reference.name for reference in code.of_environments(vouched)}
    config = resolve_run(settings)
    whole = {"task": config.task_label, "env.wrappers": to_text(config.env.wrappers)}
    for key, name, _ in code.of_environments(config):
        if name not in known and not is_in_memory(name):
            typed = f"{key}={whole.get(key) or to_text({'!object': [name]})}"
            raise InputError(
                f"This policy's {key} is the code {name}, which a file alone may not run. "
                f"If you trust it, add {shlex.quote(typed)}."
            )


def controller(stored: StoredPolicy, config: RunConfig, compute: Compute) -> "Controller":
    """For one environment. It brings torch in, which a mistyped setting should not wait for."""
    from planfleet.actors.controller import Controller

    made = Controller(config.method, stored.spec, 1, compute)
    try:
        made.load(stored.weights)
    except Mismatch as error:
        raise InputError(
            f"{stored.path} does not fit task={config.task_label} with these settings: {error}."
        ) from None
    return made
