"""What a run goes on with: its stored settings under new ones, and its checkpoint."""

import contextlib
import operator
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute, group_of
from planfleet.common.references import is_code, is_in_memory
from planfleet.common.reports import log
from planfleet.common.settings import DERIVED
from planfleet.deploy.settings.data import DataConfig
from planfleet.deploy.settings.dialect import to_text
from planfleet.deploy.settings.resolve import implied, resolve, resolve_run
from planfleet.deploy.settings.schema import RunConfig, all_fields
from planfleet.deploy.settings.sources import TYPED_AGAIN, Setting, stored_group, with_algorithm
from planfleet.deploy.startup import trained
from planfleet.deploy.store import policy_file, run_folder
from planfleet.deploy.store.checkpoint import FOLDER, Checkpoint
from planfleet.deploy.store.files import Damaged, writing_to
from planfleet.deploy.store.recovery import latest_checkpoint


def settings_for(folder: Path, given: Sequence[Setting]) -> list[Setting]:
    """What was derived when the run began stays as it is, also where `auto` is given again."""
    stored = _with_code_given_again(run_folder.read_settings(folder), given)
    given = trained.in_stored_places(stored, given)
    fixed = (before := resolve(stored)).fixed_values()
    if not fixed["task"]:
        raise InputError(f"{folder / run_folder.CONFIG} is damaged: it names no task.")
    # These choose the defaults and the keys there are, so they are compared before they are read.
    chosen = (s for s in given if s.key == "algorithm" or (s.key == "preset" and s.value != "auto"))
    check_unchanged(fixed, {s.key: s.value for s in chosen})
    algorithm, given = with_algorithm([*(s for s in stored if s.key == "algorithm"), *given])
    fields, given = all_fields(algorithm), [s for s in given if s.key != "algorithm"]
    new = [s for s in given if s.value != "auto" or DERIVED not in fields[s.key].metadata]
    new = [s for s in new if s.key != "preset"] + [Setting("run_dir", str(folder))]
    stored += implied(before.method, new)
    # What is typed again as it is stored need not matter, like the lines of a file.
    quiet = [replace(s, origin=s.origin or TYPED_AGAIN) for s in new]
    now = resolve([*stored, *quiet])
    check_unchanged(fixed, now.fixed_values())
    _check_data(before.data, now.data)
    pairs = zip(new, quiet, strict=True)
    return [*stored, *(b if _repeats(a.key, before, now) else a for a, b in pairs)]


def _with_code_given_again(stored: list[Setting], given: Sequence[Setting]) -> list[Setting]:
    """An algorithm that was only in memory must be, before the stored settings can be read."""
    named = [setting for setting in given if setting.key == "algorithm"][-1:]
    if not named or not is_in_memory(name := resolve_run(stored).algorithm):
        return stored
    if group_of(with_algorithm(named)[0]) != stored_group(stored) or not is_code(named[0].value):
        raise InputError(f"The run was trained with algorithm={name}, not {named[0].value}.")
    return [*stored, replace(named[0], origin=TYPED_AGAIN)]


def _repeats(key: str, before: RunConfig, now: RunConfig) -> bool:
    with contextlib.suppress(AttributeError):  # It is another algorithm's.
        return operator.attrgetter(key)(before) == operator.attrgetter(key)(now)
    return False


def _check_data(before: DataConfig, now: DataConfig) -> None:
    """Data sets that are read at each start may have moved, or changed."""
    if before.use != now.use:
        raise InputError(
            f"A run that began with {before.use} cannot go on with {now.use}. "
            "Start a new one, with init_from."
        )
    check_unchanged(*({"data.first_updates": data.first_updates} for data in (before, now)))
    # A folder that is gone by now has not been made absolute.
    old, new = ([Path(name).absolute() for name in data.path] for data in (before, now))
    if not now.share and old != new:
        raise InputError("data.path has no effect: a warm start is read only when its run begins.")


