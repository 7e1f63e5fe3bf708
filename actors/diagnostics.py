"""Holds what a policy did and predicted in a round of evaluation episodes against what happened."""

import math
from typing import NamedTuple

import numpy as np
import torch

from planfleet.actors.controller import Controller
from planfleet.common import totals
from planfleet.common.specs import EXTRINSIC, TaskSpec
from planfleet.common.totals import Totals

_SATURATED = 0.98
"""An action in [-1, 1] is saturated beyond this: within 1% of its range from a bound."""
_DENSE_STEPS = 6
"""The model is asked at each of so many steps, then at every second one, and so on. A long
episode thus costs a few dozen predictions, and a short one still has some.
"""


class _Sample(NamedTuple):
    """The predictions [envs] for the action of one step, which stands for `weight` steps."""

    step: int
    weight: int
    reward: np.ndarray
    value: np.ndarray | None
    discount: float


class Diagnostics:
    """Rewards and values are in the environment's units, after any `env.reward_clip`."""

    def __init__(self, controller: Controller, spec: TaskSpec, predicts: bool) -> None:
        self._controller, self._spec = controller, spec
        learns_these = [own.name for own in spec.task_streams] == [EXTRINSIC]
        self._samples = list[_Sample]()
        self._next = 0 if predicts and learns_these and controller.can_predict else -1
        self._rewards, self._actions = list[np.ndarray](), list[np.ndarray]()

    def add(self, reward: np.ndarray) -> None:
        """Call after each step, with the reward of the controller's last action."""
        controller, step = self._controller, len(self._rewards)
        action = controller.history.previous_action.copy()
        self._rewards.append(reward)
        self._actions.append(action)
        if step == self._next:
            self._next += (weight := 1 + step // _DENSE_STEPS)
            with torch.no_grad():
                found = controller.predict(controller.moment, torch.from_numpy(action)[None])
            value = None if found.values is None else found.values[0].cpu().numpy()
            expected = found.rewards[0].cpu().numpy()
            self._samples.append(_Sample(step, weight, expected, value, found.discount))

    def of_episode(self, env: int, length: int, terminated: bool) -> Totals:
        spec, found = self._spec, Totals()
        actions = np.array([each[env, : spec.action.continuous] for each in self._actions[:length]])
        saturated = int((np.abs(actions) > _SATURATED).sum())
        totals.add(found, "saturated_actions", saturated, actions.size)
        if length > 1:
            moves = np.abs(np.diff(actions, axis=0)) * spec.action.layout.radius
            totals.add(found, "action_change", float(moves.sum()), moves.size)
        clip = (spec.reward_clip or math.inf) / spec.reward_scale
        rewards = np.array([each[env] for each in self._rewards[:length]]).clip(-clip, clip)
        for step, weight, reward, value, discount in self._samples:
            if step >= length:
                break
            weight = min(weight, length - step)
            totals.add(
                found, "reward_error", weight * float(abs(reward[env] - rewards[step])), weight
            )
            if value is not None and discount < 1 and (terminated or step <= length // 2):
                earned = _earned(rewards, step, discount, terminated)
                totals.add(found, "value", weight * float(value[env]), weight)
                totals.add(found, "discounted_return", weight * earned, weight)
        return found


def _earned(rewards: np.ndarray, step: int, discount: float, terminated: bool) -> float:
    """Q looks beyond a time limit, so the last quarter's mean reward is taken to go on for ever."""
    later = rewards[step:]
    tail = 0.0 if terminated else rewards[3 * len(rewards) // 4 :].mean() / (1 - discount)
    return float(later @ discount ** np.arange(len(later)) + discount ** len(later) * tail)
