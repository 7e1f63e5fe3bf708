"""Draws curves: a panel for each task."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planfleet.commands.results import statistics
from planfleet.commands.results.curves import Axis, Curve, curves_of
from planfleet.commands.results.references import read_references
from planfleet.commands.results.runs import find_runs
from planfleet.common.errors import InputError, require_extra
from planfleet.deploy.store.files import check_writable, write_atomically, writing_to

_FORMATS = (".png", ".pdf", ".svg")
_COLUMNS = 3
_PANEL_INCHES = (4.8, 4.2)
_BELOW = (0.5, -0.2)
_MOST_MARKERS = 12


def plot(
    paths: Sequence[Path],
    out: Path,
    axis: Axis,
    tag: str,
    reference: Path | None,
    iqm: bool = False,
) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"--out {out} must end in one of {', '.join(_FORMATS)}.")
    check_writable(out)
    require_extra("plot", "Plotting", "matplotlib")
    if reference is not None and not tag.endswith("/return"):
        raise InputError(f"--reference holds returns, which do not compare with --tag {tag}.")
    runs = find_runs(paths)
    repeats = {run.config.task_label: run.config.env.action_repeat for run in runs}
    references = read_references(reference, axis, repeats) if reference else []
    file = io.BytesIO()
    import matplotlib

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = draw(curves_of(runs, axis, tag), references, axis, tag, iqm)
        figure.savefig(file, format=out.suffix[1:].lower(), dpi=150)
    with writing_to(out):
        write_atomically(out, file.getvalue())


def draw(
    curves: Sequence[Curve], references: Sequence[Curve], axis: Axis, tag: str, iqm: bool = False
) -> Any:
    """A label has the same colour in every panel."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tasks = list(dict.fromkeys(curve.task for curve in curves))
    labels = list(dict.fromkeys([*(c.label for c in curves), *map(_cited, references)]))
    columns, rows = min(len(tasks), _COLUMNS), math.ceil(len(tasks) / _COLUMNS)
    figure = Figure((_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
    for number, task in enumerate(tasks, 1):
        panel = figure.add_subplot(rows, columns, number, title=task, xlabel=axis, ylabel=tag)
        own = [curve for curve in curves if curve.task == task]
        end = max(curve.x[-1] for curve in own)
        for curve in own:
            _draw_seeds(panel, curve, f"C{labels.index(curve.label)}", iqm)
        for curve in references:
            if curve.task == task:
                shown, label = slice(np.searchsorted(curve.x, end) + 1), _cited(curve)
                x, y, colour = curve.x[shown], curve.y[0, shown], f"C{labels.index(label)}"
                panel.plot(x, y, "o--", label=label, color=colour, linewidth=1, markersize=3)
        panel.set_xlim(0, 1.02 * end or 1)
        if axis != "seconds":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        _add_legend(panel)
    return figure


def _add_legend(panel: Any) -> None:
    """Left to itself, matplotlib drops a label that starts with an underscore."""
    lines = [line for line in panel.lines if line.get_label()]
    options = {"fontsize": "small", "frameon": False, "loc": "upper center"}
    legend = panel.legend(lines, ["-"] * len(lines), bbox_to_anchor=_BELOW, **options)
    for text, line in zip(legend.texts, lines, strict=True):
        text.set_text(line.get_label())


def _draw_seeds(panel: Any, curve: Curve, colour: str, iqm: bool) -> None:
    """The line is solid where it is the mean of all seeds, and dotted where some have no data."""
    seeds, mean = len(curve.y), np.nanmean(curve.y, 0)
    is_partial = np.isnan(curve.y).any(0)
    whole = np.where(is_partial, np.nan, statistics.interquartile_mean(curve.y) if iqm else mean)
    label = f"{curve.label} ({seeds} {'seed' if seeds == 1 else 'seeds'})"
    marker = "." if len(mean) <= _MOST_MARKERS else ""
    panel.plot(curve.x, whole, color=colour, marker=marker, label=label)
    if seeds > 1 and iqm:
        band = statistics.interval(np.nan_to_num(curve.y))
        panel.fill_between(curve.x, *band, ~is_partial, color=colour, alpha=0.2, linewidth=0)
    elif seeds > 1:
        panel.plot(curve.x, mean, ":", color=colour, marker=marker)[0].set_label("")
        band = np.nanmin(curve.y, 0), np.nanmax(curve.y, 0)
        panel.fill_between(curve.x, *band, color=colour, alpha=0.2, linewidth=0)


def _cited(reference: Curve) -> str:
    return f"{reference.label} (reference)"
