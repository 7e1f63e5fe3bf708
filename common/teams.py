"""A team as one task, whose every array has one more dimension, for its agents.

Actors and replay know only that task, so a team's step stays together. Networks know only one
agent's, and take the agents as rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from planfleet.common import multitask
from planfleet.common.actions import ActionSpec
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.messages import Chunk
from planfleet.common.protocols import DataNeeds
from planfleet.common.specs import (
    ALIVE,
    GROUP_REWARD,
    REWARDS,
    TASK,
    TERMINATED,
    ObsSpec,
    TaskSpec,
    TeamSpec,
)

BOOKKEEPING = (ALIVE, TERMINATED, REWARDS, GROUP_REWARD)
"""The parts of a team's observation that are no agent's own."""


def join(agents: Mapping[str, TaskSpec], masks: Mapping[str, bool]) -> TaskSpec:
    """Agents with the same spaces are of one kind, which has the name of the first of them."""
    kinds: dict[str, TaskSpec] = {}
    for name, own in agents.items():
        kinds |= {} if own in kinds.values() else {name: own}
    first, *others = specs = list(kinds.values())
    member = multitask.join(kinds, pads_choices=True) if others else first
    member, size = member.model_copy(update={"team_size": len(agents)}), len(agents)
    for name in member.obs.keys() & BOOKKEEPING:
        raise InputError(f"the observation's name {name} is taken. Rename that key.")
    obs = {name: _for_all(name, part, size) for name, part in member.obs.items() if name != TASK}
    for name, shape, dtype in [
        (ALIVE, (size,), "int8"),
        (TERMINATED, (size,), "int8"),
        (REWARDS, (size,), "float64"),
        (GROUP_REWARD, (1,), "float64"),
    ]:
        obs[name] = ObsSpec(shape=shape, dtype=dtype, place=(name,), privileged=name != ALIVE)
    numbers = {name: specs.index(own) for name, own in agents.items()}
    unclipped = member.model_copy(update={"reward_clip": None})  # That comes before they are added.
    team = TeamSpec(agents=numbers, member=unclipped, masks=dict(masks))
    changes = {"obs": obs, "action": _side_by_side(member.action, size), "team": team}
    return member.model_copy(
        update=changes | {"running_statistics": False, "tasks": {}, "team_size": 0}
    )


def _for_all(name: str, part: ObsSpec, size: int) -> ObsSpec:
    times = size if part.kind == "discrete" else 1
    changes = {"shape": (size, *part.shape), "low": part.low * times, "high": part.high * times}
    return part.model_copy(update=changes | {"place": (name,), "mean": (), "std": ()})


def _side_by_side(action: ActionSpec, size: int) -> ActionSpec:
    """A tuple. Its continuous values, and its choices, each come agent by agent."""
    parts = [
        part.model_copy(update={"place": (agent, *part.place)})
        for agent in range(size)
        for part, _ in action.spans()
    ]
    low, high = action.low * size, action.high * size
    return ActionSpec(shape=(len(low),), dtype="float64", low=low, high=high, parts=tuple(parts))


def team_of(spec: TaskSpec) -> TeamSpec:
    assert spec.team is not None
    return spec.team


def kinds_of(team: TeamSpec) -> list[str | None]:
    """The name of each agent's kind. None, where all are of one."""
    names = list(team.member.tasks)
    return [names[kind] if names else None for kind in team.agents.values()]


def for_team(needs: DataNeeds, spec: TaskSpec) -> DataNeeds:
    """From one agent's. A team stores the extras of all."""
    if spec.team is None:
        return needs
    size = len(spec.team.agents)
    extras = {
        n: own.model_copy(update={"shape": (size, *own.shape)}) for n, own in needs.extras.items()
    }
    return replace(needs, extras=extras)


def alone(spec: TaskSpec, agent: str | None) -> TaskSpec:
    """One agent in its own spaces, for acting. It need only be named where their spaces differ."""
    team = team_of(spec)
    names = ", ".join(team.agents)
    if agent is not None and agent not in team.agents:
        raise InputError(f"agent={agent} is not in the team: {names}.")
    own = spec.one_agent
    if own.tasks:
        if agent is None:
            example = f"agent={next(iter(team.agents))}"
            raise InputError(f"The spaces of {names} differ. Name one, such as {example}.")
        own = multitask.alone(own, list(own.tasks)[team.agents[agent]])
    takes_masks = any(team.masks.get(name, True) for name in ([agent] if agent else team.agents))
    return own.model_copy(update={"masked": own.masked and takes_masks})


def by_agent(spec: TaskSpec, episode: Chunk) -> dict[str, Any]:
    """An episode's observations, actions, rewards and presence, each by the agents' names."""
    team, obs = team_of(spec), episode.obs
    member, found = team.member, dict[str, Any]()
    actions = episode.action.reshape(episode.steps, -1, *member.action.shape)
    for number, (name, kind) in enumerate(zip(team.agents, kinds_of(team), strict=True)):
        seen: Arrays = {part: obs[part][:, number] for part in member.obs if part != TASK}
        own, action = member, actions[:, number].astype(member.action.dtype)
        if kind is not None:
            padding, own = multitask.Padding(member, kind), member.tasks[kind]
            seen, action = padding.trim_obs(seen, own.obs), padding.trim_action(action)
        for key, value in [
            ("obs", own.join_obs(seen)),
            ("action", own.action.unpack(action)),
            ("reward", obs[REWARDS][1:, number]),
            ("alive", obs[ALIVE][:, number].astype(bool)),
        ]:
            found.setdefault(key, {})[name] = value
    return found | {"group_reward": np.ravel(obs[GROUP_REWARD][1:])}
