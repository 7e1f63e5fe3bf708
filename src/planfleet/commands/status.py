"""`planfleet status`: a run's summary, in words."""

import contextlib
import shlex
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from planfleet.common.errors import InputError
from planfleet.deploy.console import notices
from planfleet.deploy.console.output import aligned
from planfleet.deploy.settings.urls import is_url
from planfleet.deploy.store import lock, policy_file, run_folder
from planfleet.deploy.store.mirror.downloading import at_hand

_STALE_SECONDS = 15.0
_COLUMNS = ("role", "phase", "node", "pid", "lag", "restarts")


def describe(place: str | Path) -> str:
    """Of a run folder, or of its mirror."""
    with at_hand(str(place)) as folder:
        return _describe(run_folder.existing(folder), str(place) if is_url(place) else None)


def _describe(folder: Path, url: str | None) -> str:
    live, summary = lock.is_held(folder), run_folder.read_summary(folder)
    if summary and "best_return" not in summary:  # The first release kept it only in the file.
        with contextlib.suppress(InputError):
            score = policy_file.read_policy(folder, policy_file.BEST).score
            summary["best_return"] = score and score.mean
    running = summary.get("status") == "running"
    if live:
        state = f"running ({summary['phase']})" if running else "starting or ending"
    elif url and (running or not summary):
        state = "running when it was last copied"
    elif running or not summary:
        state = "not running: its process was killed, or its machine went down"
    else:
        state = f"{summary['status']} ({summary['reason'].splitlines()[0]})"
    lines = [f"{folder.name}: {state}", *(_totals(summary) if summary else [])]
    lines += [
        f"note: {notices.without_controls(note)}" for note in summary.get("notes", {}).values()
    ]
    if (folder / notices.NAME).exists():
        lines.append(f"Notes and tracebacks are in {folder / notices.NAME}")
    if live and running:
        advice = summary.get("advice")
        cause = summary["bottleneck"] or "-"
        lines.append(f"bottleneck: {cause} ({advice})" if advice else f"bottleneck: {cause}")
        if (age := time.time() - (folder / run_folder.SUMMARY).stat().st_mtime) > _STALE_SECONDS:
            lines.append(f"This is {age:.0f} s old: the driver is held up, or the disk is full.")
        lines += ["", *_table(summary["roles"])]
    elif not live and summary.get("status") != "finished":
        advice = "If it has ended, go on with" if url else "Go on with"
        lines.append(f"{advice}: planfleet resume {shlex.quote(url or str(folder))}")
    return "\n".join(lines)


def _totals(summary: dict[str, Any]) -> list[str]:
    saved, score = summary["checkpoint_steps"], summary["eval_return"]
    best, best_steps = summary.get("best_return"), summary.get("best_steps")
    return [
        f"{summary['steps']:,} steps, {summary['updates']:,} updates and "
        f"{summary['episodes']:,} episodes in {timedelta(seconds=round(summary['seconds']))}",
        "last evaluation: "
        + ("-" if score is None else f"{score:.1f} at step {summary['eval_steps']:,}"),
        "best evaluation: "
        + ("-" if best is None else f"{best:.1f}")
        + ("" if best_steps is None else f" at step {best_steps:,}"),
        "last checkpoint: " + ("-" if saved is None else f"step {saved:,}"),
        f"actor restarts: {summary['actor_restarts']}, restores: {summary['restores']}",
        f"environment faults: {summary['dropped_steps']:,} dropped steps; "
        f"skipped updates: {summary['skipped_updates']:,}",
    ]


def _table(roles: list[dict[str, Any]]) -> list[str]:
    cells = [["-" if role[key] is None else str(role[key]) for key in _COLUMNS] for role in roles]
    return aligned([list(_COLUMNS), *cells])
