"""Other methods' curves, from a CSV file."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from planfleet.commands.results.curves import Axis, Curve
from planfleet.common.errors import InputError
from planfleet.deploy.settings.dialect import read_text

_NEEDED = ("method", "task", "mean_return")


def read_references(path: Path, axis: Axis, repeats: Mapping[str, int]) -> list[Curve]:
    """For the tasks in `repeats`, whose action repeats convert between steps and frames."""
    text = read_text(path)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            (reader.line_num, [c.strip() for c in row]) for row in reader if "".join(row).strip()
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
    header = [name.lower() for name in rows[0][1]] if rows else []
    column = _x_column(path, header, axis)

    points: dict[tuple[str, str], dict[str, list[list[float]]]] = defaultdict(dict)
    for line, cells in rows[1:]:
        row = defaultdict(str, zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: it has more cells than there are columns.")
        if row["task"] in repeats:
            x, y = (
                _number(row[n], delimiter, f"{path}, line {line}: {n}")
                for n in (column, "mean_return")
            )
            repeat = repeats[row["task"]]
            scale = 1 if column == axis else repeat if axis == "frames" else 1 / repeat
            seed = row["seed"] or row["run"]
            points[row["task"], row["method"]].setdefault(seed, []).append([x * scale, y])
    if not points:
        raise InputError(f"{path} has no row whose task is {' or '.join(repeats)}.")
    return [Curve(*key, *_mean_of(by_seed.values())) for key, by_seed in points.items()]


def _mean_of(seeds: Iterable[list[list[float]]]) -> tuple[np.ndarray, np.ndarray]:
    """Rows at the same x are averaged. A seed counts from its first row to its last."""
    tables = [np.array(points).T for points in seeds]
    grid, curves = np.unique(np.concatenate([x for x, _ in tables])), []
    for x, y in tables:
        own, places, counts = np.unique(x, return_inverse=True, return_counts=True)
        curves.append(np.interp(grid, own, np.bincount(places, y) / counts, np.nan, np.nan))
    return grid, np.nanmean(curves, 0, keepdims=True)


def _x_column(path: Path, header: list[str], axis: Axis) -> str:
    usable = [axis] if axis == "seconds" else sorted(["steps", "frames"], key=axis.__ne__)
    found = [name for name in usable if name in header]
    if not found or not set(_NEEDED) <= set(header):
        raise InputError(
            f"{path} needs the columns {', '.join(_NEEDED)}, and {' or '.join(usable)}. "
            f"It has: {', '.join(header) or 'none'}."
        )
    return found[0]


def _number(text: str, delimiter: str, where: str) -> float:
    """Spreadsheets that separate cells with semicolons write a decimal comma."""
    if delimiter == ";" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise InputError(f"{where} is {text!r}, which may mean thousands. Write it with no point.")
    try:
        number = float(text.replace(",", ".") if delimiter == ";" else text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{where} must be a number, not {text!r}.")
    return number
