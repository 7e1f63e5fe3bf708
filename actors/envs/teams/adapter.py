"""A PettingZoo environment as a Gymnasium one, with the spaces that `common/teams.py` describes."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs import spaces
from planfleet.actors.envs.masks import find_mask
from planfleet.actors.envs.outcomes import find_success, read_flag, read_reward
from planfleet.actors.envs.teams.roster import Roster, Unreadable
from planfleet.common import teams
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.specs import ALIVE, GROUP_REWARD, MASK, REWARDS, TERMINATED, TaskSpec

_GROUP_KEY = "group_reward"


def is_team(env: Any) -> bool:
    """It imports nothing, since whatever made such an environment has."""
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(env, module.ParallelEnv | module.AECEnv)


def as_parallel(env: Any, task: str) -> Any:
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import aec_to_parallel

    if isinstance(env, ParallelEnv):
        return env
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise InputError(
            f"task={task} has agents that take turns, and PettingZoo cannot let them act at once: "
            'its metadata lacks "is_parallelizable", which says that the world changes only once '
            "all have acted."
        )
    return aec_to_parallel(env)


def describe(env: Any, config: EnvConfig, masks: Mapping[str, bool]) -> TaskSpec:
    """The spec of a `ParallelEnv`. An agent that `masks` does not name may come with them."""
    if not (agents := getattr(env, "possible_agents", None)):
        raise InputError("a team needs possible_agents, the list of all that may take part.")
    if len({*map(str, agents)}) < len(agents):
        raise InputError(f"the names of its possible_agents must differ: {agents}.")
    limit = getattr(env.unwrapped, "max_cycles", None)
    limits = [own for own in (config.max_steps, limit) if isinstance(own, int) and own > 0]
    fps = getattr(env, "metadata", {}).get("render_fps")
    masked = any(masks.get(str(agent), True) for agent in agents)

    def of(agent: Any) -> TaskSpec:
        action = spaces.action_spec(env.action_space(agent), config.action_bounds)
        return TaskSpec(
            obs=spaces.obs_specs(env.observation_space(agent), config),
            action=action,
            episode_steps=min(limits, default=None),
            step_seconds=1 / fps if fps else None,
            frame_stack=config.frame_stack,
            masked=masked and action.choices > 0,
            running_statistics=config.normalize is True,
            reward_scale=config.reward_scale,
            reward_clip=config.reward_clip,
        )

    return teams.join({str(agent): of(agent) for agent in agents}, masks)


class Team(gym.Env[Arrays, tuple[Any, ...]]):
    """A step is one decision of all agents, and an episode lasts until none is left.

    Its rewards add up to the group's plus the mean of the agents' own, over those that took part.
    Nothing learns from them. An agent that has left keeps its last observation.
    """

    def __init__(self, env: Any, config: EnvConfig, draws: bool) -> None:
        self.parallel, self.inner = env, env.unwrapped
        # PettingZoo's factories take **kwargs, and so are given no mode.
        if draws and getattr(self.inner, "render_mode", "") is None:
            self.inner.render_mode = "rgb_array"
        self.render_mode = getattr(self.inner, "render_mode", None)
        self._roster = Roster(describe(env, config, {}))
        self._gives_masks = describe(env, config, dict.fromkeys(self._roster.numbers, False)).masked
        self.masks: dict[str, bool] = {}
        """Whether each agent that has acted came with them."""

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Arrays, dict[str, Any]]:
        obs, infos = _results("reset", self.parallel.reset(seed=seed), ("observations", "infos"))
        self._arrays, self._acting = self._roster.blank(), list(self.parallel.agents)
        if not self._acting:
            raise Unreadable("after reset(), its list of agents is empty")
        self._took_part, self._total, self._mean = set(self._acting), 0.0, 0.0
        return self._observe(obs, infos, self._acting)

    def step(self, action: tuple[Any, ...]) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        roster, arrays, acted = self._roster, self._arrays, self._acting
        results = self.parallel.step({agent: roster.action(action, agent) for agent in acted})
        form = ("observations", "rewards", "terminations", "truncations", "infos")
        obs, rewards, terminations, truncations, infos = _results("step", results, form)
        arrays[REWARDS][:] = arrays[TERMINATED][:] = 0
        try:
            for agent, reward in rewards.items():
                arrays[REWARDS][roster.number_of(agent)] = read_reward(reward)
            arrays[GROUP_REWARD][:] = group = self._group_reward(infos)
            ended, cut = (
                {a for a in (*acted, *self.parallel.agents) if read_flag(name, flags.get(a))}
                for name, flags in [("terminated", terminations), ("truncated", truncations)]
            )
        except ValueError as error:
            raise Unreadable(f"after step(), {error}") from None
        arrays[TERMINATED][[roster.number_of(agent) for agent in ended]] = 1
        self._acting = [own for own in self.parallel.agents if own not in ended and own not in cut]
        alive = self._acting or [agent for agent in acted if agent not in ended]

        self._took_part.update(acted)
        self._total += arrays[REWARDS].sum()
        before, self._mean = self._mean, self._total / len(self._took_part)
        seen, info = self._observe(obs, infos, alive)
        reward, is_over = float(self._mean - before + group), not self._acting
        return seen, reward, is_over and not alive, is_over and bool(alive), info

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def _observe(self, obs: Any, infos: Any, alive: list[Any]) -> tuple[Arrays, dict[str, Any]]:
        roster, arrays = self._roster, self._arrays
        for agent in self._acting:
            if agent not in obs:
                raise Unreadable(f"{agent} is among its agents, but has no observation")
        for agent in filter(self._is_agent, obs):
            mask = find_mask(obs[agent], infos.get(agent))
            self._gives_masks |= mask is not None
            if agent in self._acting:
                self.masks[str(agent)] = self.masks.get(str(agent), False) or mask is not None
            roster.write(arrays, agent, obs[agent], mask)
        arrays[ALIVE][:] = 0
        arrays[ALIVE][[roster.number_of(agent) for agent in alive]] = 1
        info = self._info(infos)
        if MASK in arrays and self._gives_masks:
            info["action_mask"] = arrays[MASK].copy()
        return {name: own.copy() for name, own in arrays.items() if name != MASK}, info

    def _is_agent(self, key: Any) -> bool:
        return str(key) in self._roster.numbers

    def _info(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """The team succeeds if each agent that says so does. Its numbers are its agents' means."""
        each = [own for key, own in infos.items() if self._is_agent(key) and own]
        info = _averaged(each) | {key: own for key, own in infos.items() if not self._is_agent(key)}
        said = [own for own in map(find_success, [*each, infos]) if not math.isnan(own)]
        info = {key: own for key, own in info.items() if key not in ("action_mask", "is_success")}
        return info | ({"success": all(said)} if said else {})

    def _group_reward(self, infos: Mapping[Any, Any]) -> float:
        """It counts once, also where each agent's info repeats it."""
        holders = [own for own in (infos, *infos.values()) if isinstance(own, Mapping)]
        given = {float(read_reward(own[_GROUP_KEY])) for own in holders if _GROUP_KEY in own}
        if len(given) > 1 and all(map(math.isfinite, given)):
            raise InputError(
                f'The agents\' info["{_GROUP_KEY}"] differ: {sorted(given)}. It is one for all.'
            )
        return sum(given)


def _averaged(each: list[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Each key's mean over those that have it as a number, also in dictionaries within them."""
    found: dict[Any, Any] = {}
    for key in {key: None for own in each for key in own}:
        values = [own[key] for own in each if key in own]
        if all(isinstance(value, Mapping) for value in values):
            found[key] = _averaged(values)
        elif all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            found[key] = sum(map(float, values)) / len(values)
    return found


def _results(method: str, results: Any, form: tuple[str, ...]) -> tuple[Any, ...]:
    is_whole = isinstance(results, tuple) and len(results) == len(form)
    if not is_whole or not all(isinstance(own, Mapping) for own in results):
        raise InputError(
            f"A team's {method}() must return dictionaries by agent: ({', '.join(form)})."
        )
    return results
