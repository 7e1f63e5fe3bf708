"""From settings to a finished run. Bad input is refused before Ray starts or a folder is made."""

import contextlib
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from planfleet.actors.envs import process_state
from planfleet.common.errors import InputError
from planfleet.deploy.console.notices import Notices, showing_notices
from planfleet.deploy.console.output import say
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.runtimes.sites import open_site
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import fine_tuning, preflight, resuming
from planfleet.deploy.store import curriculum, lock, run_folder
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.files import writing_to
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.supervisor import callbacks
from planfleet.deploy.supervisor.fault_monitor import check_earlier_ending
from planfleet.deploy.supervisor.loop import Supervisor
from planfleet.deploy.supervisor.role_manager import RoleManager

Outcome = tuple[Path, dict[str, Any]]
"""A run's folder and summary."""


def launch(settings: Sequence[Setting]) -> Outcome:
    last = {setting.key: setting.value for setting in settings}
    if last.get("resume") == "auto":
        if not last.get("run_dir"):
            raise InputError("resume=auto needs a run_dir, in which to look for the run.")
        run_dir = last["run_dir"]
        if isinstance(run_dir, str) and run_folder.holds_run(run_folder.location(run_dir)):
            return resume(run_dir, [setting for setting in settings if setting.key != "run_dir"])
    started, settings = time.monotonic(), fine_tuning.with_inherited(settings)
    run_folder.check_usable(resolve(settings).run_dir)
    with showing_notices() as notices, process_state.restored():
        return _run(settings, started, notices)


def resume(run_dir: str | os.PathLike[str], given: Sequence[Setting]) -> Outcome:
    started, folder = time.monotonic(), run_folder.existing(run_dir)
    for setting in given:
        if setting.key == "run_dir" and not setting.origin:
            raise InputError(f"run_dir has no effect: a run goes on in its own folder, {folder}.")
    with showing_notices() as notices, process_state.restored(), lock.holding(folder) as held:
        summary = run_folder.read_summary(folder)
        settings = resuming.settings_for(folder, given)
        config = resolve(settings)
        if why := resuming.why_finished(summary, config):
            stored = [setting for setting in settings if setting.origin]
            resuming.repair_policy_file(folder, summary, resolve(stored))
            typed = {s.key for s in settings if not s.origin} - {"run_dir", "resume"}
            idle = f" Until then, these have no effect: {', '.join(sorted(typed))}." * bool(typed)
            say(f"The run has finished: {why}.{idle}")
            return folder, summary
        check_earlier_ending(summary, config.steps)
        checkpoint = resuming.checkpoint_of(held, summary, config)
        resuming.check_effects(settings, config, checkpoint)
        return _run(settings, started, notices, held, checkpoint)


def _run(
    settings: Sequence[Setting],
    started: float,
    notices: Notices,
    folder: lock.HeldFolder | None = None,
    checkpoint: Checkpoint | None = None,
) -> Outcome:
    """Without a folder it claims one, but only once the roles that train are up."""
    draft, stop, start_folder = resolve(settings), StopRequest(), Path.cwd()
    functions = callbacks.find(draft)
    attributes = curriculum.read(checkpoint.run_dir) if checkpoint else {}
    loader = preflight.open_data(draft, checkpoint, stop.check)
    with open_site(draft, stop) as site, contextlib.ExitStack() as stack:
        found, resumed = site.inspect(draft), folder is not None
        run_plan = preflight.plan_run(
            settings, *found, site.hardware(), loader, checkpoint, resumed
        )
        run_plan = replace(run_plan, attributes=attributes)
        say(f"{run_plan}" + (f", resuming from step {checkpoint.steps:,}" if checkpoint else ""))
        config = run_plan.config
        counters = checkpoint.manifest.counters.model_copy() if checkpoint else Counters()
        roles = RoleManager(site, run_plan, counters, stop)
        stack.callback(roles.close)
        roles.start(checkpoint)

        folder = folder or stack.enter_context(run_folder.claim(config, start_folder))
        notices.keep_in(folder)
        with writing_to(folder):
            run_folder.write_config(folder, config)
            if checkpoint is None:  # The run starts over, and so does its curriculum.
                curriculum.forget(folder)
            say(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
            summary = Supervisor(roles, folder, checkpoint, stop, started, functions).run()
        return Path(folder), summary
