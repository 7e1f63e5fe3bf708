"""Three small tasks. Two look alike and want opposite actions, and the third has other spaces."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tests.envs import Target

FOLLOW, OPPOSE, WIDE = NAMES = [f"{__name__}:{name}" for name in ("Target", "Opposite", "Wide")]


class Opposite(Target):
    def step(self, action):
        return super().step(10 - action)


class Wide(gym.Env):
    """Pays for three actions, in [-2, 2], near the first row of `state`. It ends after 4 steps."""

    observation_space = Dict(state=Box(-1, 1, (2, 3), np.float64), gear=Discrete(3, start=1))
    action_space = Box(-2, 2, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._draw(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        reward = 1 - np.abs(action - self.state[0]).mean()
        return self._draw(), reward, self.t == 4, False, {"success": True}

    def _draw(self):
        self.state = self.np_random.uniform(-1, 1, (2, 3))
        return {"state": self.state, "gear": 1 + self.t % 3}
