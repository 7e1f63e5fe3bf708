"""The curves of runs, with those that differ only in their seed as one."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from planfleet.common.errors import InputError, nearest
from planfleet.common.reports import log
from planfleet.deploy.settings.dialect import to_text
from planfleet.deploy.settings.resolve import resolve_run
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.store import metrics, run_folder

Axis = Literal["steps", "frames", "seconds"]

_INCIDENTAL = (
    *("task", "seed", "run_dir", "resume", "steps", "updates", "max_seconds", "stop_at_return"),
    *("eval.every", "eval.episodes", "eval.envs", "eval.video", "checkpoint", "ray"),
    *("actors.timeout_seconds", "actors.resources", "env.log_keys", "eval.policy_every"),
)
"""These say where, how long and how closely a run was watched, and not what was tried."""
_MOST_POINTS = 200


class _NotLogged(InputError):
    """A run has no values for the tag."""


class Curve(NamedTuple):
    """One line of a plot, with the values of each of its seeds."""

    task: str
    label: str
    x: np.ndarray
    y: np.ndarray
    """[seeds, points]. NaN where a seed has no data."""


class Run(NamedTuple):
    """A run folder, with its settings."""

    folder: Path
    config: RunConfig
    method: dict[str, Any]
    """Its algorithm's settings by key, as stored, so that a plug-in need not be imported."""

    @classmethod
    def read(cls, folder: Path) -> "Run":
        stored = run_folder.read_settings(folder)
        own = (s for s in stored if s.key.partition(".")[0] not in RunConfig.model_fields)
        method: dict[str, Any] = {}
        for setting in own:
            is_group = "." not in setting.key
            inner = setting.value if is_group else {"": setting.value}
            method |= {f"{setting.key}.{key}".rstrip("."): value for key, value in inner.items()}
        return cls(folder, resolve_run(stored), method)

    @property
    def choices(self) -> dict[str, str]:
        """Its settings by key, but for a replay that is never full, whose size has no effect."""
        config = self.config
        found = {s.key: s.value for s in from_mapping(config.model_dump())} | self.method
        if config.replay.capacity >= config.steps:
            found["replay.capacity"] = "auto"
        return {
            key: to_text(value)
            for key, value in found.items()
            if key not in _INCIDENTAL and key.split(".")[0] not in _INCIDENTAL
        }


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, or has runs somewhere below it."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = list(_runs_under(path)) or [run_folder.existing(path)]
        folders |= {folder.resolve(): folder for folder in found}
    for folder in folders.values():
        run_folder.read_summary(folder)  # It refuses a newer version.
    return list(map(Run.read, folders.values()))


def curves_of(runs: Sequence[Run], axis: Axis, tag: str) -> list[Curve]:
    """A run that has not logged the tag, as one that has just started, is left out."""
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    points, lacks = {}, []
    for run in runs:
        try:
            points[run.folder] = _points(run, axis, tag)
            groups[run.config.task_label, json.dumps(run.choices)].append(run)
        except _NotLogged as lack:
            lacks.append(lack)
    if not points:
        raise lacks[0]
    for left_out in lacks:
        log.warning("Left out: %s", left_out)
    curves = []
    for (task, _), members in groups.items():
        rivals = [others[0] for (own, _), others in groups.items() if own == task]
        x, y = _on_one_grid([points[run.folder] for run in members])
        curves.append(Curve(task, _label(members[0], rivals), x, y))
    return curves


def _runs_under(path: Path) -> Iterator[Path]:
    if run_folder.holds_run(path):
        yield path
    elif path.is_dir():
        below = sorted(config.parent for config in path.rglob(run_folder.CONFIG))
        yield from filter(run_folder.holds_run, below)


def _points(run: Run, axis: Axis, tag: str) -> tuple[np.ndarray, np.ndarray]:
    """Values that lie close together, as training episodes do, become their mean."""
    rows = list(metrics.read_rows(run.folder))
    key = "seconds" if axis == "seconds" else "step"
    pairs = [(row[key], row[tag]) for row in rows if row.get(tag) is not None]
    if not pairs:
        tags = {name for row in rows for name in row} - {"step", "seconds"}
        hint = f" The nearest that it has is --tag {nearest(tag, tags)}." if tags else ""
        raise _NotLogged(f"{run.folder} has logged no {tag}.{hint}")
    x, y = np.array(pairs, float).T
    x *= run.config.env.action_repeat if axis == "frames" else 1
    bins = x if len(x) <= _MOST_POINTS else np.floor(x / (x.max() or 1) * _MOST_POINTS)
    _, places, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(places, x) / counts, np.bincount(places, y) / counts


def _on_one_grid(seeds: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Seeds log at different points, so each is interpolated, to just beyond its own ends."""
    grid = np.unique(np.concatenate([x for x, _ in seeds]))
    rows, slack = [], grid[-1] / 100
    for x, y in seeds:
        reached = (x[0] - slack <= grid) & (grid <= x[-1] + slack)
        rows.append(np.where(reached, np.interp(grid, x, y), np.nan))
    return grid, np.stack(rows)


def _label(run: Run, rivals: Sequence[Run]) -> str:
    """Its algorithm, and each setting that parts it from the rivals that are alike up to there."""
    own, named = run.choices, [run.config.algorithm]
    alike = [rival.choices for rival in rivals if rival.config.algorithm == run.config.algorithm]
    for key, value in own.items():
        if any(other.get(key) != value for other in alike):
            named.append(f"{key}={value}")
            alike = [other for other in alike if other.get(key) == value]
    return ", ".join(named)
