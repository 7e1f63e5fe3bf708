"""One agent's policy, as that of its whole team."""

import torch
from torch import Tensor

from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import Algorithm, Compute, Decision, Inputs, Tensors
from planfleet.common.specs import ALIVE, TASK, TaskSpec
from planfleet.common.teams import BOOKKEEPING, team_of

_WAS_ALIVE = "was_alive"


class TeamPolicy:
    """Each agent is a row of its own for the policy, and sees nothing of the others.

    An agent that joins starts an episode there. Those that are absent act too, to no effect.
    """

    def __init__(self, algorithm: Algorithm, spec: TaskSpec, compute: Compute) -> None:
        member, kinds = spec.one_agent, list(team_of(spec).agents.values())
        self._policy = algorithm.make_policy(member, compute)
        self._normalizer = Normalizer(member, compute.device)
        self._member, self._size = member, len(kinds)
        self._kinds = torch.tensor(kinds, dtype=torch.int16, device=compute.device)

    def initial_state(self, envs: int) -> Tensors:
        was_alive = self._kinds.new_zeros(envs * self._size, dtype=torch.bool)
        return self._by_env(self._policy.initial_state(envs * self._size) | {_WAS_ALIVE: was_alive})

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        return self._policy.noise_shapes(envs * self._size, explore)

    def load_weights(self, weights: Tensors) -> None:
        self._policy.load_weights(self._normalizer.load(weights))

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        envs, count = len(inputs.is_first), self._member.action.continuous
        rows, state = envs * self._size, {name: own.flatten(0, 1) for name, own in state.items()}
        stacks = {
            name: own.transpose(1, 2).flatten(0, 1)
            for name, own in inputs.obs.items()
            if name == ALIVE or name not in BOOKKEEPING
        }
        alive = stacks.pop(ALIVE).bool()
        obs = {name: _since_joining(frames, alive) for name, frames in stacks.items()}
        if self._member.tasks:
            obs[TASK] = self._kinds.repeat(envs)[:, None].expand_as(alive)
        is_first = inputs.is_first.repeat_interleave(self._size) | ~state.pop(_WAS_ALIVE)
        before = inputs.previous_action.tensor_split([self._size * count], -1)
        previous = torch.cat([own.reshape(rows, own.shape[1] // self._size) for own in before], -1)
        legal = None if inputs.legal is None else inputs.legal.reshape(rows, -1)
        own = Inputs(self._normalizer(obs), is_first, previous * ~is_first[:, None], legal)
        action, state, extras = self._policy.act(own, state, noise, explore)
        parts = action.unflatten(0, (envs, -1)).tensor_split([count], -1)
        return Decision(
            torch.cat([part.flatten(1) for part in parts], -1),
            self._by_env(state | {_WAS_ALIVE: alive[:, -1]}),
            self._by_env(extras),
        )

    def _by_env(self, rows: Tensors) -> Tensors:
        return {name: own.unflatten(0, (-1, self._size)) for name, own in rows.items()}


def _since_joining(frames: Tensor, alive: Tensor) -> Tensor:
    """An agent's first frame fills its stack [rows, frames, ...], as an episode's does."""
    if (count := alive.shape[1]) == 1:
        return frames
    first = count - alive.flip(1).cumprod(1).sum(1, keepdim=True).clamp(min=1)
    places = torch.arange(count, device=alive.device).maximum(first)
    return frames[torch.arange(len(frames), device=alive.device)[:, None], places]
