"""What the roles send each other. Arrays travel as numpy, which Ray moves most cheaply."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from planfleet.common.arrays import Arrays

STORED_VERSION = -1
"""Stands for the weights behind steps that come from a data set."""
HINDSIGHT_GOAL, IN_HINDSIGHT = "_hindsight_goal", "_in_hindsight"
"""With `replay.hindsight`, a bundle has these extras, with one row of time: a goal that each
window's episode later achieved, and whether the window is to pursue that.
"""


class Stream(NamedTuple):
    """One environment's run of episodes. A replaced actor has a new incarnation."""

    actor: int
    incarnation: int
    env: int


@dataclass
class Chunk:
    """T consecutive steps of one episode, in the environment's units.

    `action[t]` leads from `obs[t]` to `obs[t + 1]` and earns `reward[t]`, so `obs` has T + 1
    rows. The flags describe the last of them. T is 0 where a fault only ends the episode.
    """

    stream: Stream
    sequence: int
    """Counts the stream's chunks, so that one sent twice is stored once."""
    version: int
    """The oldest weights that chose any of the actions."""
    obs: Arrays
    action: np.ndarray
    reward: np.ndarray
    first: bool = False
    """`obs[0]` starts the episode."""
    terminated: bool = False
    truncated: bool = False
    extras: Arrays = field(default_factory=dict)
    success: bool | None = None
    """Whether an episode that ends here succeeded, if its environment says."""

    @property
    def steps(self) -> int:
        return len(self.reward)


class StepQuota(NamedTuple):
    """How many times an actor may step each of its environments before it asks replay again."""

    steps: int
    random: bool
    least_version: int = 0
    """With older weights, it must first wait for the newest."""


@dataclass
class Bundle:
    """Several batches of windows. Every array is [batches, time, windows, ...].

    `obs` has `frame_stack` more rows of time than the rest: each frame travels once, and the
    learner stacks them. Past an episode's end, `mask` is false and the last real row is repeated.
    A rollout is one batch, of any number of windows.
    """

    obs: Arrays
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    mask: np.ndarray
    extras: Arrays
    task_terminates: bool
    """Replay has seen a termination, in these windows or any others."""
    progress: float = 0.0

    def __len__(self) -> int:
        return len(self.reward)


class Weights(NamedTuple):
    """One version of a policy's weights."""

    version: int
    """The number of updates behind these weights."""
    arrays: Arrays


class EvaluationRequest(NamedTuple):
    """What the evaluator is asked to play."""

    weights: Weights
    seed: int
    compare_below: float = -math.inf
    """If the return is below this, the episodes are played again without the planner."""


@dataclass(frozen=True)
class ReplaySnapshot:
    """All of replay at one moment, but for its rows. A checkpoint stores it as JSON."""

    start: int
    end: int
    """The live rows are those from position `start` up to `end`."""
    open_rows: list[int]
    """The last rows so far of the episodes that go on."""
    steps: int
    episodes: int
    updates_earned: float | None
    """By all steps so far. None in the warm-up, and without pacing."""
    task_terminates: bool
    rng: dict[str, Any]
    rollouts: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Where the latest begin, by the updates before each: a position, and the run's steps."""
