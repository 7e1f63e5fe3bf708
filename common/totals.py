"""Sums by name, which are added up where numbers arise, and become means where they are shown."""

from collections.abc import Iterable

Totals = dict[str, list[float]]
"""Each name's sum and count."""


def add(totals: Totals, name: str, total: float, count: float = 1) -> None:
    if count:
        entry = totals.setdefault(name, [0.0, 0])
        entry[0] += total
        entry[1] += count


def merge(totals: Totals, more: Totals) -> None:
    for name, (total, count) in more.items():
        if entry := totals.get(name):
            entry[0] += total
            entry[1] += count
        else:
            totals[name] = [total, count]


def merged(each: Iterable[Totals]) -> Totals:
    totals: Totals = {}
    for more in each:
        merge(totals, more)
    return totals


def means(totals: Totals, prefix: str = "") -> dict[str, float]:
    return {prefix + name: total / count for name, (total, count) in totals.items()}
