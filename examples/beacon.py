"""An image and a vector together: only the camera shows the goal, only the vector the robot.

    planfleet train task=examples.beacon:Beacon stop_at_return=16

Driving straight to the goal scores 19.5. Without the camera one can only wait in the middle: 7.8.
"""

import gymnasium as gym
import numpy as np

SIDE, STEPS, SPEED = 32, 20, 0.4


class Beacon(gym.Env):
    observation_space = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8),
        position=gym.spaces.Box(-1, 1, (2,), np.float32),
    )
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    max_episode_steps = STEPS

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 2))
        places = np.stack(np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2), -1)
        glow = np.clip(1 - np.linalg.norm(places - self.goal, axis=-1) / 0.4, 0, 1)
        self.picture, self.steps = np.uint8(np.multiply.outer([255, 160, 0], glow)), 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        self.position = np.clip(self.position + SPEED * action, -1, 1)
        self.steps += 1
        distance = np.linalg.norm(self.position - self.goal)
        info = {"success": distance < 0.2}
        return self._observe(), 1 - distance, False, self.steps == STEPS, info

    def _observe(self) -> dict:
        return {"camera": self.picture.copy(), "position": np.float32(self.position)}
