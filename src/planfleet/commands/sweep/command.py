"""From a sweep's settings to its table and its figure. Bad input is refused before any trial."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planfleet.actors.envs import process_state
from planfleet.commands.results.figure import plot
from planfleet.commands.results.table import compare
from planfleet.commands.sweep.axes import Axes
from planfleet.commands.sweep.candidates import Space
from planfleet.commands.sweep.record import Record
from planfleet.commands.sweep.trials import ORIGIN, Planner, Trial
from planfleet.common.errors import InputError, require_extra
from planfleet.common.machine import cpu_count
from planfleet.common.reports import log
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.console.output import say
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.runtimes.sites import has_cluster, open_site
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.store import lock, run_folder
from planfleet.deploy.store.files import user_path, writing_to

TABLE, FIGURE = "results.csv", "curves.png"
_NEED_RAY = ("learner.count", "actors.cpus", "actors.resources", "actors.timeout_seconds")


def sweep(
    given: Sequence[Setting],
    axes: Axes,
    out: str | os.PathLike[str],
    draws: int | None,
    prunes: bool,
) -> list[tuple[Path, dict[str, Any]]]:
    """Returns each trial's folder and summary."""
    folder = user_path(out).absolute()
    _check(given, axes, folder)
    mirror = {setting.key: setting.value for setting in given}.get("checkpoint.mirror")
    with showing_notices():
        record = Record(folder, mirror if isinstance(mirror, str) else None)
    space = Space(given, axes, record, draws)
    configs = [_draft(trial) for trial in _to_check(space)]
    if searches := draws is not None or prunes:
        require_extra("sweep", "A search, or pruning,", "optuna")
        if not all(config.eval.episodes for config in configs):
            raise InputError(
                "A search, or pruning, needs evaluation, which eval.episodes=0 turns off."
            )
    if "runtime" not in (keys := {*axes, *(setting.key for setting in given)}):
        runtime = "inline" if _suits_inline(configs, keys, space.trial_count) else "ray"
        space = Space([Setting("runtime", runtime, ORIGIN), *given], axes, record, draws)
        configs = [config.model_copy(update={"runtime": runtime}) for config in configs]

    from planfleet.commands.sweep.loop import Loop
    from planfleet.deploy.runtimes.on_ray.shipping import check_sendable

    for config in configs:
        check_sendable(config)
    stop, leading = StopRequest(), max(configs, key=lambda config: config.runtime == "ray")
    with showing_notices(), process_state.restored():
        with open_site(leading, stop) as site, contextlib.ExitStack() as stack:
            planner = Planner(site)
            for trial in _to_check(space):
                stop.check()
                planner.plan(trial)
            with writing_to(folder):
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock.holding(folder))
            say(f"{space.trial_count} trials in {folder}")
            loop = Loop(space, planner, _study(space) if searches else None, prunes)
            loop.run(stop)
        _show_results(loop.trials, folder, all(config.eval.episodes for config in configs))
    return [(own.folder, _summary(own, loop.failures, space.pruned)) for own in loop.trials]


def _check(given: Sequence[Setting], axes: Axes, folder: Path) -> None:
    typed = {setting.key for setting in given if not setting.origin}
    for key in sorted((typed | axes.keys()) & {"run_dir", "resume"}):
        raise InputError(
            f"{key} has no effect on a sweep, whose trials are under --out, and resume."
        )
    for key in sorted(typed & axes.keys()):
        raise InputError(f"{key} is both set and varied. Leave one out.")
    if run_folder.holds_run(folder):
        raise InputError(f"--out {folder} is a run's folder. A sweep needs one for all its runs.")
    run_folder.check_can_make(folder, "the sweep")


def _to_check(space: Space) -> list[Trial]:
    candidates = space.corners() + ([space.middle(), *space.known()] if space.draws else [])
    return [trial for candidate in candidates for trial in candidate.trials]


def _draft(trial: Trial) -> RunConfig:
    with trial.named_in_errors():
        return resolve(trial.layered())


def _suits_inline(configs: Sequence[RunConfig], keys: set[str], trials: int) -> bool:
    """With more trials than this machine has pairs of cores, a process for each wastes least."""
    if any(key.startswith(("ray.", *_NEED_RAY)) for key in keys) or has_cluster(configs[0]):
        return False
    is_paced = all(own.actor_count <= 1 and own.updates_per_step != "free" for own in configs)
    return is_paced and 2 * trials > cpu_count()


def _study(space: Space) -> Any:
    from planfleet.commands.sweep.search import Study

    return Study(space)


def _show_results(trials: Sequence[Trial], folder: Path, evaluates: bool) -> None:
    runs = [trial.folder for trial in trials if run_folder.holds_run(trial.folder)]
    tag = "eval/return" if evaluates else "train/return"
    for trial in trials:
        if trial.folder in runs and (keys := trial.ignored_keys()):
            log.warning(
                "Some trials had ended with other values of %s, and stand.", ", ".join(keys)
            )
    try:
        if runs:
            say(compare(runs, tag, None, folder / TABLE))
            plot(runs, folder / FIGURE, "steps", tag, None, iqm=True)
            say(f"Wrote {TABLE} and {FIGURE} in {folder}")
    except InputError as error:
        log.error("%s", error)


def _summary(trial: Trial, failures: dict[Path, str], pruned: Sequence[str]) -> dict[str, Any]:
    summary = run_folder.read_summary(trial.folder)
    if trial.folder in failures:
        return summary | {"status": "failed", "reason": failures[trial.folder]}
    is_cut = trial.folder.name in pruned and summary.get("status") != "finished"
    return summary | {"status": "stopped", "reason": "pruned"} if is_cut else summary
