"""A task's environment as a policy met it in training, for a user's own loop."""

from typing import Any

import gymnasium as gym

from planfleet.actors.envs.outcomes import read_reward
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.envs.teams.adapter import Team
from planfleet.actors.rendering.pictures import Viewer


def build(task: Task) -> Any:
    """A batched simulator is left as it is, as it is in training. So is a team's environment."""
    env = task.build(index=0)
    if isinstance(env, Team):
        return env.parallel
    if not isinstance(env, gym.Env):
        return env
    env = _Decisions(env, task)
    return gym.wrappers.TimeLimit(env, task.config.max_steps) if task.config.max_steps else env


class _Decisions(gym.Wrapper[Any, Any, Any, Any]):
    """Each step is one decision: its action is repeated, and its observation may be a picture."""

    def __init__(self, env: gym.Env[Any, Any], task: Task) -> None:
        super().__init__(env)
        self._viewer, self._repeat = Viewer(env, task.config), task.config.action_repeat
        self.observation_space = self._viewer.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._viewer.see(obs), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeat):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += read_reward(reward)
            if terminated or truncated:
                break
        return self._viewer.see(obs), total, terminated, truncated, info
