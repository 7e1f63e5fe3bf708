"""Adds the roles' reports up into totals, rates and scalars to log."""

from collections import defaultdict, deque
from statistics import fmean
from typing import NamedTuple

from planfleet.common.reports import ActorReport, LearnerReport, ReplayReport

_RATE_SECONDS = 20.0
"""Rates look this far back, which evens out the turns that the two sides take."""
_CLEAR_LEAD = 0.1
"""By how much of its time one side must wait longer for the other to be called the bottleneck."""


class _Mark(NamedTuple):
    seconds: float
    steps: int
    updates: int
    actors_waited: float
    learner_waited: float


class Rates(NamedTuple):
    steps_per_second: float
    updates_per_second: float
    actors_waiting: float
    """A share of the time, as is `learner_waiting`."""
    learner_waiting: float

    @property
    def bottleneck(self) -> str:
        lead = self.actors_waiting - self.learner_waiting
        return "neither" if abs(lead) < _CLEAR_LEAD else "learner" if lead > 0 else "actors"


class Tally:
    def __init__(self) -> None:
        self.replay = ReplayReport(steps=0, size=0, episodes=[], updates_due=0)
        self.episodes = 0
        self.recent_returns: deque[float] = deque(maxlen=10)
        self._learner = LearnerReport(updates=0, metrics={}, waited_seconds=0.0)
        self._actors: dict[int, ActorReport] = {}
        self._lags: list[int] = []
        self._weighted: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._marks: deque[_Mark] = deque()

    @property
    def steps(self) -> int:
        return self.replay.steps

    @property
    def updates(self) -> int:
        return self._learner.updates

    @property
    def dropped_steps(self) -> int:
        return sum(actor.dropped_steps for actor in self._actors.values())

    def add(self, report: ActorReport | LearnerReport | ReplayReport) -> None:
        if isinstance(report, ReplayReport):
            self.replay = report
            self.episodes += len(report.episodes)
            self.recent_returns.extend(episode.total_reward for episode in report.episodes)
        elif isinstance(report, LearnerReport):
            if report.updates and not self.updates:
                self._marks.clear()  # The warm-up's rates say nothing about training.
            for tag, mean in report.metrics.items():
                self._weighted[tag].append((mean, report.updates - self.updates))
            self._learner = report
        else:
            self._actors[report.actor] = report
            if report.version is not None:
                self._lags.append(max(self.updates - report.version, 0))

    def mark(self, seconds: float) -> None:
        """Notes the totals at this time, for `rates`."""
        waits = [actor.waited_seconds for actor in self._actors.values()] or [0.0]
        marks = self._marks
        marks.append(
            _Mark(seconds, self.steps, self.updates, fmean(waits), self._learner.waited_seconds)
        )
        while len(marks) > 2 and seconds - marks[1].seconds >= _RATE_SECONDS:
            marks.popleft()

    def rates(self) -> Rates:
        if len(self._marks) < 2:
            return Rates(0.0, 0.0, 0.0, 0.0)
        seconds, *changes = (
            new - old for old, new in zip(self._marks[0], self._marks[-1], strict=True)
        )
        steps, updates, actors, learner = (change / max(seconds, 1e-9) for change in changes)
        return Rates(steps, updates, min(actors, 1.0), min(learner, 1.0))

    def take_scalars(self) -> dict[str, float]:
        """By TensorBoard tag. The learner's are means over its updates since the last call."""
        scalars = {tag: fmean(*zip(*pairs, strict=True)) for tag, pairs in self._weighted.items()}
        if self._lags:
            scalars["actors/policy_lag"] = fmean(self._lags)
        self._weighted.clear()
        self._lags.clear()
        return {
            **scalars,
            **{f"speed/{name}": rate for name, rate in self.rates()._asdict().items()},
            "speed/updates_per_step": self.updates / max(self.steps, 1),
            "actors/dropped_steps": self.dropped_steps,
            "replay/size": self.replay.size,
        }
