"""One environment as an actor steps it: repeated, time-limited, copied and guarded."""

import math
import traceback
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs.tasks import Task
from planfleet.common.errors import RunError
from planfleet.common.specs import Arrays, TaskSpec

MAX_FAULTS = 5
"""This many failures with no good step between them are a broken environment, not bad luck."""


class Spaces(gym.Env[Arrays, np.ndarray]):
    """A task's spaces with no simulator behind them."""

    def __init__(self, spec: TaskSpec) -> None:
        self.observation_space = gym.spaces.Dict(  # type: ignore[assignment]
            {name: _any_value(array.shape, array.dtype) for name, array in spec.obs.items()}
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
        self._env = task.build(index)
        self._task, self._spec = task, spec
        self._steps = self._faults = 0
        self._obs: Arrays = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        self._steps = 0
        while True:
            try:
                self._obs = self._spec.split_obs(self._env.reset(seed=seed)[0])
            except Exception:
                self._count_fault()
                seed = None if seed is None else seed + 1  # The same seed would fail the same way.
            else:
                return self._obs, {}

    def step(self, action: np.ndarray) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        total = 0.0
        try:
            if not np.isfinite(action).all():
                raise ValueError("the policy's action is not finite")
            for _ in range(self._task.config.action_repeat):
                # The environment gets a copy, as it may change the action in place.
                obs, reward, terminated, truncated, _info = self._env.step(action.copy())
                total += np.asarray(reward, float).item()
                if terminated or truncated:
                    break
            if not math.isfinite(total):
                raise ValueError(f"the reward is {total}")
            self._obs = self._spec.split_obs(obs)
        except Exception:
            return self._obs, 0.0, False, True, {"fault": self._count_fault()}
        self._steps, self._faults = self._steps + 1, 0
        truncated = truncated or self._steps == self._task.config.max_steps
        return self._obs, total, bool(terminated), bool(truncated), {}

    def close(self) -> None:
        self._env.close()

    def _count_fault(self) -> str:
        self._faults += 1
        trace = traceback.format_exc().rstrip()
        if self._faults >= MAX_FAULTS:
            raise RunError(
                f"{self._task.name} failed {MAX_FAULTS} times in a row:\n{trace}"
            ) from None
        return trace
