"""What the roles tell the supervisor. Each report holds what is new since the last."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from planfleet.common.totals import Totals, merged


class EpisodeEnd(NamedTuple):
    """A training episode that has ended."""

    step: int
    """The run's step count when replay stored the episode's last chunk."""
    total_reward: float
    length: int
    success: bool | None = None
    task: int | None = None
    """Its number, in a run of several."""


@dataclass
class ActorReport:
    """An actor's progress and faults."""

    actor: int
    version: int | None
    """The weights in use, or None during the warm-up."""
    dropped_steps: int
    waited_seconds: float
    endings: list[bool] = field(default_factory=list)
    """For each episode that has ended, whether it did so properly."""
    cause: str = ""
    """The traceback of the last step that was dropped."""
    log: Totals = field(default_factory=dict)
    """The environments' own numbers."""
    diagnostics: Totals = field(default_factory=dict)
    """How its policy acted."""


def are_mostly_faulty(proper: int, episodes: int) -> bool:
    """Whether so few have ended properly that the environment counts as broken."""
    return 10 * proper <= episodes


@dataclass
class ReplayReport:
    """Replay's counts, and the episodes that have ended."""

    steps: int
    """In the whole run, as are `episode_count`, `updates_due` and the learner's `updates`."""
    size: int
    episodes: list[EpisodeEnd]
    updates_due: int
    """How many updates the run's steps have earned so far; 0 without pacing."""
    episode_count: int
    rollout_lags: list[int] = field(default_factory=list)
    """For each rollout handed over, the updates by which its oldest weights trail the learner."""


@dataclass
class LearnerReport:
    """The learner's progress and losses."""

    updates: int
    metrics: dict[str, float]
    """Means over the updates that were not skipped."""
    waited_seconds: float
    skipped_updates: int = 0
    findings: dict[str, str] | None = None
    """What seems wrong with all its data so far, by subject. None until it has seen enough."""


@dataclass
class Evaluation:
    """The results of an evaluation's episodes."""

    returns: list[float]
    lengths: list[int]
    cut_short: int = 0
    """Episodes that a fault ended, in every attempt."""
    successes: list[bool | None] = field(default_factory=list)
    video: bytes | None = None
    """The first episode's video, encoded."""
    prediction: bytes | None = None
    """A GIF of its first steps, beside what the model makes of them."""
    tasks: dict[str, "Evaluation"] = field(default_factory=dict)
    """Each task's own, where there are several."""
    faults: int = 0
    """Attempts that a fault ended."""
    log: Totals = field(default_factory=dict)
    """The environments' own numbers."""
    diagnostics: Totals = field(default_factory=dict)
    """How the policy acted, and how well its model predicted."""

    @classmethod
    def of_tasks(cls, tasks: dict[str, "Evaluation"]) -> "Evaluation":
        """A task that never reports success has no part in the success rate."""
        each = tasks.values()
        return cls(
            returns=[value for one in each for value in one.returns],
            lengths=[value for one in each for value in one.lengths],
            cut_short=sum(one.cut_short for one in each),
            successes=[s for one in each if one.success_rate is not None for s in one.successes],
            tasks=tasks,
            faults=sum(one.faults for one in each),
            log=merged(one.log for one in each),
            diagnostics=merged(one.diagnostics for one in each),
        )

    @property
    def success_rate(self) -> float | None:
        """None if no episode says. Otherwise one that is silent has failed."""
        if all(success is None for success in self.successes):
            return None
        return self.successes.count(True) / len(self.successes)

    @property
    def mean_return(self) -> float:
        return sum(self.returns) / len(self.returns)


class Forecast(NamedTuple):
    """The likely return of an evaluation that is under way, or -inf while it is too early."""

    mean_return: float


Report = ActorReport | ReplayReport | LearnerReport | Evaluation


class Stopwatch:
    """Adds up the time spent inside `running` blocks."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def take(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds += time.perf_counter() - start


log = logging.getLogger("planfleet")
"""Notices for the user. Those of remote roles reach the driver, which shows each warning once.

An error is something that happened to the run, such as a lost actor, and is shown every time.
Either may bring a traceback, as `extra={"trace": ...}`.
"""


class Notice(NamedTuple):
    """A warning on its way from another process."""

    text: str
    kind: str
    """Its text without the values."""
    trace: str


class Outbox(logging.Handler):
    """A log handler that keeps this process's warnings until they can be sent to the driver."""

    def __init__(self) -> None:
        super().__init__()
        self._notices: dict[Notice, None] = {}
        log.addHandler(self)
        log.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        kind, trace = getattr(record, "kind", record.msg), getattr(record, "trace", "")
        self._notices[Notice(record.getMessage(), kind, trace)] = None

    def take(self) -> list[Notice]:
        notices, self._notices = list(self._notices), {}
        return notices


def pass_on(notices: Iterable[Notice]) -> None:
    for text, kind, trace in notices:
        log.warning("%s", text, extra={"kind": kind, "trace": trace})
