"""The settings that a sweep tries, each with a trial for every seed: a grid's, or a search's."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from planfleet.commands.sweep.axes import Axes, Choices, Range
from planfleet.commands.sweep.record import Record
from planfleet.commands.sweep.trials import Trial
from planfleet.common.errors import InputError
from planfleet.deploy.settings.sources import Setting

MOST_TRIALS = 10_000


class Candidate(NamedTuple):
    """One value for each key but the seed."""

    values: dict[str, Any]
    trials: list[Trial]


class Space:
    """All that could be tried, and what has been drawn and pruned."""

    def __init__(
        self, given: Sequence[Setting], axes: Axes, record: Record, draws: int | None
    ) -> None:
        """`draws` is the number of settings in a search, or None for a grid."""
        self._given, self._axes, self._record, self.draws = given, axes, record, draws
        if isinstance(seeds := axes.get("seed", {}), Range):
            raise InputError("Each setting is run with every seed, so list them, as in seed=1,2,3.")
        self._seeds = [{"seed": seed} for seed in seeds] or [{}]
        self.searched = {key: axis for key, axis in axes.items() if key != "seed"}
        self._check()
        self.drawn, self.pruned = self._read()

    @property
    def trial_count(self) -> int:
        grid = math.prod(map(len, self.searched.values()))
        return len(self._seeds) * (self.draws or grid)

    def known(self) -> list[Candidate]:
        if self.draws is None:
            return self.corners()
        return [self._numbered(number) for number in range(len(self.drawn))]

    def corners(self) -> list[Candidate]:
        """Every combination of the listed values and the ranges' ends."""
        each = (own[1:] if isinstance(own, Range) else own for own in self.searched.values())
        combinations = itertools.product(*each)
        return [self._candidate(dict(zip(self.searched, own, strict=True))) for own in combinations]

    def middle(self) -> Candidate:
        """Its ranges' values are fractions, unless those are of whole numbers."""

        def value(axis: Choices | Range) -> Any:
            if not isinstance(axis, Range):
                return next(iter(axis))
            return axis.low if axis.kind == "int" else axis.low + (axis.high - axis.low) / math.e

        return self._candidate({key: value(axis) for key, axis in self.searched.items()})

    def add(self, values: dict[str, Any]) -> Candidate:
        self.drawn.append(values)
        self._write()
        return self._numbered(len(self.drawn) - 1)

    def prune(self, candidate: Candidate) -> None:
        self.pruned += [trial.folder.name for trial in candidate.trials]
        self._write()

    def _numbered(self, number: int) -> Candidate:
        return self._candidate(self.drawn[number], f"{number + 1:03d}-")

    def _candidate(self, values: dict[str, Any], prefix: str = "") -> Candidate:
        """Sorted keys give the same folders, in whatever order they were typed."""
        each = (dict(sorted(values.items())) | seed for seed in self._seeds)
        trials = (Trial.of(self._given, self._axes, own, self._record.out, prefix) for own in each)
        mirrored = self._record.mirrored
        return Candidate(
            values, [t._replace(is_mirrored=t.folder.name in mirrored) for t in trials]
        )

    def _check(self) -> None:
        if not self._axes:
            raise InputError("A sweep needs something to vary, such as --vary seed=1,2,3.")
        ranges = [key for key, axis in self.searched.items() if isinstance(axis, Range)]
        if ranges and self.draws is None:
            raise InputError(f"{ranges[0]} has a range. Say how many to draw, such as --trials 20.")
        if self.draws is not None and (self.draws < 1 or not self.searched):
            raise InputError("--trials needs a number above 0, and a key to vary beside the seed.")
        sizes = (2 if isinstance(own, Range) else len(own) for own in self.searched.values())
        if (count := max(self.trial_count, math.prod(sizes))) > MOST_TRIALS:
            raise InputError(
                f"A sweep has at most {MOST_TRIALS:,} trials, or combinations, not {count:,}."
            )

    def _described(self) -> dict[str, list[Any]]:
        return {key: list(axis) for key, axis in self.searched.items()}

    def _read(self) -> tuple[list[dict[str, Any]], list[str]]:
        stored = self._record.read()
        if stored["drawn"] and (self.draws is None or stored["space"] != self._described()):
            raise InputError(
                f"{self._record.out} holds a search of other values. Choose another --out."
            )
        return stored["drawn"], stored["pruned"]

    def _write(self) -> None:
        self._record.write({"space": self._described(), "drawn": self.drawn, "pruned": self.pruned})
