"""Motion that only pixels show: stop a puck that gusts keep pushing round a ring.

    planfleet train task=examples.brake:Brake env.frame_stack=2 stop_at_return=17

One frame says nothing about the speed. A policy that never pushes scores 9.5 of 20.
"""

import gymnasium as gym
import numpy as np

SIDE, STEPS, PIXELS_PER_STEP = 32, 20, 5


class Brake(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    max_episode_steps = STEPS

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.place, self.speed, self.steps = self.np_random.uniform(0, SIDE), 0.0, 0
        return self._picture(), {}

    def step(self, action: np.ndarray) -> tuple:
        left = self.speed + float(action[0])
        self.speed = float(np.clip(left + self.np_random.uniform(-0.7, 0.7), -1, 1))
        self.place += PIXELS_PER_STEP * self.speed
        self.steps += 1
        return self._picture(), 1 - min(abs(left), 1), False, self.steps == STEPS, {}

    def _picture(self) -> np.ndarray:
        distance = np.abs((np.arange(SIDE) - self.place + SIDE / 2) % SIDE - SIDE / 2)
        picture = np.zeros((SIDE, SIDE), np.uint8)
        picture[10:22] = 255 * np.clip(1 - distance / 4, 0, 1)
        return picture
