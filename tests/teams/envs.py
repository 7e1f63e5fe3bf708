"""Teams whose every observation says who made it, and when."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

LIVES = {"early": (0, 2), "whole": (0, 6), "late": (3, 6), "cut": (1, 4), "never": (9, 9)}
"""The steps before which each joins and leaves. Only `early` terminates."""


class Shifts(ParallelEnv):
    """Agent n observes (n, t, its last action) and earns 10n + t. The group earns 100 at t = 5."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    render_mode, bonus = None, 0

    def __init__(self, all_terminate=False, fault=None):
        self.possible_agents, self.all_terminate, self.fault = list(LIVES), all_terminate, fault

    def observation_space(self, agent):
        return Box(-9, 9, (3,))

    def action_space(self, agent):
        return Box(-2, 2, (1,))

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["early", "whole"]
        obs = {agent: self.observe(agent, {}) for agent in self.agents}
        return obs if self.fault == "old" else (obs, {agent: {} for agent in obs})

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        self.agents = [own for own, (start, end) in LIVES.items() if start <= self.t < end]
        obs = {agent: self.observe(agent, actions) for agent in [*actions, *self.agents]}
        rewards = {own: 10 * [*LIVES].index(own) + self.t + self.bonus for own in actions}
        left = {agent: agent not in self.agents for agent in obs}
        ended = {own: left[own] and (own == "early" or self.all_terminate) for own in obs}
        infos = {agent: {"log": {"number": [*LIVES].index(agent)}} for agent in actions}
        infos["group_reward"] = 100.0 * (self.t == 5)
        if self.fault == "groups":
            infos["whole"]["group_reward"] = 3.0
        return obs, rewards, ended, {own: left[own] and not ended[own] for own in obs}, infos

    def observe(self, agent, actions):
        seen = [self.possible_agents.index(agent), self.t, *actions.get(agent, [0])]
        return np.float32(seen[: 2 if self.fault == "shape" else 3])

    def render(self):
        return np.full((32, 32, 3), 40 * self.t, np.uint8)


class Motley(Shifts):
    """Agents with images, and other spaces and masks for each. It raises for an illegal action."""

    def observation_space(self, agent):
        own = Box(-9, 9, (3 + (agent == "late"),))
        return Dict(own=own, camera=Box(0, 255, (16, 16, 3), np.uint8), gear=Discrete(2, start=1))

    def action_space(self, agent):
        if agent == "late":
            return Dict(push=Box(0, 3, (2,)), tools=MultiDiscrete([2, 4]))
        return Discrete(3, start=5) if agent == "whole" else Box(-2, 2, (1,))

    def reset(self, seed=None, options=None):
        return self.with_masks(*super().reset(seed))

    def step(self, actions):
        assert all(self.action_space(agent).contains(own) for agent, own in actions.items())
        assert actions["whole"] != 5 + self.t % 3
        assert "late" not in actions or actions["late"]["tools"][1] != self.t % 4
        return self.with_masks(*super().step(actions))

    def with_masks(self, *results):
        masks = {"whole": np.arange(3) != self.t % 3, "late": np.arange(6) != 2 + self.t % 4}
        for agent in masks.keys() & results[0].keys():
            results[-1].setdefault(agent, {})["action_mask"] = masks[agent].astype(np.int8)
        return results

    def observe(self, agent, actions):
        own = np.float32([self.possible_agents.index(agent), self.t, 1, 2])
        camera = np.full((16, 16, 3), 40 * self.t, np.uint8)
        return {"own": own[: 3 + (agent == "late")], "camera": camera, "gear": 1 + self.t % 2}


class LateMask(Shifts):
    """Only an agent that joins later has masks."""

    def action_space(self, agent):
        return Discrete(2)

    def step(self, actions):
        assert actions.get("late", 1) == 1
        *results, infos = super().step({agent: [own] for agent, own in actions.items()})
        infos.setdefault("late", {})["action_mask"] = np.int8([0, 1])
        return *results, infos


def in_strict_turns():
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.raw_env()
    env.metadata = env.metadata | {"is_parallelizable": False}
    return env