def check_unchanged(before: dict[str, Any], now: dict[str, Any]) -> None:
    """What was only in memory may come back under any name."""
    for key, value in now.items():
        old = before.get(key, value)
        if old != value and not (key in ("task", "algorithm") and is_in_memory(str(old))):
            raise InputError(
                f"{key} cannot change in a run: it was trained with {key}={to_text(before[key])}, "
                f"not {to_text(value)}. Start a new run for that."
            )


def why_finished(summary: dict[str, Any], config: RunConfig) -> str | None:
    """None if these settings leave the run something to do."""
    if summary.get("status") != "finished":
        return None
    goal, score = config.stop_at_return, summary["eval_return"]
    if goal is not None and score is not None and score >= goal:
        return f"it reached stop_at_return={goal:g}. To go on, raise that or set it to null"
    unit = config.clock_unit
    if summary[unit] >= config.length and summary["reason"] == unit:
        return f"it has its {summary[unit]:,} {unit}. To go on, raise {unit}"
    return None


def repair_policy_file(folder: Path, summary: dict[str, Any], config: RunConfig) -> None:
    """Writes a finished run's policy file again if it is damaged, since nothing else would."""
    if _whole(folder / policy_file.NAME):
        return
    best = _whole(folder / policy_file.BEST)
    if best and summary["reason"] == "stop_at_return":
        content = best.spec, best.weights, best.score
    elif checkpoint := latest_checkpoint(folder, salvage=True):
        from planfleet.learner.learner import Learner

        learner = Learner(config.method, checkpoint.manifest.spec.one_agent, config.seed, Compute())
        learner.restore(checkpoint.manifest.updates, checkpoint.learner_state() or learner.state())
        content = checkpoint.manifest.spec, learner.weights(), None
    else:
        raise InputError(f"{folder} has neither a whole policy, nor a checkpoint to make one from.")
    with writing_to(folder):
        policy_file.write_policy(folder / policy_file.NAME, config, *content)
    log.error("%s was damaged or missing, and has been written again.", policy_file.NAME)


def _whole(path: Path) -> policy_file.StoredPolicy | None:
    with contextlib.suppress(Damaged):
        return policy_file.read_policy(path) if path.exists() else None
    return None


def check_effects(
    settings: Sequence[Setting], config: RunConfig, checkpoint: Checkpoint | None
) -> None:
    """Refuses typed settings that only concern a run's beginning."""
    if checkpoint is None:
        return
    manifest, passed = checkpoint.manifest, {}
    if manifest.learner is not None:
        keys = (f"{config.group}.{key}" for key in config.method.initial_keys)
        passed = dict.fromkeys(keys, "it goes on from what it has learned")
    if manifest.updates and config.warmup_steps <= manifest.cut.steps:
        passed["warmup_steps"] = f"it has taken {manifest.cut.steps:,} steps"
    if not config.data.share:
        passed |= dict.fromkeys(["data.clip_actions", "data.skip_broken"], "it has read its data")
    for setting in settings:
        if setting.key in passed and not setting.origin:
            raise InputError(f"{setting.key} has no effect on this run: {passed[setting.key]}.")


def checkpoint_of(
    held: os.PathLike[str], summary: dict[str, Any], config: RunConfig
) -> Checkpoint | None:
    """None if the run never got as far as one, and so has nothing to lose by starting over."""
    checkpoint, folder = latest_checkpoint(held, salvage=True), Path(held)
    if checkpoint is not None:
        check_unchanged(checkpoint.manifest.settings, config.fixed_values())
    elif summary.get("checkpoint_steps") is not None:
        raise InputError(
            f"{folder} had a checkpoint at step {summary['checkpoint_steps']}, but "
            f"{folder / FOLDER} holds none now. Put it back, or start a new run."
        )
    elif not (folder / run_folder.SUMMARY).exists() and (folder / policy_file.NAME).exists():
        raise InputError(f"{folder} holds a policy, but no checkpoint to go on from.")
    else:
        log.error("The run ended before its first checkpoint, so it starts from step 0.")
    return checkpoint
