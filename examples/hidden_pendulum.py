"""Gymnasium's pendulum without its velocity, which a policy must infer from what it saw before.

planfleet train task=examples.hidden_pendulum:make algorithm=planet stop_at_return=-300
"""

import gymnasium as gym
import numpy as np


def make() -> gym.Env:
    angle = gym.spaces.Box(-1, 1, (2,), np.float32)
    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda obs: obs[:2], angle)
    env.mirror_symmetry = {"obs": [1, -1], "action": -1}  # For replay.symmetry=true.
    return env
