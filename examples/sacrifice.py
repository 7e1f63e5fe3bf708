"""A team that is paid only after one of its agents has given itself up.

    planfleet train task=examples.sacrifice:Sacrifice stop_at_return=0.9

Three robots stand in a corridor. The door at its right end opens once one of them has dropped into
the shaft at its left end, which takes that one out of the episode. The group is paid when another
then reaches the door. It needs the `teams` extra.
"""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

SHAFT, DOOR, PRICE = 0, 7, 0.1


class Sacrifice(ParallelEnv):
    metadata: ClassVar[dict[str, Any]] = {"name": "sacrifice"}
    max_cycles = 20

    def __init__(self) -> None:
        self.possible_agents, self.rng = ["a", "b", "c"], np.random.default_rng()

    def observation_space(self, agent: str) -> Box:
        return Box(0, 1, (3,))  # Its place, the leftmost robot's, and whether the door is open.

    def action_space(self, agent: str) -> Discrete:
        return Discrete(3)  # Left, stay or right.

    def reset(self, seed: int | None = None, options: Any = None) -> tuple:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.is_open, self.steps = list(self.possible_agents), False, 0
        places = self.rng.choice(range(SHAFT + 1, DOOR), 3, replace=False)
        self.places = dict(zip(self.agents, places.tolist(), strict=True))
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple:
        for agent, action in actions.items():
            self.places[agent] = min(self.places[agent] + int(action) - 1, DOOR)
        has_won = self.is_open and DOOR in self.places.values()
        has_fallen = {agent: self.places[agent] == SHAFT for agent in self.agents}
        self.is_open |= any(has_fallen.values())
        self.steps += 1

        obs = self.observe()
        rewards = {agent: -PRICE * has_fallen[agent] for agent in self.agents}
        terminations = {agent: has_fallen[agent] or has_won for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.steps == self.max_cycles)
        infos = {agent: {"group_reward": float(has_won), "success": has_won} for agent in obs}
        self.agents = [own for own in self.agents if not (terminations[own] or truncations[own])]
        return obs, rewards, terminations, truncations, infos

    def observe(self) -> dict[str, np.ndarray]:
        leftmost = min(self.places.values())
        return {
            agent: np.float32([self.places[agent] / DOOR, leftmost / DOOR, self.is_open])
            for agent in self.agents
        }
