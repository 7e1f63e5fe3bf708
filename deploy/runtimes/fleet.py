"""What the supervisor needs from a runtime."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from planfleet.common.arrays import Arrays
from planfleet.common.messages import EvaluationRequest, ReplaySnapshot, Weights
from planfleet.common.reports import ReplayReport, Report
from planfleet.deploy.runtimes.roles import RoleFailure
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.replay.milestones import Milestone

Event = Report | RoleFailure


class LearnerState(NamedTuple):
    """The learner's state at one moment, which may still be on the learner's node."""

    updates: int
    fetch: Callable[[], Arrays | None]
    """Any thread may call it, later."""


class RoleStatus(NamedTuple):
    """Where a role is, and what it is doing."""

    role: str
    phase: str
    """`waiting` for a node, `starting`, `working` or `leaving`."""
    node: str | None
    pid: int | None


class Fleet(Protocol):
    """A run's roles, started afresh or from a checkpoint.

    The fleet outlives an actor or the evaluator, whose failure is an event. If the learner or
    replay fails, any method may raise `RoleFailure`.
    """

    @property
    def ready(self) -> bool:
        """The learner, replay and the actors are up, and work has begun."""

    @property
    def actors(self) -> Collection[int]:
        """The numbers in use. One is free again once its actor has failed or left."""

    def statuses(self) -> list[RoleStatus]: ...

    def advance(self) -> Iterable[Event]:
        """Lets the roles start, or work, for a moment."""

    def start_actor(self, number: int, incarnation: int) -> None: ...

    def stop_actor(self, number: int) -> None:
        """The actor hands over its last steps, and leaves."""

    def start_evaluator(self) -> None:
        """Does nothing if there is one."""

    def follow(self, run_plan: RunPlan) -> None:
        """Takes the plan for another number of actors."""

    def weights(self) -> Weights:
        """The newest that were published."""

    def milestone(self, after: int, skips: bool) -> Milestone[Weights] | None:
        """The weights to evaluate next, as `Milestones.take` chooses them."""

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """On the environments of the actors that there are. It does not wait for them."""

    def evaluate(self, request: EvaluationRequest) -> None:
        """Starts an evaluation, in place of any other. `advance` returns the result."""

    def learner_state(self) -> LearnerState: ...

    def learner_state_if_ready(self) -> LearnerState | None:
        """Never waits. Call it again until the learner has come to the end of an update."""

    def snapshot(self, saved_until: int) -> tuple[list[ReplayReport], ReplaySnapshot, list[range]]:
        """Replay's reports so far, its snapshot, and the segments that `export` now gives."""

    def export(self, segment: range) -> Arrays:
        """Any thread may call it."""

    def halt(self) -> list[Event]:
        """Ends training for good, with every step stored. It works without the learner too."""

    def close(self) -> None: ...
