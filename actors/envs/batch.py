"""A batch of environments, each with its own clock."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from planfleet.actors.envs.guard import GuardedEnv, Spaces
from planfleet.actors.envs.tasks import Task
from planfleet.common.errors import ProcessLost
from planfleet.common.reports import log
from planfleet.common.specs import Arrays, TaskSpec

_PR_SET_PDEATHSIG = 1


class Outcome(NamedTuple):
    """What one step led to. Every array is [envs, ...]."""

    obs: Arrays
    """The true result of the step: the last observation where an episode ended."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    dropped: np.ndarray
    """The step failed. It counts as truncated, and must not be stored."""


class EnvBatch:
    """`obs` and `is_first` are what to act on next: an ended episode has already been reset."""

    def __init__(self, task: Task, spec: TaskSpec, indices: Sequence[int]) -> None:
        self.size = len(indices)
        self.obs: Arrays = {}
        self.is_first = np.ones(self.size, bool)
        self._envs: VectorEnv[Arrays, np.ndarray, np.ndarray]
        build = partial(_in_child, os.getpid()) if task.config.subprocess else GuardedEnv
        makers = [partial(build, task, spec, index) for index in indices]
        if task.config.subprocess:
            self._envs = AsyncVectorEnv(
                makers, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP
            )
        else:
            self._envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)

    def reset(self, seeds: Sequence[int]) -> None:
        with self._watching():
            self.obs, _ = self._envs.reset(seed=list(seeds))  # type: ignore[arg-type]
        self.is_first = np.ones(self.size, bool)

    def step(self, action: np.ndarray) -> Outcome:
        with self._watching():
            self.obs, reward, terminated, truncated, info = self._envs.step(action)
        self.is_first = terminated | truncated
        reached, dropped = self.obs, np.zeros(self.size, bool)
        if self.is_first.any():
            reached = {name: array.copy() for name, array in self.obs.items()}
            for env in np.flatnonzero(self.is_first):
                for name, array in info["final_obs"][env].items():
                    reached[name][env] = array
            dropped = info["final_info"].get("_fault", dropped)
            for env in np.flatnonzero(dropped):
                error = info["final_info"]["fault"][env].splitlines()[-1]
                log.warning(
                    "A step failed and was dropped, which ends its episode: %s", error[:200]
                )
        return Outcome(reached, reward, terminated, truncated, dropped)

    def close(self) -> None:
        self._envs.close()

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """The guard catches an environment's own errors, so these come from a pipe to it."""
        try:
            yield
        except (EOFError, ConnectionError):
            if isinstance(self._envs, AsyncVectorEnv):
                self._envs._state = AsyncState.DEFAULT  # Or closing reads the broken pipe again.
                self._envs.close(terminate=True)
            raise ProcessLost("an environment's process died.") from None


def _in_child(parent: int, task: Task, spec: TaskSpec, index: int) -> Spaces:
    """Gymnasium also builds one in the parent, for its spaces. That one needs no simulator."""
    if os.getpid() == parent:
        return Spaces(spec)
    for number in (signal.SIGINT, signal.SIGHUP):  # The parent decides when to stop.
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # A hung simulator must not outlive the actor that is replaced.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return GuardedEnv(task, spec, index)
