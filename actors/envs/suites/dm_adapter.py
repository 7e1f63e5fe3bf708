"""A dm_env environment behind Gymnasium's interface."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.rendering.camera import Camera


def is_dm_env(env: object) -> bool:
    module = sys.modules.get("dm_env")
    return module is not None and isinstance(env, module.Environment)


class DmEnv(gym.Env[Any, Any]):
    """A dm_env environment as a Gymnasium one.

    A discount of 0 at the end is a termination. It renders if it has dm_control's physics.
    """

    def __init__(self, env: Any, picture_size: int | None, camera: int | str | None) -> None:
        self._env = env
        self.observation_space = _space(env.observation_spec())
        self.action_space = _space(env.action_spec())
        frames = getattr(env, "_step_limit", math.inf)
        if hasattr(env, "control_timestep"):
            self.dt = env.control_timestep()
            frames = min(frames, round(getattr(env, "_time_limit", math.inf) / self.dt, 6))
        self.max_episode_steps = math.ceil(frames) if math.isfinite(frames) else None
        self._camera = None
        if picture_size and hasattr(env, "physics"):
            self._camera, self.render_mode = Camera(picture_size, camera), "rgb_array"

    @property
    def inner(self) -> Any:
        """The dm_env environment itself."""
        return self._env

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """dm_env has no seeds. dm_control's suite and its composer each have a generator."""
        super().reset(seed=seed)
        suites = getattr(getattr(self._env, "task", None), "random", None)
        for generator in (suites, getattr(self._env, "random_state", None)):
            if seed is not None and isinstance(generator, np.random.RandomState):
                generator.seed(seed)
        if self._camera is not None:
            self._camera.expect_new_terrain()
        return self._observe(self._env.reset().observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._results(self._env.step(action))

    def render(self) -> Any:
        physics = self._env.physics
        return self._camera and self._camera.take(physics.model.ptr, physics.data.ptr)

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
        self._env.close()

    def _results(self, step: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        terminated = bool(step.last() and step.discount == 0)
        truncated = step.last() and not terminated
        return self._observe(step.observation), step.reward, terminated, truncated, {}

    def _observe(self, observation: Any) -> Any:
        return observation


def _space(spec: Any) -> Any:
    """Text becomes a bare `Space`, which is refused by name unless `env.keys` leaves it out."""
    if isinstance(spec, Mapping):
        return gym.spaces.Dict([(key, _space(inner)) for key, inner in spec.items()])
    if isinstance(spec, list | tuple):
        return gym.spaces.Tuple(map(_space, spec))
    if hasattr(spec, "num_values"):
        return gym.spaces.Discrete(spec.num_values, dtype=spec.dtype)
    if spec.dtype.kind not in "biuf":
        return gym.Space(spec.shape, spec.dtype)
    if spec.dtype.kind == "b":
        return gym.spaces.Box(0, 1, spec.shape, np.bool_)
    whole = np.iinfo(spec.dtype) if spec.dtype.kind != "f" else None
    low = getattr(spec, "minimum", whole.min if whole else -np.inf)
    high = getattr(spec, "maximum", whole.max if whole else np.inf)
    low, high = (np.full(spec.shape, bound, spec.dtype) for bound in (low, high))
    return gym.spaces.Box(low, high, spec.shape, spec.dtype)
