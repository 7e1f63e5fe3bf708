"""Hindsight (Andrychowicz et al. 2017): a window pursues a goal that its episode later achieved."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from planfleet.actors.envs import faults, wrappers
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.arrays import numbers
from planfleet.common.errors import FAULTS, InputError
from planfleet.common.messages import HINDSIGHT_GOAL, IN_HINDSIGHT, Bundle
from planfleet.common.reports import log
from planfleet.common.specs import ACHIEVED_GOAL, DESIRED_GOAL, TaskSpec

REWARD, TERMINATED = "compute_reward", "compute_terminated"
_TRIED_ROWS = 8


def find_method(layers: list[Any], name: str) -> Callable[..., Any] | None:
    """That of the outermost layer that has one."""
    return next((getattr(layer, name) for layer in layers if name in dir(layer)), None)


class Hindsight:
    """Gives windows the goals that replay drew for them. It keeps one environment, to ask."""

    def __init__(self, task: Task, spec: TaskSpec) -> None:
        self._env, self._frames = task.build(index=0), spec.frame_stack
        with wrappers.layers_of(self._env) as layers:
            reward, terminated = (find_method(layers, name) for name in (REWARD, TERMINATED))
        assert reward is not None
        self._reward = _Rule(reward)
        self._terminated = terminated and _Rule(terminated)
        self._is_checked = self._terminates = False

    def __call__(self, bundle: Bundle) -> Bundle:
        """A new bundle. Without `compute_terminated`, episodes terminate where they did."""
        extras = dict(bundle.extras)
        goals, chosen = extras.pop(HINDSIGHT_GOAL), extras.pop(IN_HINDSIGHT)
        achieved = bundle.obs[ACHIEVED_GOAL][:, self._frames :]
        if not self._is_checked:
            self._check(bundle, achieved)
        desired = bundle.obs[DESIRED_GOAL].copy()
        rows = np.broadcast_to(chosen, desired.shape[:3])
        desired[rows] = np.broadcast_to(goals, desired.shape)[rows]
        steps, mask = chosen & bundle.mask, bundle.mask
        reward, terminated = bundle.reward.copy(), bundle.terminated.copy()
        pairs = achieved[steps], desired[:, self._frames :][steps]
        reward[steps] = self._reward(*pairs)
        if self._terminated is not None:
            terminated[steps] = self._terminated(*pairs)
            mask = mask & (terminated.cumsum(1) == terminated)
            terminated &= mask
        self._terminates |= bundle.task_terminates or bool(terminated.any())
        return replace(
            bundle,
            obs=bundle.obs | {DESIRED_GOAL: desired},
            reward=reward,
            terminated=terminated,
            mask=mask,
            extras=extras,
            task_terminates=self._terminates,
        )

    def close(self) -> None:
        faults.close(self._env)

    def _check(self, bundle: Bundle, achieved: np.ndarray) -> None:
        self._is_checked, real = True, bundle.mask
        found = self._reward(achieved[real], bundle.obs[DESIRED_GOAL][:, self._frames :][real])
        if np.isclose(found, bundle.reward[real], atol=1e-5, rtol=1e-3).mean() < 0.9:
            log.warning(
                "%s does not give the rewards that the steps earned, so goals in hindsight are "
                "paid otherwise than real ones. Does a wrapper, or the action, change the reward?",
                REWARD,
            )


class _Rule:
    """A method of (achieved, desired, info), for many rows. It need not take them all at once."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches is None and len(achieved) >= _TRIED_ROWS:
            self._takes_batches = self._agrees(achieved[:_TRIED_ROWS], desired[:_TRIED_ROWS])
        if self._takes_batches and len(achieved):
            return numbers(self._method(achieved, desired, {}), achieved.shape[:1])
        return self._one_by_one(achieved, desired)

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = zip(achieved, desired, strict=True)
        try:
            return np.array([numbers(self._method(*pair, {}), ()) for pair in pairs])
        except KeyError as error:
            raise InputError(
                f"replay.hindsight calls {self._method.__name__} with an empty info, in which it "
                f"looked for {error}. Compute that from the two goals."
            ) from error

    def _agrees(self, achieved: np.ndarray, desired: np.ndarray) -> bool:
        expected = self._one_by_one(achieved, desired)
        try:
            found = numbers(self._method(achieved, desired, {}), expected.shape)
        except FAULTS:
            return False
        return bool(np.allclose(found, expected))
