"""What the supervisor needs from a runtime."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from planfleet.common.messages import Weights
from planfleet.common.reports import Report
from planfleet.common.specs import Arrays


class Fleet(Protocol):
    """A run's roles. Any method raises `RunError`, or `InputError`, for a role that failed."""

    @property
    def actors_alive(self) -> int: ...

    def start(self) -> bool:
        """Waits a moment for the roles to come up. Returns whether all have."""

    def advance(self) -> Iterable[Report]:
        """Lets the roles work for a moment."""

    def weights(self) -> Weights:
        """The newest that were published."""

    def evaluate(self, weights: Weights, seed: int) -> None:
        """Starts an evaluation, in place of any other. `advance` returns the result."""

    def halt(self) -> list[Report]:
        """Ends training for good, with every step stored and the last weights published."""

    def learner_state(self) -> Arrays: ...

    def replay_segments(self) -> Iterator[tuple[int, Arrays]]:
        """Replay's rows, oldest first, in pieces, each with the position of its first row."""

    def close(self) -> None: ...
