"""What a policy is shown of the past. It needs no torch, and so neither do random steps."""

import numpy as np

from planfleet.common.arrays import Arrays
from planfleet.common.multitask import used_actions
from planfleet.common.specs import MASK, TASK, TaskSpec


class History:
    """Each environment's latest observations, and its last action."""

    def __init__(self, spec: TaskSpec, envs: int) -> None:
        self._spec, self._used_actions = spec, used_actions(spec)
        self.frames = {name: part.zeros(envs, spec.frame_stack) for name, part in spec.obs.items()}
        self.previous_action = np.zeros((envs, spec.action.width), np.float32)
        self._is_first, self._most_change = np.ones(envs, bool), np.array(spec.max_action_change)

    def observe(self, obs: Arrays, is_first: np.ndarray) -> Arrays:
        """Returns the stacks. An episode's first observation fills a whole one."""
        stacks = {name: frames for name, frames in self.frames.items() if name in obs}
        self._is_first, any_first = is_first, is_first.any()
        for name, frames in stacks.items():
            frames[:, :-1] = frames[:, 1:]
            frames[:, -1] = obs[name]
            if any_first:
                frames[is_first] = obs[name][is_first][:, None]
        if any_first:
            self.previous_action[is_first] = 0
        return stacks

    def execute(self, action: np.ndarray, obs: Arrays) -> np.ndarray:
        """Returns the stored form. It keeps to masks and to `max_action_change`. Padding is 0."""
        if count := len(self._most_change):
            before, most = self.previous_action[:, :count], self._most_change
            most = np.where(self._is_first[:, None], np.inf, most)
            limited = action[:, :count].clip(before - most, before + most)
            action = np.concatenate([limited, action[:, count:]], 1)
        if self._used_actions is not None:
            action = np.where(self._used_actions[obs[TASK]], action, 0)
        stored = self._spec.action.prefer(action, obs.get(MASK))
        self.previous_action = self._spec.action.from_env(stored)
        return stored

    def act_randomly(
        self, obs: Arrays, is_first: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        self.observe(obs, is_first)
        return self.execute(rng.uniform(-1, 1, self.previous_action.shape), obs)
