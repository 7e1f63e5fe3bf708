"""Batched simulators, and a dm_env environment."""

from functools import partial

import dm_env
import gymnasium as gym
import numpy as np
from dm_env import specs
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tests import envs


def synced(num_envs, mode="NextStep", env_name="Counting", **kwargs):
    def make(index):  # Gymnasium keeps a final observation uncopied, and these reuse their array.
        env = getattr(envs, env_name)(index, **kwargs)
        return gym.wrappers.TransformObservation(env, np.copy, env.observation_space)

    makers = [partial(make, index) for index in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def three():
    return synced(3)


def cart_poles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")


class Native(VectorEnv):
    """Environment i observes (episode, t), and lasts i + 1 steps. Action t % 2 alone is legal.

    It reuses its arrays, gives final observations as one batch, and takes only one seed.
    Environment 1 observes NaN at the simulator's step `nan_at`.
    """

    def __init__(self, num_envs, mode="NextStep", nan_at=-1, raise_at=-1):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space = Dict(clock=Box(-1, 999, (2,)))
        self.single_action_space = Discrete(2)
        self.mode, self.nan_at, self.raise_at, self.calls = mode, nan_at, raise_at, 0
        self.clock, self.ended = np.full((num_envs, 2), -1, np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        assert seed is None or isinstance(seed, int)
        self._restart(options["reset_mask"] if options and self.mode == "Disabled" else slice(None))
        return {"clock": self.clock}, self._info()

    def step(self, action):
        self.calls += 1
        if self.calls == self.raise_at:
            raise ArithmeticError("the physics blew up")
        waking = self.ended.copy()
        assert self.mode == "NextStep" or not waking.any()
        assert (action == self.clock[:, 1] % 2)[~waking].all()
        self.clock[:, 1] += 1
        self._restart(waking)
        reward = self.clock[:, 1].copy()
        ended = self.ended = reward == np.arange(self.num_envs) + 1
        even = self.clock[:, 0] % 2 == 0
        flags, info = (ended & even, ended & ~even), {"is_success": even}
        if self.mode == "SameStep":
            info = {"final_obs": {"clock": self.clock.copy()}, "final_info": info | self._info()}
            self._restart(ended.copy())
        obs = self.clock
        if self.calls == self.nan_at:
            obs = np.where(np.arange(self.num_envs)[:, None] == 1, np.nan, obs)
        return {"clock": obs}, reward, *flags, info | self._info()

    def _restart(self, which):
        self.clock[which, 0] += 1
        self.clock[which, 1], self.ended[which] = 0, False

    def _info(self):
        return {"action_mask": self.clock[:, 1:] % 2 == np.arange(2)}


class Corridor(dm_env.Environment):
    """Ends at step 3: by termination in even episodes, and otherwise by a time limit."""

    def __init__(self):
        self.episode = -1

    def observation_spec(self):
        place = specs.BoundedArray((), np.int32, 0, 3)
        return {"place": place, "senses": (specs.Array((2,), float), specs.Array((0,), float))}

    def action_spec(self):
        return {"gear": specs.DiscreteArray(3), "push": specs.BoundedArray((2,), float, 0, [1, 5])}

    def reset(self):
        self.episode, self.t = self.episode + 1, 0
        return dm_env.restart(self._observe())

    def step(self, action):
        for name, spec in self.action_spec().items():
            spec.validate(action[name])
        self.t += 1
        ending = dm_env.truncation if self.episode % 2 else dm_env.termination
        return (ending if self.t == 3 else dm_env.transition)(2.0, self._observe())

    def _observe(self):
        return {"place": np.int32(self.t), "senses": (np.ones(2), np.ones(0))}


def in_processes(num_envs, shared_memory=True):
    makers = [partial(envs.Faulty, index, at=12) for index in range(num_envs)]
    return AsyncVectorEnv(makers, shared_memory=shared_memory)
