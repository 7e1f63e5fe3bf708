"""The dm_control suite behind Gymnasium's interface, under the names that TD-MPC2 gives it."""

import functools
import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs.dm_adapter import DmEnv

_SHORT_DOMAINS = {"ball_in_cup": "cup", "point_mass": "pointmass"}
_CAMERAS = {"quadruped": 2}
"""Where TD-MPC2 does not look through the first."""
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


class ControlSuiteEnv(DmEnv):
    """The observation is the task's arrays, flattened and joined in the task's own order."""

    def __init__(
        self, name: str, picture_size: int | None, camera: int | str | None, kwargs: dict[str, Any]
    ) -> None:
        domain, task = task_names()[name]
        # lqr draws its physics when it is built, and every copy must be the same system.
        env = _suite().load(domain, task, task_kwargs={"random": 0} | kwargs)
        _forgo_rendering(env.physics)
        super().__init__(env, picture_size, _CAMERAS.get(domain) if camera is None else camera)
        size = sum(math.prod(array.shape) for array in env.observation_spec().values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        bounds = env.action_spec()
        low = np.where(bounds.minimum > -_UNLIMITED, bounds.minimum, -1.0)
        high = np.where(bounds.maximum < _UNLIMITED, bounds.maximum, 1.0)
        self.action_space = gym.spaces.Box(low, high, bounds.shape, np.float64)

    def _observe(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in observation.values()], dtype=np.float32)


def _forgo_rendering(physics: Any) -> None:
    """quadruped-escape asks for OpenGL contexts at each reset, which fails without a display."""
    physics._make_rendering_contexts = lambda: None
