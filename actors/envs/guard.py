"""One environment as an actor steps it: repeated, time-limited, copied and guarded."""

import math
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs.control_suite import ControlSuiteEnv
from planfleet.actors.envs.reading import find_mask, find_success, read_moment
from planfleet.actors.envs.tasks import Task
from planfleet.actors.rendering.pictures import Viewer, take_picture
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError, RunError
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec

MAX_FAULTS = 5
"""This many failures with no good step between them are a broken environment, not bad luck."""


class Faults:
    """Counts the failures of a simulator since its last good step."""

    def __init__(self, task: str) -> None:
        self._task, self._count = task, 0

    def count(self) -> str:
        """Call while handling the exception. Returns its traceback."""
        self._count += 1
        trace = traceback.format_exc().rstrip()
        if self._count >= MAX_FAULTS:
            raise RunError(f"{self._task} failed {MAX_FAULTS} times in a row:\n{trace}") from None
        return trace

    def forgive(self) -> None:
        self._count = 0

    def retry(self, reset: Callable[[int | None], None], seed: int | None) -> None:
        while True:
            try:
                return reset(seed)
            except InputError:
                raise
            except Exception:
                self.count()
                seed = None if seed is None else seed + 1  # The same seed would fail the same way.


def warn_of_drop(trace: str) -> None:
    error = trace.splitlines()[-1][:200]
    log.warning("A step failed and was dropped, which ends its episode: %s", error)


class Spaces(gym.Env[Arrays, np.ndarray]):
    """A task's spaces with no simulator behind them."""

    def __init__(self, spec: TaskSpec) -> None:
        self.observation_space = gym.spaces.Dict(  # type: ignore[assignment]
            {name: _any_value(array.shape, array.dtype) for name, array in spec.observed.items()}
        )
        self.action_space = _any_value(spec.action.shape, spec.action.dtype)


def _any_value(shape: tuple[int, ...], dtype: Any) -> gym.spaces.Box:
    """A vector environment only needs a space's shape and type."""
    return gym.spaces.Box(0, 1, shape, dtype)


class GuardedEnv(Spaces):
    """A step that fails, or gives a value that is not finite, ends the episode as truncated.

    It then returns the last good observation, and the traceback as `info["fault"]`. The guard sits
    inside the vector environment, which one exception would leave half stepped or without a worker.
    """

    def __init__(self, task: Task, spec: TaskSpec, index: int) -> None:
        super().__init__(spec)
        self._env: Any = task.build(index)
        self._viewer = Viewer(self._env, task.config)
        self._task, self._spec, self._faults = task, spec, Faults(task.name)
        self._obs: Arrays = {}
        self._step, self._calls = self._env.step, task.config.action_repeat
        if isinstance(self._env, ControlSuiteEnv):
            self._step, self._calls = partial(self._env.step, frames=self._calls), 1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        self._steps, self._success = 0, math.nan
        self._faults.retry(lambda seed: self._observe(*self._env.reset(seed=seed)), seed)
        return self._obs, {}

    def step(self, action: np.ndarray) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        total = 0.0
        try:
            if not np.isfinite(action).all():
                raise ValueError("the policy's action is not finite")
            for _ in range(self._calls):
                # The environment gets a copy, as it may change the action in place.
                own = self._spec.action.unpack(action)
                obs, reward, terminated, truncated, info = self._step(own)
                total += np.asarray(reward, float).item()
                if not math.isnan(success := find_success(info)):
                    self._success = success
                if terminated or truncated:
                    break
            if not math.isfinite(total):
                raise ValueError(f"the reward is {total}")
            self._observe(obs, info)
        except InputError:
            raise
        except Exception:
            return self._obs, 0.0, False, True, {"fault": self._faults.count()}
        self._faults.forgive()
        self._steps += 1
        truncated = truncated or self._steps == self._task.config.max_steps
        info = {} if math.isnan(self._success) else {"success": self._success}
        return self._obs, total, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return take_picture(self._env) if self._task.films else None

    def close(self) -> None:
        self._env.close()

    def _observe(self, obs: Any, info: Any) -> None:
        self._obs = read_moment(self._spec, self._viewer.see(obs), find_mask(obs, info))
