"""Turns the windows of a team into those of its agents, from which the networks learn."""

import math
from dataclasses import replace

import numpy as np

from planfleet.common.messages import Bundle
from planfleet.common.protocols import FOLLOWED
from planfleet.common.specs import ALIVE, GROUP_REWARD, MASK, REWARDS, TASK, TERMINATED, TaskSpec
from planfleet.common.teams import BOOKKEEPING, team_of


class ByAgent:
    """A `Relabel`. It gives all windows of the first agent, then all of the second, and so on.

    An agent's `mask` is false while it is absent, which may be at a window's start. The extra
    `ALIVE` says so for each observation.

    With `shares`, an agent has an equal part of all that the team earns, and its windows terminate
    and follow each other as the team's do. Otherwise it has its own reward plus the group's.
    """

    def __init__(self, spec: TaskSpec, shares: bool) -> None:
        team = team_of(spec)
        self._member, self._shares = team.member, shares
        self._clip = (spec.reward_clip or math.inf) / spec.reward_scale
        self._kinds = np.array(list(team.agents.values()), np.int16)

    def __call__(self, bundle: Bundle) -> Bundle:
        """Arrays are [batches, time, windows, agents, ...] until the last step."""
        member, size, now = self._member, len(self._kinds), self._member.frame_stack - 1
        ever = bundle.obs[ALIVE].astype(bool)
        alive, after = ever[:, now:].copy(), {n: bundle.obs[n][:, now + 1 :] for n in BOOKKEEPING}
        mask = bundle.mask[..., None] & alive[:, :-1]
        extras = {
            name: own if own.ndim > 3 else own[..., None].repeat(size, -1)
            for name, own in bundle.extras.items()
        }
        earned, group = (after[n].clip(-self._clip, self._clip) for n in (REWARDS, GROUP_REWARD))
        if self._shares:
            total = earned.sum(-1, keepdims=True) + group
            reward = total / np.maximum(mask.sum(-1, keepdims=True), 1)
            terminated = bundle.terminated[..., None] & mask
            alive[:, 1:] |= terminated  # Novelty is valued there too, and needs agents to look at.
        else:
            reward, terminated = earned + group, mask & (after[TERMINATED] > 0)
            if FOLLOWED in extras:
                extras[FOLLOWED] &= alive[:, -1:]

        obs = {name: own for name, own in bundle.obs.items() if name not in (*BOOKKEEPING, MASK)}
        obs = {name: _since_joining(own, ever) for name, own in obs.items()} if now else obs
        if member.masked:
            obs[MASK] = bundle.obs[MASK].reshape(*ever.shape, -1)
        if member.tasks:
            obs[TASK] = np.broadcast_to(self._kinds, ever.shape)
        action = bundle.action.reshape(*mask.shape, *member.action.shape)
        return replace(
            bundle,
            obs={name: _as_windows(own) for name, own in obs.items()},
            action=_as_windows(action),
            reward=_as_windows(np.where(mask, reward, 0)).astype(np.float32),
            terminated=_as_windows(terminated),
            mask=_as_windows(mask),
            extras={name: _as_windows(own) for name, own in (extras | {ALIVE: alive}).items()},
        )

    def close(self) -> None:
        pass


def _as_windows(array: np.ndarray) -> np.ndarray:
    return array.swapaxes(2, 3).reshape(*array.shape[:2], -1, *array.shape[4:])


def _since_joining(frames: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """An agent's first frame also stands for those before it, as an episode's does."""
    frames, is_filled = frames.copy(), alive[:, -1]
    for row in reversed(range(alive.shape[1] - 1)):
        is_empty = ~alive[:, row] & ~alive[:, max(row - 1, 0)] & is_filled
        frames[:, row][is_empty] = frames[:, row + 1][is_empty]
        is_filled = alive[:, row] | is_empty
    return frames
