"""Environments that show what they were given, and that log numbers of their own."""

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from tests.envs import Constant

QUICK = {"runtime": "inline", "preset": "tiny", "learner.device": "cpu", "compile": False}
QUICK |= {"tdmpc2.batch_size": 16, "tdmpc2.candidates": 16, "eval.episodes": 2}


class Levels(Constant):
    """Pays its `level` at each step, and logs it, the time, and `last` at an episode's end."""

    def __init__(self, level=1.0, index=0, lengths=(4,)):
        super().__init__(length=lengths[index % len(lengths)])
        self.level = level

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"log": {"t": 1000.0}}

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        log = {"level": self.level, "t": self.t, "terms": {"pair": np.array([1, 3])}}
        log |= {"last": True} if truncated else {}
        return obs, self.level, terminated, truncated, {"log": log, "distance": 0.5, "other": 1}


def levels_batch(num_envs, mode):
    return SyncVectorEnv([Levels] * num_envs, autoreset_mode=mode)


class Affine(gym.RewardWrapper):
    def __init__(self, env, times=1.0, plus=0.0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


def seven():
    return 7.0


def computed(source):
    return Levels(source())


def doubled():
    return Levels(2.0)


class Paid(Constant):
    """One step, which pays ten times its action in [0, 10], and terminates."""

    def __init__(self):
        super().__init__(length=1, last=0, terminate=True, low=(0,), high=(10,))

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 10 * float(action[0]), *rest
