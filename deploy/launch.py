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
from planfleet.deploy.runtimes.sites import SiteOpener, open_site
from planfleet.deploy.settings import reward_streams
from planfleet.deploy.settings.resolve import resolve, resolve_run
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import TYPED_AGAIN, Setting
from planfleet.deploy.settings.urls import is_url
from planfleet.deploy.startup import fine_tuning, preflight, resuming
from planfleet.deploy.store import curriculum, identity, lock, run_folder
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.files import writing_to
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.store.mirror import downloading
from planfleet.deploy.store.mirror.storage import Storage
from planfleet.deploy.supervisor import callbacks
from planfleet.deploy.supervisor.fault_monitor import check_earlier_ending
from planfleet.deploy.supervisor.loop import Supervisor
from planfleet.deploy.supervisor.mirroring import Mirroring
from planfleet.deploy.supervisor.role_manager import RoleManager
from planfleet.deploy.supervisor.wandb import link

Outcome = tuple[Path, dict[str, Any]]
"""A run's folder and summary."""
_OF_COPIES = ("checkpoint.mirror", "wandb.project", "wandb.entity", "wandb.group")


def launch(settings: Sequence[Setting], opening: SiteOpener = open_site) -> Outcome:
    last = {setting.key: setting.value for setting in settings}
    run_dir, mirror = last.get("run_dir"), last.get("checkpoint.mirror")
    if is_url(run_dir):
        raise InputError("run_dir is a folder on this machine. A URL goes in checkpoint.mirror.")
    if last.get("resume") == "auto":
        if not run_dir:
            raise InputError("resume=auto needs a run_dir, in which to look for the run.")
        if isinstance(run_dir, str) and _finds_run(run_folder.location(run_dir), mirror):
            return resume(run_dir, [own for own in settings if own.key != "run_dir"], opening)
    started, settings = time.monotonic(), fine_tuning.with_inherited(settings)
    run_folder.check_usable((draft := resolve(settings)).run_dir)
    if draft.checkpoint.mirror:
        downloading.check_unused(draft.checkpoint.mirror, run_folder.location(draft.run_dir))
    with showing_notices() as notices, process_state.restored():
        return _run(settings, opening, started, notices)


def _finds_run(folder: Path, mirror: Any) -> bool:
    """If only the mirror has it, it is fetched. An outage must not make it start over."""
    if run_folder.holds_run(folder):
        return True
    with showing_notices():
        return bool(mirror) and isinstance(mirror, str) and downloading.restore(mirror, folder)


def _resume_mirror(url: str, given: Sequence[Setting]) -> Outcome:
    named = [setting.value for setting in given if setting.key == "run_dir" and setting.value]
    folder = run_folder.location(
        str(named[-1]) if named else f"runs/{downloading.folder_name(url)}"
    )
    is_another = run_folder.holds_run(folder) and _stored_mirror(folder) != url.rstrip("/")
    if (is_another and not Storage(url).contents_soon().holds_run) or not _finds_run(folder, url):
        raise InputError(f"{url} holds no run.")
    others = [setting for setting in given if setting.key != "run_dir"]
    return resume(folder, [Setting("checkpoint.mirror", url, TYPED_AGAIN), *others])


def _stored_mirror(folder: Path) -> str:
    return (resolve_run(run_folder.read_settings(folder)).checkpoint.mirror or "").rstrip("/")


def resume(
    run_dir: str | os.PathLike[str], given: Sequence[Setting], opening: SiteOpener = open_site
) -> Outcome:
    if is_url(run_dir):
        return _resume_mirror(str(run_dir), given)
    started, folder = time.monotonic(), run_folder.existing(run_dir)
    for setting in given:
        if setting.key == "run_dir" and not setting.origin:
            raise InputError(f"run_dir has no effect: a run goes on in its own folder, {folder}.")
    with showing_notices() as notices, process_state.restored(), lock.holding(folder) as held:
        summary = run_folder.read_summary(folder)  # It refuses a newer version.
        with writing_to(folder):
            identity.part_from_original(folder)
        config = resolve(settings := resuming.settings_for(folder, given))
        if config.checkpoint.mirror:
            downloading.catch_up(config.checkpoint.mirror, folder)
            summary = run_folder.read_summary(folder)
            config = resolve(settings := resuming.settings_for(folder, given))
        if why := resuming.why_finished(summary, config):
            stored = [setting for setting in settings if setting.origin]
            resuming.repair_policy_file(folder, summary, resolve(stored))
            typed = {s.key for s in settings if not s.origin} - {"run_dir", "resume", *_OF_COPIES}
            idle = f" Until then, these have no effect: {', '.join(sorted(typed))}." * bool(typed)
            say(f"The run has finished: {why}.{idle}")
            link.check(config.wandb)
            with contextlib.ExitStack() as stack:
                _start_copies(stack, config, held)  # They may have been behind.
            return folder, summary
        check_earlier_ending(summary, config.steps)
        checkpoint = resuming.checkpoint_of(held, summary, config)
        resuming.check_effects(settings, config, checkpoint)
        return _run(settings, opening, started, notices, held, checkpoint)


def _run(
    settings: Sequence[Setting],
    opening: SiteOpener,
    started: float,
    notices: Notices,
    folder: lock.HeldFolder | None = None,
    checkpoint: Checkpoint | None = None,
) -> Outcome:
    """Without a folder it claims one, but only once the roles that train are up."""
    draft, stop, start_folder = resolve(settings), StopRequest(), Path.cwd()
    functions = callbacks.find(draft)
    link.check(draft.wandb)
    reward_streams.find(draft)
    attributes = curriculum.read(checkpoint.run_dir) if checkpoint else {}
    loader = preflight.open_data(draft, checkpoint, stop.check)
    with opening(draft, stop) as site, contextlib.ExitStack() as stack:
        found, resumed = preflight.inspected(settings, site.inspect), folder is not None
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
            _start_copies(stack, config, folder)
            stack.callback(roles.close)  # Before the copies are waited for.
            say(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
            summary = Supervisor(roles, folder, checkpoint, stop, started, functions).run()
        return Path(folder), summary


def _start_copies(stack: contextlib.ExitStack, config: RunConfig, folder: lock.HeldFolder) -> None:
    """The mirror ends last, so that it holds how far W&B has come."""
    with writing_to(folder):
        if config.checkpoint.mirror:
            stack.callback(Mirroring(config.checkpoint.mirror, folder).close)
        if config.wandb.project:
            stack.callback(link.Link(config, folder).close)
