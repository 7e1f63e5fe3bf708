"""A task for a policy with memory: see one of four signs, wait, and name it when asked.

    planfleet train algorithm=ppo ppo.memory=gru task=examples.recall:Recall stop_at_return=0.95

Without a memory, the best is to guess, which earns 0.25.
"""

import gymnasium as gym
import numpy as np

SIGNS, LEAST_WAIT, MOST_WAIT = 4, 4, 10


class Recall(gym.Env):
    observation_space = gym.spaces.Dict(
        sign=gym.spaces.MultiBinary(SIGNS), asked=gym.spaces.MultiBinary(1)
    )
    action_space = gym.spaces.Discrete(SIGNS)
    max_episode_steps = MOST_WAIT + 1

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.sign = self.np_random.integers(SIGNS)
        self.wait = self.np_random.integers(LEAST_WAIT, MOST_WAIT, endpoint=True)
        return self._observe(self.sign), {}

    def step(self, action: int) -> tuple:
        asked, self.wait = self.wait == 0, self.wait - 1
        right = asked and action == self.sign
        return self._observe(None), float(right), asked, False, {"success": right}

    def _observe(self, shown: int | None) -> dict:
        return {"sign": np.int8(np.arange(SIGNS) == shown), "asked": np.int8([self.wait == 0])}
