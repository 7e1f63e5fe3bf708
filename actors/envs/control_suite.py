"""The dm_control suite behind Gymnasium's interface, under the names that TD-MPC2 gives it."""

import functools
import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

_SHORT_DOMAINS = {"ball_in_cup": "cup", "point_mass": "pointmass"}
_UNLIMITED = 1e9
"""MuJoCo reports an actuator without a range as ±1e10."""


@functools.cache
def _suite() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It looks for a display, which states never need.
        from dm_control import suite
    return suite


def task_names() -> dict[str, tuple[str, str]]:
    """`walker-walk` and the like, each with dm_control's own domain and task."""
    return {
        f"{_SHORT_DOMAINS.get(domain, domain)}-{task.replace('_', '-')}": (domain, task)
        for domain, task in _suite().ALL_TASKS
    }


class ControlSuiteEnv(gym.Env[np.ndarray, np.ndarray]):
    """The observation is the task's arrays, flattened and joined in the task's own order."""

    def __init__(self, name: str, **task_kwargs: Any) -> None:
        # lqr draws its physics when it is built, and every copy must be the same system.
        self._env = _suite().load(*task_names()[name], task_kwargs={"random": 0} | task_kwargs)
        _forgo_rendering(self._env.physics)
        size = sum(math.prod(array.shape) for array in self._env.observation_spec().values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        bounds = self._env.action_spec()
        low = np.where(bounds.minimum > -_UNLIMITED, bounds.minimum, -1.0)
        high = np.where(bounds.maximum < _UNLIMITED, bounds.maximum, 1.0)
        self.action_space = gym.spaces.Box(low, high, bounds.shape, np.float64)
        frames = self._env._step_limit
        self.max_episode_steps = math.ceil(frames) if math.isfinite(frames) else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.task.random.seed(seed)
        return _flatten(self._env.reset().observation), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        step = self._env.step(action)
        terminated = bool(step.last() and step.discount == 0)
        truncated = step.last() and not terminated
        return _flatten(step.observation), step.reward, terminated, truncated, {}

    def close(self) -> None:
        self._env.close()


def _flatten(observation: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in observation.values()], dtype=np.float32)


def _forgo_rendering(physics: Any) -> None:
    """quadruped-escape asks for OpenGL contexts at each reset, which fails without a display."""
    physics._make_rendering_contexts = lambda: None
