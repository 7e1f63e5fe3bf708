"""Adds the roles' reports up into totals, rates and scalars to log."""

from collections import defaultdict, deque
from statistics import fmean
from typing import NamedTuple

from planfleet.actors.envs.info_log import has_room
from planfleet.common import totals
from planfleet.common.reports import ActorReport, LearnerReport, ReplayReport
from planfleet.deploy.store.manifest import Counters

_RATE_SECONDS = 20.0
"""Rates look this far back, which evens out the turns that the two sides take."""
_CLEAR_LEAD = 0.1
"""By how much of its time one side must wait longer for the other to be called the bottleneck."""


class _Totals(NamedTuple):
    """The run's totals at one time."""

    seconds: float
    steps: int
    updates: int
    actors_waited: float
    learner_waited: float


class Rates(NamedTuple):
    """The run's recent speed, and how much each side has waited."""

    steps_per_second: float
    updates_per_second: float
    actors_waiting: float
    """A share of the time, as is `learner_waiting`."""
    learner_waiting: float

    @property
    def bottleneck(self) -> str:
        lead = self.actors_waiting - self.learner_waiting
        return "neither" if abs(lead) < _CLEAR_LEAD else "learner" if lead > 0 else "actors"


class RunStatistics:
    """The totals, rates and means of the roles' reports."""

    def __init__(
        self, counters: Counters, steps: int = 0, updates: int = 0, episodes: int = 0
    ) -> None:
        self.steps, self.updates, self.episodes = steps, updates, episodes
        self.recent_returns: deque[float] = deque(maxlen=10)
        self.lags: dict[int, int] = {}
        """Updates by which each actor's weights trailed the learner's, at its last report."""
        self._counters, self._origin = counters, (steps, updates)
        self._replay: ReplayReport | None = None
        self._actors_waited = self._learner_waited = 0.0
        self._recent_lags: list[int] = []
        self._rollout_lags: list[int] = []
        self._weighted: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._of_actors, self._env_names = totals.Totals(), set[str]()
        self._marks: deque[_Totals] = deque()

    @property
    def has_moved(self) -> bool:
        return (self.steps, self.updates) != self._origin

    @property
    def pending_updates(self) -> int:
        return self._replay.updates_due - self.updates if self._replay else 0

    @property
    def learner_caught_up(self) -> bool:
        return self._replay is not None and self.pending_updates <= 0

    def add(self, report: ActorReport | LearnerReport | ReplayReport, actors: int = 1) -> None:
        if isinstance(report, ReplayReport):
            self._replay, self.steps, self.episodes = report, report.steps, report.episode_count
            self.recent_returns.extend(episode.total_reward for episode in report.episodes)
            self._rollout_lags += report.rollout_lags
        elif isinstance(report, LearnerReport):
            if report.updates > self.updates == self._origin[1]:
                self._marks.clear()  # The rates of the warm-up, or the start, say nothing.
            for tag, mean in report.metrics.items():
                self._weighted[tag].append((mean, report.updates - self.updates))
            self.updates = report.updates
            self._learner_waited += report.waited_seconds
            self._counters.skipped_updates += report.skipped_updates
        else:
            self._actors_waited += report.waited_seconds / actors
            self._counters.dropped_steps += report.dropped_steps
            for name, entry in report.log.items():
                if has_room(self._env_names, name):
                    self._env_names.add(name)
                    totals.add(self._of_actors, f"env/{name}", *entry)
            for name, entry in report.diagnostics.items():
                totals.add(self._of_actors, f"actors/{name}", *entry)
            if report.version is not None:
                self.lags[report.actor] = max(self.updates - report.version, 0)
                self._recent_lags.append(self.lags[report.actor])

    def mark(self, seconds: float) -> None:
        """Notes the totals at this time, for `rates`."""
        marks = self._marks
        waits = self._actors_waited, self._learner_waited
        marks.append(_Totals(seconds, self.steps, self.updates, *waits))
        while len(marks) > 2 and seconds - marks[1].seconds >= _RATE_SECONDS:
            marks.popleft()

    def rates(self) -> Rates:
        if len(self._marks) < 2:
            return Rates(0.0, 0.0, 0.0, 0.0)
        first, last = self._marks[0], self._marks[-1]
        seconds, *changes = (new - old for old, new in zip(first, last, strict=True))
        steps, updates, actors, learner = (change / max(seconds, 1e-9) for change in changes)
        return Rates(steps, updates, min(actors, 1.0), min(learner, 1.0))

    def take_scalars(self) -> dict[str, float]:
        """By TensorBoard tag. The learner's are means over its updates since the last call."""
        scalars = {tag: fmean(*zip(*pairs, strict=True)) for tag, pairs in self._weighted.items()}
        if self._recent_lags:
            scalars["actors/policy_lag"] = fmean(self._recent_lags)
        if self._rollout_lags:
            scalars["replay/rollout_lag"] = max(self._rollout_lags)
        scalars |= totals.means(self._of_actors)
        self._of_actors.clear()
        self._rollout_lags.clear()
        self._weighted.clear()
        self._recent_lags.clear()
        return {
            **scalars,
            **{f"speed/{name}": rate for name, rate in self.rates()._asdict().items()},
            "speed/updates_per_step": self.updates / max(self.steps, 1),
            "actors/dropped_steps": self._counters.dropped_steps,
            "actors/restarts": self._counters.actor_restarts,
            "learner/skipped_updates": self._counters.skipped_updates,
            "replay/size": self._replay.size if self._replay else 0,
        }
