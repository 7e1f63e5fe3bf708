"""Environments whose data says where it came from, and environments that misbehave."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from planfleet.common import pauses

INDEX, EPISODE, TIME, ACTION, DRAW = range(5)


class Counting(gym.Env):
    """Observes (index, episode, t, last action, a seeded draw), and pays t.

    Environment `index` ends after `lengths[index % len(lengths)]` steps: by termination in even
    episodes and by time limit in odd ones. It reuses one array, as some simulators do.
    It notes (index, episode, length) of each episode that ends in the file `log`.
    """

    def __init__(self, index, lengths=(1, 3, 20, 50), delay=0.0, log=None):
        self.observation_space = Box(-np.inf, np.inf, (5,), np.float64)
        self.action_space = Box(-1, 1, (1,), np.float64)
        self.length, self.delay, self.log = lengths[index % len(lengths)], delay, log
        self.obs = np.array([index, -1, 0, 0, 0], float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[EPISODE:] = self.obs[EPISODE] + 1, 0, 0, self.np_random.random()
        return self.obs, {}

    def step(self, action):
        time.sleep(self.delay)
        self.obs[TIME] += 1
        self.obs[ACTION] = action[0]
        ended, even = self.obs[TIME] == self.length, self.obs[EPISODE] % 2 == 0
        if ended and self.log:
            with Path(self.log).open("a") as file:
                file.write("{} {} {}\n".format(*self.obs))
        return self.obs, self.obs[TIME], ended and even, ended and not even, {"mixed": object()}


class SlowToReplace(Counting):
    """Never comes up a second time with the same index."""

    def __init__(self, index, folder):
        super().__init__(index)
        if (mark := Path(folder, f"built-{index}")).exists():
            time.sleep(3600)
        mark.touch()


class Faulty(Counting):
    """Fails at step `at` of its life, or at every step from there on.

    At step `pause_at` it takes seconds, but says so, as a role that compiles does.
    """

    def __init__(self, index, how="raise", at=3, always=False, pause_at=-1):
        super().__init__(index, lengths=(10,))
        self.how, self.at, self.always, self.calls = how, at, always, 0
        self.pause_at = pause_at

    def step(self, action):
        self.calls += 1
        if self.calls == self.pause_at:
            with pauses.announced():
                time.sleep(3.5)
            time.sleep(1)
        obs, reward, *rest = super().step(action)
        if self.calls == self.at or (self.always and self.calls > self.at):
            if self.how == "hang":
                time.sleep(3600)
            if self.how == "raise":
                raise ArithmeticError("the physics blew up")
            if self.how == "exit":
                os._exit(3)
            obs, reward = (obs * np.nan, reward) if self.how == "nan" else (obs, np.inf)
        return obs, reward, *rest


class Constant(gym.Env):
    """Pays 1 a step. Observes 0, except for `last` at step `length`, where it ends."""

    def __init__(self, length=5, last=99.0, terminate=False, low=(-1.0,), high=(1.0,)):
        self.observation_space = Box(-100, 100, (1,), np.float32)
        self.action_space = Box(np.array(low, float), np.array(high, float), dtype=np.float64)
        self.length, self.last, self.terminate = length, last, terminate

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        ended = self.t == self.length
        obs = np.full(1, self.last if ended else 0, np.float32)
        return obs, 1.0, ended and self.terminate, ended and not self.terminate, {}


class Target(gym.Env):
    """Pays for an action, in [0, 10], near the observed target. A policy learns it in seconds."""

    def __init__(self):
        self.observation_space = Box(-1, 1, (1,), np.float32)
        self.action_space = Box(0, 10, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._draw(), {}

    def step(self, action):
        self.t += 1
        reward = 1 - abs(action[0] - (5 + 4 * self.target[0])) / 5
        return self._draw(), reward, False, self.t == 10, {}

    def _draw(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target


class Buggy(Constant):
    """Fails at the third step of every episode, with a message like an old interface's."""

    def step(self, action):
        if self.t == self.length - 3:
            _, _ = action
        return super().step(action)


def limited():
    return gym.make("Pendulum-v1")


class OldStep(Constant):
    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, {}


class OldReset(Constant):
    def reset(self):
        return np.zeros(1, np.float32)


class WrongShape(Constant):
    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}


def wrapped_old_step():
    return gym.wrappers.TimeLimit(OldStep(), 10)


def unbounded():
    return Constant(low=(-np.inf,), high=(np.inf,))


def not_an_env():
    return 3


def placed(index, log):
    """Notes the process and the GPUs that it was built with."""
    with open(log, "a") as file:  # noqa: PTH123
        file.write(f"{index} {os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES') or '-'}\n")
    return Counting(index)


class MaskInObs(gym.Env):
    """One action is legal at each step."""

    observation_space = Dict(clock=Discrete(9), action_mask=MultiBinary(3))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        assert action == self.legal
        self.t += 1
        return self._observe(), 0.0, False, self.t == 8, {}

    def _observe(self):
        self.legal = self.np_random.integers(3)
        return {"clock": self.t, "action_mask": np.int8(np.arange(3) == self.legal)}


class Succeeding(Counting):
    """Claims success at first, says at step 3 if it is a fourth episode, and is then silent."""

    def __init__(self, index, key="success"):
        super().__init__(index, lengths=(4,))
        self.key = key

    def step(self, action):
        *results, _ = super().step(action)
        said = {1: True, 3: np.float32(self.obs[EPISODE] % 4 == 0)}.get(self.obs[TIME])
        return *results, {} if said is None else {self.key: said}


class Painted(Counting):
    """Renders (episode, t, index) as a colour, and counts its pictures."""

    pictures = 0

    def __init__(self, index, render_mode=None, lengths=(7,)):
        super().__init__(index, lengths)
        self.render_mode = render_mode

    def render(self):
        Painted.pictures += 1
        return np.full((48, 80, 3), self.obs[[EPISODE, TIME, INDEX]], np.uint8)
