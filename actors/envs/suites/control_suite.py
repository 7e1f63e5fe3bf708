"""The dm_control suite behind Gymnasium's interface, under the names that TD-MPC2 gives it."""

import functools
import importlib.util
import math
import shlex
import sys
import warnings
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

from planfleet.actors.envs.suites import extra_tasks
from planfleet.actors.envs.suites.dm_adapter import DmEnv

_SHORT_DOMAINS = {"ball_in_cup": "cup", "point_mass": "pointmass"}
_CAMERAS = {"quadruped": 2}
"""Where TD-MPC2 does not look through the first."""
_UNLIMITED = 1e9
"""MuJoCo reports an actuator without a range as ±1e10."""


class _Deferred:
    """Stands for a module until something is asked of it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


@functools.cache
def _suite() -> Any:
    import scipy

    # This module is over half of the suite's import, and only quadruped-escape needs it.
    found = vars(scipy).setdefault("ndimage", _Deferred("scipy.ndimage"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It looks for a display, which states never need.
            from dm_control import suite
    finally:
        if isinstance(found, _Deferred):
            del scipy.ndimage
    return suite


def install_hint() -> str:
    """Empty if dm_control is installed. From Python 3.13 on, pip cannot bring it by itself."""
    command = shlex.join([sys.executable, "-m", "pip", "install", "--no-deps", "dm_control"])
    hint = f"dm_control's tasks, such as walker-walk, need: {command}"
    return "" if importlib.util.find_spec("dm_control") else hint


def task_names() -> dict[str, tuple[str, str]]:
    """`walker-walk` and the like, each with dm_control's own domain and task, or base task."""
    if install_hint():
        return {}
    return {
        f"{_SHORT_DOMAINS.get(domain, domain)}-{task.replace('_', '-')}": (domain, task)
        for domain, task in _suite().ALL_TASKS
    } | {name: (extra.domain, extra.base) for name, extra in extra_tasks.TASKS.items()}


class ControlSuiteEnv(DmEnv):
    """A task of the dm_control suite as a Gymnasium environment.

    The observation is the task's arrays, flattened and joined in the task's own order.
    """

    def __init__(
        self, name: str, picture_size: int | None, camera: int | str | None, kwargs: dict[str, Any]
    ) -> None:
        domain, env = task_names()[name][0], _load(name, kwargs, renders=bool(picture_size))
        super().__init__(env, picture_size, _CAMERAS.get(domain) if camera is None else camera)
        size = sum(math.prod(array.shape) for array in env.observation_spec().values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        bounds = env.action_spec()
        low = np.where(bounds.minimum > -_UNLIMITED, bounds.minimum, -1.0)
        high = np.where(bounds.maximum < _UNLIMITED, bounds.maximum, 1.0)
        self.action_space = gym.spaces.Box(low, high, bounds.shape, np.float64)
        from planfleet.actors.envs.suites.suite_stepper import Stepper

        self._stepper = Stepper(env)

    def step(self, action: Any, frames: int = 1) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """It repeats the action itself, so that only the last frame is observed."""
        return self._results(self._stepper.repeat(action, frames))

    def _observe(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(list(observation.values()), axis=None, dtype=np.float32)


def _load(name: str, kwargs: dict[str, Any], renders: bool) -> Any:
    suite, (domain, task) = _suite(), task_names()[name]
    # Drawing the sky's texture is most of the time and the memory that a model takes.
    assets = {} if renders else {"./common/skybox.xml": b"<mujoco><asset/></mujoco>"}
    with mock.patch.dict(suite.common.ASSETS, assets):
        # lqr draws its physics when it is built, and every copy must be the same system.
        env = suite.load(domain, task, task_kwargs={"random": 0} | kwargs)
        if name in extra_tasks.TASKS:
            extra_tasks.change(env, extra_tasks.TASKS[name], suite)
    # quadruped-escape asks for OpenGL contexts at each reset, which fails without a display.
    env.physics._make_rendering_contexts = lambda: None
    return env
