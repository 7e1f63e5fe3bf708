"""`planfleet compare`: a row for each setting."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from planfleet.commands.results import statistics
from planfleet.commands.results.curves import logged
from planfleet.commands.results.runs import find_runs, grouped
from planfleet.common.errors import InputError
from planfleet.common.reports import log
from planfleet.deploy.console.notices import without_controls
from planfleet.deploy.console.output import aligned
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.files import check_writable, write_atomically, writing_to

_FORMULA_STARTS = ("=", "+", "-", "@")


def compare(paths: Sequence[Path], tag: str, score: float | None, csv_file: Path | None) -> str:
    """Returns the table as text."""
    if csv_file is not None:
        check_writable(csv_file)
    if score is not None and not math.isfinite(score):
        raise InputError(f"--score {score} is no finite number.")
    found = logged(runs := find_runs(paths), tag)
    rows = []
    for task, label, members in grouped([run for run in runs if run.folder in found]):
        seeds = [found[run.folder] for run in members]
        rows.append({"task": task, "setting": label, **_returns(seeds), **_reaching(seeds, score)})
    for folder in found:
        if run_folder.read_summary(folder).get("status") != "finished":
            log.warning("%s has not finished, so its last value counts as final.", folder)
    if csv_file is not None:
        with writing_to(csv_file):
            write_atomically(csv_file, _as_csv(rows).encode("utf-8-sig", "replace"))
    return "\n".join(aligned([list(rows[0]), *(list(map(_shown, row.values())) for row in rows)]))


def _returns(seeds: Sequence[np.ndarray]) -> dict[str, Any]:
    finals = np.array([values[-1] for _, _, values in seeds])
    low, high = map(float, statistics.interval(finals)) if len(seeds) > 1 else (None, None)
    return {
        "seeds": len(seeds),
        "final": float(finals.mean()),
        "best": float(np.mean([values.max() for _, _, values in seeds])),
        "iqm": float(statistics.interquartile_mean(finals)),
        "iqm_low": low,
        "iqm_high": high,
    }


def _reaching(seeds: Sequence[np.ndarray], score: float | None) -> dict[str, Any]:
    """Where half of all seeds had reached it, so that those that never do count too."""
    if score is None:
        return {}
    firsts = [own[:2, own[2] >= score].min(1, initial=math.inf).tolist() for own in seeds]
    steps, seconds = map(median_low, zip(*firsts, strict=True))
    return {
        "reached": sum(own < math.inf for own, _ in firsts),
        "steps_to_score": int(steps) if steps < math.inf else None,
        "seconds_to_score": seconds if steps < math.inf else None,
    }


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "-" if value is None else without_controls(" ".join(str(value).split()))


def _as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """A spreadsheet would run text that begins like a formula."""

    def safe(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    file = io.StringIO()
    csv.writer(file).writerows([rows[0], *(map(safe, row.values()) for row in rows)])
    return file.getvalue()
