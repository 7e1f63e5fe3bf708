"""The curves of runs, with those that differ only in their seed as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from planfleet.commands.results.runs import Run, grouped
from planfleet.common.errors import InputError, nearest
from planfleet.common.reports import log
from planfleet.deploy.store import metrics

Axis = Literal["steps", "frames", "seconds"]

_MOST_POINTS = 200


class Curve(NamedTuple):
    """One line of a plot, with the values of each of its seeds."""

    task: str
    label: str
    x: np.ndarray
    y: np.ndarray
    """[seeds, points]. NaN where a seed has no data."""


def logged(runs: Sequence[Run], tag: str) -> dict[Path, np.ndarray]:
    """By folder, [3, points]: steps, seconds and values.

    A run that has not logged the tag, as one that has just started, is left out.
    """
    found, lacks = {}, []
    for run in runs:
        rows = list(metrics.read_rows(run.folder))
        if points := [(r["step"], r["seconds"], r[tag]) for r in rows if r.get(tag) is not None]:
            found[run.folder] = np.array(points, float).T
        else:
            tags = {name for row in rows for name in row} - {"step", "seconds"}
            hint = f" The nearest that it has is --tag {nearest(tag, tags)}." if tags else ""
            lacks.append(f"{run.folder} has logged no {tag}.{hint}")
    if not found:
        raise InputError(lacks[0])
    for left_out in lacks:
        log.warning("Left out: %s", left_out)
    return found


def curves_of(runs: Sequence[Run], axis: Axis, tag: str) -> list[Curve]:
    found = logged(runs, tag)
    return [
        Curve(
            task, label, *_on_one_grid([_points(run, found[run.folder], axis) for run in members])
        )
        for task, label, members in grouped([run for run in runs if run.folder in found])
    ]


def _points(run: Run, points: np.ndarray, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Values that lie close together, as training episodes do, become their mean."""
    steps, seconds, y = points
    x = {"steps": steps, "frames": steps * run.config.env.action_repeat, "seconds": seconds}[axis]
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
