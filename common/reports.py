"""What the roles tell the supervisor. Counts are totals; lists hold only what is new."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class EpisodeEnd(NamedTuple):
    step: int
    """The run's step count when replay stored the episode's last chunk."""
    total_reward: float
    length: int


@dataclass
class ActorReport:
    actor: int
    version: int | None
    """The weights in use, or None during the warm-up."""
    dropped_steps: int
    waited_seconds: float


@dataclass
class ReplayReport:
    steps: int
    size: int
    episodes: list[EpisodeEnd]
    updates_due: int
    """How many updates the run's steps have earned so far; 0 without pacing."""


@dataclass
class LearnerReport:
    updates: int
    metrics: dict[str, float]
    """Means over the updates since the last report."""
    waited_seconds: float


@dataclass
class Evaluation:
    returns: list[float]
    lengths: list[int]
    cut_short: int = 0
    """Episodes that a fault ended, in every attempt."""

    @property
    def mean_return(self) -> float:
        return sum(self.returns) / len(self.returns)


Report = ActorReport | ReplayReport | LearnerReport | Evaluation


class Stopwatch:
    """Adds up the time spent inside `running` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start


log = logging.getLogger("planfleet")
"""Notices for the user. Those of remote roles reach the driver, which shows each one once."""
