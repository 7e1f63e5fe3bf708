"""Keeps the weights that were the newest when the run passed each multiple of `eval.every`."""

from collections import deque
from typing import Generic, NamedTuple, TypeVar

W = TypeVar("W")

MOST_WAITING = 8
"""Each holds a version of the weights in memory, and may delay the run's end by an evaluation."""


class Milestone(NamedTuple, Generic[W]):
    """Where the run's clock stood, rounded down to a multiple, and the weights of that moment."""

    steps: int
    weights: W


class Milestones(Generic[W]):
    """So that seeds are evaluated at the same steps, however late the evaluator comes to them."""

    def __init__(self, every: int) -> None:
        """With an `every` of 0 it keeps none."""
        self._every, self._passed = every, 0
        self._waiting = deque[Milestone[W]](maxlen=MOST_WAITING)

    def note(self, clock: int, weights: W) -> None:
        if self._every and (steps := clock - clock % self._every) > self._passed:
            self._passed = steps
            self._waiting.append(Milestone(steps, weights))

    def take(self, after: int, skips: bool) -> Milestone[W] | None:
        """The first that comes `after` those steps, or if it `skips`, the latest."""
        while self._waiting:
            found = self._waiting.popleft()
            if found.steps > after and not (skips and self._waiting):
                return found
        return None
