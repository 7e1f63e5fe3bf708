"""ManiSkill's, Isaac Lab's and mjlab's batched simulators behind Gymnasium's `VectorEnv`.

All three take and give torch tensors, and reuse them.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from planfleet.common import nests

_LAST_OBS = ("final_obs", "final_observation")


def is_tensor_simulator(env: Any, is_sized: bool) -> bool:
    """`is_sized`: it was made with `num_envs`. Otherwise a single ManiSkill one is ordinary."""
    base = getattr(env, "unwrapped", env)
    has_form = all(hasattr(base, name) for name in ("num_envs", "single_action_space", "device"))
    if not has_form or isinstance(base, VectorEnv):
        return False
    if isinstance(env, VectorEnv) or not _is_mani_skill(base) or base.num_envs > 1:
        return True
    return is_sized and "CPUGymWrapper" not in str(env)


class TensorSimulator(VectorEnv[Any, Any, Any]):
    """It resets in the same step, and gives `info["final_obs"]` wherever that can be had."""

    has_groups = True

    def __init__(self, env: Any) -> None:
        self.inner, base = env, getattr(env, "unwrapped", env)
        self.num_envs, self.device = base.num_envs, base.device
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.render_mode = getattr(base, "render_mode", None)
        self.single_observation_space = _space(base.single_observation_space)
        self.single_action_space = _space(base.single_action_space)
        self.dt = getattr(base, "step_dt", None) or getattr(base, "control_timestep", None)
        self.max_episode_steps = _time_limit(env, base)
        self._resets_by = _take_over_resets(env, base)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return _on_host(_copied(self.inner.reset(seed=seed)[0])), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return _on_host(self.step_on_device(as_tensors(actions, self.device)))

    def step_on_device(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Takes tensors, and returns copies that stay where they are."""
        obs, reward, terminated, truncated, info = _copied(tuple(self.inner.step(actions)))
        for key in _LAST_OBS:
            if key in info:
                info["final_obs"] = info.pop(key)
        if self._resets_by is None:
            return obs, reward, terminated, truncated, info
        truncated = truncated | _is_broken((obs, reward), truncated)  # It alone starts anew.
        if len(ended := (terminated | truncated).nonzero()):
            info["final_obs"], (obs, after) = obs, self._reset_some(ended[:, 0])
            # Episodes' totals come with the reset.
            info["log"] = info.get("log", {}) | _copied(after.get("log", {}))
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return _on_host(_copied(self.inner.render()))

    def close_extras(self, **_: Any) -> None:
        self.inner.close()

    def _reset_some(self, which: Any) -> tuple[Any, Any]:
        if self._resets_by == "env_ids":
            obs, info = self.inner.reset(env_ids=which)
        else:
            obs, info = self.inner.reset(options={"env_idx": which})
        return _copied(obs), info


def as_tensors(actions: Any, device: Any) -> Any:
    import torch

    return nests.mapped(lambda array: torch.as_tensor(array, device=device), actions)


def _take_over_resets(env: Any, base: Any) -> str | None:
    """The argument by which it is told to reset some environments. None if it does so itself."""
    config = getattr(base, "cfg", None)
    if hasattr(config, "compute_final_obs"):
        config.compute_final_obs = True  # type: ignore[union-attr]
    if hasattr(config, "auto_reset") and env is base:
        config.auto_reset = False  # type: ignore[union-attr]
        return "env_ids"
    return "env_idx" if _is_mani_skill(base) and not getattr(env, "auto_reset", False) else None


def _is_mani_skill(base: Any) -> bool:
    return any(kind.__module__.startswith("mani_skill.") for kind in type(base).__mro__)


def _time_limit(env: Any, base: Any) -> int | None:
    """ManiSkill's is in a wrapper, which its vector wrapper keeps as `_env`."""
    wrapped = getattr(env, "_env", env)
    if isinstance(wrapped, gym.Wrapper) and wrapped.has_wrapper_attr("_max_episode_steps"):
        return wrapped.get_wrapper_attr("_max_episode_steps")
    return getattr(base, "max_episode_length", None)


def _is_broken(nest: Any, flags: Any) -> Any:
    """Like `flags`, whether each environment has a value that is not finite."""
    found = flags.new_zeros(flags.shape)

    def note(values: Any) -> None:
        if hasattr(values, "isfinite") and values.is_floating_point():
            found.logical_or_(~values.isfinite().reshape(len(flags), -1).all(1))

    nests.mapped(note, nest)
    return found


def _copied(nest: Any) -> Any:
    """In types that NumPy has too."""

    def copy(value: Any) -> Any:
        if not hasattr(value, "detach"):
            return value.copy() if isinstance(value, np.ndarray) else value
        return value.detach().float() if "bfloat" in str(value.dtype) else value.detach().clone()

    return nests.mapped(copy, nest)


def _on_host(nest: Any) -> Any:
    return nests.mapped(lambda own: own.cpu().numpy() if hasattr(own, "detach") else own, nest)


def _space(space: Any) -> Any:
    """mjlab has classes of its own."""
    if isinstance(space, gym.Space):
        return space
    if isinstance(getattr(space, "spaces", None), Mapping):
        return gym.spaces.Dict([(key, _space(inner)) for key, inner in space.spaces.items()])
    low, high = (np.full(space.shape, bound, space.dtype) for bound in (space.low, space.high))
    return gym.spaces.Box(low, high, space.shape, np.dtype(space.dtype).type)
