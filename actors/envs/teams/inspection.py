"""Tries a team's environment out, so that one that cannot be trained is refused before a run."""

from typing import Any

import numpy as np

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.faults import MAX_FAULTS
from planfleet.actors.envs.info_log import warn_of_missing
from planfleet.actors.envs.teams.adapter import Team, describe
from planfleet.actors.envs.teams.roster import Unreadable
from planfleet.actors.rendering.pictures import take_picture
from planfleet.common.errors import FAULTS, InputError
from planfleet.common.specs import TaskSpec

_MOST_STEPS = 100


def inspect_team(env: Team, config: EnvConfig, records_video: bool) -> TaskSpec:
    """A wrong interface is bad input. Any other exception is a fault, and left to the actors."""
    for applies, setting, advice in [
        (config.action_repeat > 1, "env.action_repeat", "Repeat actions inside the environment"),
        (config.obs != "state", f"env.obs={config.obs}", "Put images in the agents' observations"),
        (config.max_action_change is not None, "env.max_action_change", "Limit them yourself"),
    ]:
        if applies:
            raise InputError(f"{setting} cannot be applied to a team. {advice}.")
    spec = describe(env.parallel, config, {})
    for seed in range(MAX_FAULTS):
        try:
            _, info = env.reset(seed=seed)
            if records_video and not spec.images:
                take_picture(env)
            warn_of_missing(_play(env, spec, info), config.log_keys)
            break
        except Unreadable as error:
            raise InputError(f"{error}.") from None
        except InputError:
            raise
        except FAULTS:
            continue
    draws = env.render_mode == "rgb_array" and bool(spec.images)
    return describe(env.parallel, config, env.masks).model_copy(update={"draws_itself": draws})


def _play(env: Team, spec: TaskSpec, info: dict[str, Any]) -> dict[str, Any]:
    """Until it has met every agent, to see which have masks. Returns the last step's info."""
    rng, action = np.random.default_rng(0), spec.action
    for _ in range(_MOST_STEPS if action.choices else 1):
        stored = action.prefer(rng.uniform(-1, 1, action.width), info.get("action_mask"))
        *_, terminated, truncated, info = env.step(action.unpack(stored))
        if terminated or truncated or len(env.masks) == len(env.parallel.possible_agents):
            break
    return info
