"""A batch of separate environments, in this process or each in its own."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from planfleet.actors.envs.batches.batch import Outcome
from planfleet.actors.envs.batches.guard import GuardedEnv, Spaces
from planfleet.actors.envs.batches.native import AnyVectorEnv
from planfleet.actors.envs.faults import warn_of_drop
from planfleet.actors.envs.outcomes import newest_success
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common import streams, totals
from planfleet.common.arrays import Arrays
from planfleet.common.errors import ProcessLost
from planfleet.common.reports import Outbox, pass_on
from planfleet.common.specs import TaskSpec

_PR_SET_PDEATHSIG = 1


class SeparateEnvs:
    """An `EnvBatch` of separate environments. Only the first is made ready for a video."""

    def __init__(self, task: Task, spec: TaskSpec, indices: Sequence[int]) -> None:
        self.size = len(indices)
        self.obs: Arrays = {}
        self.is_first = np.ones(self.size, bool)
        self._envs: AnyVectorEnv
        build = partial(_in_child, os.getpid()) if task.config.subprocess else GuardedEnv
        tasks = [task, *[replace(task, records_video=False)] * (self.size - 1)]
        makers = [partial(build, own, spec, i) for own, i in zip(tasks, indices, strict=True)]
        if task.config.subprocess:
            self._envs = AsyncVectorEnv(  # Its shared memory lacks some types, such as float16.
                makers, shared_memory=False, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP
            )
            self._logs: list[totals.Totals] = [{} for _ in makers]
        else:
            self._envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
            self._logs = list(self._envs.get_attr("log"))

    def reset(self, seeds: Sequence[int]) -> None:
        with self._watching():
            self.obs, _ = self._envs.reset(seed=list(seeds))  # type: ignore[arg-type]
        self.is_first = np.ones(self.size, bool)

    def step(self, action: np.ndarray) -> Outcome:
        with self._watching():
            self.obs, reward, terminated, truncated, info = self._envs.step(action)
        for own in (info, info.get("final_info", {})):
            for notices in own.get("notices", ()):
                pass_on(notices or ())
            for log, entries in zip(self._logs, own.get("entries", ()), strict=False):
                totals.merge(log, dict(entries or ()))
        self.is_first = terminated | truncated
        reached, none, cause = self.obs, np.zeros(self.size, bool), ""
        dropped, success = none, newest_success(np.full(self.size, np.nan), info, ~none)
        if self.is_first.any():
            reached = {name: array.copy() for name, array in self.obs.items()}
            final = info["final_info"]
            for env in np.flatnonzero(self.is_first):
                for name, array in info["final_obs"][env].items():
                    reached[name][env] = array
            success = newest_success(success, final, self.is_first)
            dropped = final.get("_fault", none)
            for env in np.flatnonzero(dropped):
                warn_of_drop(cause := final["fault"][env])
        return Outcome(reached, reward, terminated, truncated, success, dropped, none, cause)

    def take_log(self, which: np.ndarray) -> totals.Totals:
        found: totals.Totals = {}
        for env in np.flatnonzero(which).tolist():
            totals.merge(found, self._logs[env])
            self._logs[env].clear()
        return found

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        with self._watching():
            self._envs.call("set_attributes", values)  # type: ignore[attr-defined]

    def render(self) -> np.ndarray:
        with self._watching():
            return self._envs.render()[0]  # type: ignore[index,return-value]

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
    multiprocessing.current_process().daemon = False  # Or it could start no process of its own.
    streams.forgive()
    return _Remote(task, spec, index)


class _Remote(GuardedEnv):
    """An environment in a subprocess, whose warnings and log travel with its results."""

    def __init__(self, task: Task, spec: TaskSpec, index: int) -> None:
        self._outbox = Outbox()
        super().__init__(task, spec, index)

    def step(self, action: np.ndarray) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        results = super().step(action)
        if notices := self._outbox.take():
            results[-1]["notices"] = notices
        if self.log:
            results[-1]["entries"], self.log = list(self.log.items()), {}
        return results
