"""A task of MuJoCo Playground as a `VectorEnv`. Import this module late, since it loads JAX.

Playground's own wrappers overwrite the last observation, and start every episode alike.
"""

from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from planfleet.common import nests


class Playground(VectorEnv[Any, Any, Any]):
    """Vectorises and compiles an environment's pure `reset` and `step`, and adds its time limit."""

    has_groups = True

    def __init__(self, env: Any, num_envs: int, episode_steps: int) -> None:
        self.num_envs, self.max_episode_steps, self.dt = num_envs, episode_steps, float(env.dt)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._reset, self._step = jax.jit(jax.vmap(env.reset)), jax.jit(jax.vmap(env.step))
        self._restart, self._key = jax.jit(self._restarted), jax.random.PRNGKey(0)
        self.single_action_space = gym.spaces.Box(-1, 1, (env.action_size,), np.float32)
        self.single_observation_space = _space(jax.eval_shape(env.reset, self._key).obs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._key = self._key if seed is None else jax.random.PRNGKey(seed)
        self._state, self._steps = self._reset(self._next_keys()), np.zeros(self.num_envs, int)
        return self._obs(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._state = state = self._step(self._state, actions)
        self._steps += 1
        reward, done, metrics = jax.device_get((state.reward, state.done, state.metrics))
        terminated, truncated = done > 0, self._steps >= self.max_episode_steps
        obs, info = self._obs(), {"log": metrics}
        if (ended := terminated | truncated).any():
            self._state, self._steps[ended] = self._restart(state, self._next_keys(), ended), 0
            obs, info["final_obs"] = self._obs(), obs
        return obs, reward, terminated, truncated, info

    def _restarted(self, state: Any, keys: Any, ended: Any) -> Any:
        """Warp's buffers of contacts are shared by the batch, and each step fills them anew."""

        def chosen(new: Any, old: Any) -> Any:
            if old.shape[:1] != ended.shape:
                return old
            return jax.numpy.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(chosen, self._reset(keys), state)

    def _next_keys(self) -> Any:
        keys = jax.random.split(self._key, self.num_envs + 1)
        self._key = keys[0]
        return keys[1:]

    def _obs(self) -> Any:
        return nests.mapped(np.asarray, self._state.obs)


def _space(obs: Any) -> Any:
    if isinstance(obs, dict):
        return gym.spaces.Dict([(key, _space(inner)) for key, inner in obs.items()])
    return gym.spaces.Box(-np.inf, np.inf, obs.shape, obs.dtype.type)
