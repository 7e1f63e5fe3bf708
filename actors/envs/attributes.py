"""Sets attributes on an environment, for a curriculum."""

import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from planfleet.actors import keywords
from planfleet.actors.envs.suites.dm_adapter import DmEnv
from planfleet.actors.envs.suites.tensor_adapter import TensorSimulator
from planfleet.actors.envs.teams.adapter import Team
from planfleet.common.errors import FAULTS, nearest
from planfleet.common.reports import log

_Adapter = DmEnv | TensorSimulator | Team


def set_on(env: Any, values: Mapping[str, Any]) -> None:
    """A refused value only earns a warning: it is stored, and would fail each resume too."""
    for name, value in values.items():
        try:
            _set(env, name, value)
        except FAULTS:
            trace = traceback.format_exc().rstrip()
            message = "The environment refused set_env(%s=...): %s"
            log.warning(message, name, trace.splitlines()[-1], extra={"trace": trace})


def _set(env: Any, name: str, value: Any) -> None:
    """On the outermost layer that has it, or else on the innermost."""
    while isinstance(env, gym.Wrapper | VectorWrapper | _Adapter) and name not in dir(env):
        env = env.inner if isinstance(env, _Adapter) else env.env
    if isinstance(env, SyncVectorEnv):
        for own in env.envs:
            _set(own, name, value)
    elif isinstance(env, AsyncVectorEnv):
        if not all(env.call("has_wrapper_attr", name)):
            _warn_of_new(name, [])
        env.set_attr(name, [keywords.decoded(value)] * env.num_envs)
    else:
        if not hasattr(env, name):
            _warn_of_new(name, dir(env))
        setattr(env, name, keywords.decoded(value))


def _warn_of_new(name: str, known: list[str]) -> None:
    hint = f" Did you mean {nearest(name, known)}?" if known else ""
    log.warning("set_env(%s=...) sets an attribute that the environment lacked.%s", name, hint)
