"""What a task's observations and actions look like. Specs are stored as JSON beside weights."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

Arrays = dict[str, np.ndarray]

STATE = "state"
"""The name of the observation of a task that has only one."""


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ArraySpec(_Spec):
    kind: Literal["box"] = "box"
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class ActionSpec(ArraySpec):
    """A bounded continuous action. Algorithms see it flat, and scaled to [-1, 1]."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """[..., size] in [-1, 1] to [..., *shape] in the environment's units, never outside."""
        low, high = self._bounds
        scaled = np.clip((high + low) / 2 + (high - low) / 2 * action, low, high)
        return scaled.astype(self.dtype).reshape(*action.shape[:-1], *self.shape)

    def from_env(self, action: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`. A dimension whose bounds are equal becomes 0."""
        low, high = self._bounds
        flat = action.reshape(*action.shape[: action.ndim - len(self.shape)], self.size)
        return ((2 * flat - (high + low)) / np.where(high > low, high - low, 1)).astype(np.float32)

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)


class TaskSpec(_Spec):
    obs: dict[str, ArraySpec]
    action: ActionSpec
    episode_steps: int | None
    """The time limit, where one is known."""
    frame_stack: int = 1

    def split_obs(self, obs: Any) -> Arrays:
        """An environment's observation as named copies. Raises for one that cannot be used."""
        expected = self.obs[STATE]
        array = np.array(obs, dtype=expected.dtype)
        if array.shape != expected.shape:
            raise ValueError(f"the observation has shape {array.shape}, not {expected.shape}")
        if not np.isfinite(array).all():
            raise ValueError("the observation is not finite")
        return {STATE: array}

    def join_obs(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """The inverse of `split_obs`."""
        return arrays[STATE]
