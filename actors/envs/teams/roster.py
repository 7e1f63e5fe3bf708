"""Between each agent's own observations and actions, and the arrays of its team."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from planfleet.actors.envs.masks import find_mask, read_mask
from planfleet.common import nests, teams
from planfleet.common.arrays import Arrays
from planfleet.common.multitask import Padding
from planfleet.common.specs import ALIVE, MASK, TaskSpec


class Unreadable(ValueError):
    """What an agent was given does not fit its spaces. The message says how."""


class Roster:
    """Knows the agents by their numbers. It reads only the parts that `spec` has."""

    def __init__(self, spec: TaskSpec) -> None:
        team = teams.team_of(spec)
        self._spec, self._member, kinds = spec, team.member, teams.kinds_of(team)
        self._masks = team.masks
        self.numbers = {name: number for number, name in enumerate(team.agents)}
        self._paddings = [None if kind is None else Padding(team.member, kind) for kind in kinds]
        self._own = [
            own.model_copy(update={"obs": {n: p for n, p in own.obs.items() if n in spec.obs}})
            for own in (team.member if kind is None else team.member.tasks[kind] for kind in kinds)
        ]

    def blank(self) -> Arrays:
        """All of `spec.observed`, with nobody alive."""
        arrays = {name: part.zeros() for name, part in self._spec.obs.items()}
        for name, part in self._spec.obs.items():
            if part.kind == "discrete":
                arrays[name][...] = np.reshape(part.low, part.shape)
        return arrays | (
            {MASK: np.ones(self._spec.action.choices, bool)} if self._spec.masked else {}
        )

    def number_of(self, agent: Any) -> int:
        if (number := self.numbers.get(str(agent))) is None:
            raise Unreadable(
                f"{agent!r} is not among the possible agents, {', '.join(self.numbers)}"
            )
        return number

    def read(self, obs: Any, masks: Any) -> Arrays:
        """A moment at which the agents in `obs` are alive. `masks` may be their infos."""
        if not isinstance(obs, Mapping) or not isinstance(masks, Mapping):
            raise Unreadable("a team's observations, and any masks, come in dictionaries by agent")
        arrays = self.blank()
        for agent, seen in obs.items():
            number, given = self.number_of(agent), masks.get(agent)
            mask = find_mask(seen, given if isinstance(given, Mapping) else {"action_mask": given})
            if self._own[number].action.choices:
                if mask is None and self._masks.get(str(agent)):
                    raise Unreadable(f"{agent} has no action_mask. Pass the infos too")
                if mask is not None and not self._own[number].masked:
                    raise Unreadable(f"{agent} was trained without masks, and so takes none")
            self.write(arrays, agent, seen, mask)
            arrays[ALIVE][number] = 1
        return arrays

    def write(self, arrays: Arrays, agent: Any, obs: Any, mask: Any) -> None:
        """Puts what an agent sees in its place."""
        own, padding = self._own[number := self.number_of(agent)], self._paddings[number]
        try:
            seen = own.split_obs(obs)
            legal = True if mask is None else read_mask(own, mask).get(MASK, True)
        except ValueError as error:
            raise Unreadable(f"for {agent}, {error}") from None
        if padding is not None:
            padded = padding.pad_obs({name: array[None] for name, array in seen.items()})
            seen = {name: padded[name][0] for name in seen}
        for name, array in seen.items():
            arrays[name][number] = array
        if MASK in arrays:
            each = arrays[MASK].reshape(len(self.numbers), -1)
            each[number] = legal if padding is None else padding.pad_mask(legal)

    def action(self, actions: tuple[Any, ...], agent: Any) -> Any:
        """An agent's own, out of its team's in the environment's form."""
        action, padding = actions[number := self.number_of(agent)], self._paddings[number]
        if padding is None:
            return action
        stored, _ = self._member.action.pack(nests.mapped(lambda own: own[None], action), 1)
        return self._own[number].action.unpack(padding.trim_action(stored)[0, ...])
