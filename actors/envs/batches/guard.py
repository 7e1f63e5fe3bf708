"""One environment as an actor steps it: repeated, time-limited, copied and guarded."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs import attributes, faults, info_log
from planfleet.actors.envs.masks import find_mask, read_moment, with_own_masks
from planfleet.actors.envs.outcomes import find_success, read_flag, read_reward
from planfleet.actors.envs.suites.control_suite import ControlSuiteEnv
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.rendering.pictures import Viewer, take_picture
from planfleet.common.arrays import Arrays
from planfleet.common.errors import FAULTS, InputError
from planfleet.common.seeds import seed_generators
from planfleet.common.specs import TaskSpec
from planfleet.common.totals import Totals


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
    """One environment with action repeat, a time limit, and a guard against its faults.

    A step that fails, or gives a value that is not finite, ends the episode as truncated.

    It then returns the last good observation, and the traceback as `info["fault"]`. The guard sits
    inside the vector environment, which one exception would leave half stepped or without a worker.
    """

    def __init__(self, task: Task, spec: TaskSpec, index: int) -> None:
        super().__init__(spec)
        self._env: Any = task.build(index)
        self._viewer = Viewer(self._env, task.config)
        self._task, self._spec, self._faults = task, spec, faults.FaultCounter(task.name)
        self._obs: Arrays = {}
        self.log: Totals = {}
        self._pending: Mapping[str, Any] = {}
        """Attributes to set before the next reset."""
        self._step, self._calls = self._env.step, task.config.action_repeat
        if isinstance(self._env, ControlSuiteEnv):
            self._step, self._calls = partial(self._env.step, frames=self._calls), 1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        self._steps, self._success = 0, math.nan
        if self._pending:
            attributes.set_on(self._env, self._pending)
            self._pending = {}
        if seed is not None:
            seed_generators(seed)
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
                total += read_reward(reward)
                terminated = read_flag("terminated", terminated)
                truncated = read_flag("truncated", truncated)
                if not math.isnan(success := find_success(info)):
                    self._success = success
                if isinstance(info, dict) and info:
                    info_log.add_step(self.log, info, self._task.config.log_keys)
                if terminated or truncated:
                    break
            if not math.isfinite(total):
                raise ValueError(f"the reward is {total}")
            self._observe(obs, info, is_last=terminated)
        except InputError:
            raise
        except FAULTS:
            return self._obs, 0.0, False, True, {"fault": self._faults.count()}
        self._faults.forgive()
        self._steps += 1
        truncated = truncated or self._steps == self._task.config.max_steps
        info = {} if math.isnan(self._success) else {"success": bool(self._success)}
        return self._obs, total, bool(terminated), bool(truncated), info

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._pending = {**self._pending, **values}

    def render(self) -> Any:
        return take_picture(self._env) if self._task.records_video else None

    def close(self) -> None:
        faults.close(self._env)

    def _observe(self, obs: Any, info: Any, is_last: bool = False) -> None:
        if self._spec.mask_method and not is_last:
            info = with_own_masks(self._env, info)
        self._obs = read_moment(self._spec, self._viewer.see(obs), find_mask(obs, info))
