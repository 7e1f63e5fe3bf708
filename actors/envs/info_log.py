"""An environment's own numbers: those in `info["log"]`, and those that `env.log_keys` names."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from planfleet.common import totals
from planfleet.common.arrays import numbers
from planfleet.common.errors import nearest
from planfleet.common.reports import log
from planfleet.common.totals import Totals

KEY = "log"
MOST_NAMES, MOST_CHARACTERS = 256, 200
_SCALARS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}


def has_room(names: Collection[str], name: str) -> bool:
    """An environment that puts a counter in its names would otherwise fill the memory."""
    if name in names or (len(names) < MOST_NAMES and len(name) <= MOST_CHARACTERS):
        return True
    log.warning(
        "A run logs at most %d of the environment's numbers, with names of up to %d characters. "
        "Others are left out.",
        *(MOST_NAMES, MOST_CHARACTERS),
    )
    return False


def add_step(own: Totals, info: Mapping[str, Any], keys: Sequence[str]) -> None:
    """For one environment. An array counts as its mean, and what is not finite does not count."""
    entries = info.get(KEY)
    if keys or not isinstance(entries, dict):
        entries = _entries(info, keys)
    for name, value in entries.items():
        if type(value) not in _SCALARS:
            for full_name, values, _ in _flattened({name: value}):
                _add(own, full_name, float(values.mean() if values.ndim else values))
        elif (entry := own.get(name)) and math.isfinite(value):  # The usual case, at once.
            entry[0] += float(value)
            entry[1] += 1
        else:
            _add(own, str(name), float(value))


def _add(own: Totals, name: str, value: float) -> None:
    if math.isfinite(value) and has_room(own, name):
        totals.add(own, name, value)


class BatchLog:
    """The sums of a `VectorEnv`, whose entries have a value for each environment or one for all."""

    def __init__(self, size: int, keys: Sequence[str]) -> None:
        self._size, self._keys, self._sums = size, keys, dict[str, np.ndarray]()

    def add_step(self, info: Mapping[str, Any], stepped: np.ndarray) -> None:
        for name, values, said in _flattened(_entries(info, self._keys)):
            if not has_room(self._sums, name):
                continue
            if values.shape != stepped.shape:
                is_each = values.shape[:1] == stepped.shape
                values = values.reshape(self._size, -1).mean(1) if is_each else values.mean()
            counts = stepped & np.isfinite(values) & said
            if name not in self._sums:
                self._sums[name] = np.zeros((2, self._size))
            self._sums[name][0] += np.where(counts, values, 0)
            self._sums[name][1] += counts

    def take(self, which: np.ndarray) -> Totals:
        found: Totals = {}
        for name, sums in self._sums.items():
            totals.add(found, name, *sums[:, which].sum(1).tolist())
            sums[:, which] = 0
        return found


def warn_of_missing(info: Mapping[str, Any], keys: Sequence[str]) -> None:
    for key in keys:
        if key not in info:
            hint = f" Did you mean {nearest(key, map(str, info))}?" if info else ""
            log.warning("env.log_keys names %s, which the first step's info lacks.%s", key, hint)


def _entries(info: Mapping[str, Any], keys: Sequence[str]) -> dict[Any, Any]:
    entries = dict(own) if isinstance(own := info.get(KEY), Mapping) else {}
    for key in keys:
        if key in info:
            entries[key] = info[key]
            if (said := info.get(f"_{key}")) is not None:
                entries[f"_{key}"] = said
    return entries


def _flattened(entries: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each entry's name and numbers. In a batch, `_NAME` says which environments have one."""
    for key, value in entries.items():
        if value is None or (str(key).startswith("_") and key[1:] in entries):
            continue
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
            continue
        try:
            if isinstance(value, np.ndarray) and value.dtype == object:
                value = [math.nan if own is None else own for own in value]
            if (values := numbers(value)).size:
                yield f"{prefix}{key}", values, entries.get(f"_{key}", True)
        except (ValueError, TypeError):
            log.warning("The environment's %s%s is no number, and so is not logged.", prefix, key)
