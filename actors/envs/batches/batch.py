"""What an actor or the evaluator needs from a batch of environments, each with its own clock."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from planfleet.common.arrays import Arrays
from planfleet.common.totals import Totals


class Outcome(NamedTuple):
    """What one step led to. Every array is [envs, ...]."""

    obs: Arrays
    """The true result of the step: the last observation where an episode ended."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    """The last that the episode has reported: 1, 0, or NaN for none."""
    dropped: np.ndarray
    """The step failed. It counts as truncated, and must not be stored."""
    idle: np.ndarray
    """It was no step, but the reset after an episode's end, which some simulators take for one."""
    cause: str = ""
    """The traceback of a step that was dropped."""
    lost: np.ndarray | None = None
    """The step met the time limit, but its observation is unknown, so it must not be stored."""

    @property
    def unstored(self) -> np.ndarray:
        return self.dropped if self.lost is None else self.dropped | self.lost


def as_success(success: float) -> bool | None:
    return None if math.isnan(success) else bool(success)


class EnvBatch(Protocol):
    """Environments that are stepped together, and that each reset at their own episode's end."""

    size: int
    obs: Arrays
    is_first: np.ndarray
    """With `obs`, what to act on next."""

    def reset(self, seeds: Sequence[int]) -> None: ...

    def step(self, action: np.ndarray) -> Outcome:
        """Takes the actions' stored form. An episode that ends is followed by a new one."""

    def take_log(self, which: np.ndarray) -> Totals:
        """What those environments' steps have logged since they were last asked."""

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """On each environment, before its next reset. The values are encoded as keywords are."""

    def render(self) -> np.ndarray:
        """A picture of the first environment."""

    def close(self) -> None: ...
