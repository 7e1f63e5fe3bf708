"""Tries one environment out, so that a task that cannot be trained is refused before a run."""

import math
import re
import traceback
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs.tasks import AnyEnv, Task
from planfleet.common.errors import InputError
from planfleet.common.specs import STATE, ActionSpec, ArraySpec, TaskSpec

_UNBOUNDED = 1e30
"""Some environments write float32's largest number for no bound."""


def inspect_task(task: Task) -> TaskSpec:
    """Builds the run's environment number 0, takes a step with it, and closes it."""
    try:
        env = task.build(index=0)
    except InputError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"task={task.name} could not be built: {type(error).__name__}: {error} "
            f"({Path(frame.filename).name}, line {frame.lineno})"
        ) from error
    if not isinstance(env, gym.Env):
        raise InputError(f"task={task.name} made a {type(env).__name__}, not a gymnasium.Env.")
    try:
        spec = TaskSpec(
            obs={STATE: _obs_spec(getattr(env, "observation_space", None))},
            action=_action_spec(getattr(env, "action_space", None)),
            episode_steps=_episode_steps(env, task),
            frame_stack=task.config.frame_stack,
        )
        _check_interface(env, spec)
    except InputError as error:
        raise InputError(f"task={task.name}: {error}") from None
    finally:
        env.close()
    return spec


def check_same_spaces(trained: TaskSpec, found: TaskSpec, cause: str) -> None:
    for part, before, now in [
        ("observations", trained.obs[STATE].shape, found.obs[STATE].shape),
        ("actions", trained.action, found.action),
    ]:
        if before != now:
            raise InputError(f"The policy's {part} are {before}, but {cause} gives {now}.")


def _obs_spec(space: Any) -> ArraySpec:
    if not isinstance(space, gym.spaces.Box) or len(space.shape) > 2 or 0 in space.shape:
        raise InputError(
            f"the observation space {space} is not supported; it must be a Box of state values. "
            "gymnasium.wrappers.FlattenObservation makes one of most spaces."
        )
    return ArraySpec(shape=space.shape, dtype=str(space.dtype))


def _action_spec(space: Any) -> ActionSpec:
    if not isinstance(space, gym.spaces.Box) or space.low.dtype.kind != "f" or 0 in space.shape:
        raise InputError(f"the action space {space} is not supported; it must be a Box of floats.")
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    if not all(abs(bound) < _UNBOUNDED for bound in low + high):
        raise InputError(
            f"the action space {space} has infinite bounds. Give it the finite range to search."
        )
    return ActionSpec(shape=space.shape, dtype=str(space.dtype), low=tuple(low), high=tuple(high))


def _episode_steps(env: AnyEnv, task: Task) -> int | None:
    wanted, own = task.config.max_steps, None
    for name in ("max_episode_steps", "_max_episode_steps"):  # Our dm_control's, and TimeLimit's.
        frames = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
        if isinstance(frames, int) and frames > 0:
            own = math.ceil(frames / task.config.action_repeat)
    if wanted and own and wanted > own:
        raise InputError(
            f"env.max_steps={wanted} has no effect: the environment is built with a limit of its "
            f"own, {own} steps. Raise that one."
        )
    return wanted or own


def _check_interface(env: AnyEnv, spec: TaskSpec) -> None:
    """A wrong interface is bad input. Any other exception is a fault, and left to the actors."""
    try:
        start: Any = env.reset(seed=0)
        _check_results("reset", start, 2, "(observation, info)", spec)
        step = env.step(spec.action.to_env(np.zeros(spec.action.size)))
        _check_results("step", step, 5, "(observation, reward, terminated, truncated, info)", spec)
    except InputError:
        raise
    except Exception as error:
        # Our call, or a wrapper, trips over an old-style environment before we see its results.
        file = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        outside = file == Path(__file__) or file.is_relative_to(Path(gym.__file__).parent)
        if outside and re.search("unexpected keyword argument|values to unpack", str(error)):
            raise InputError(
                f"the environment seems to have the old Gym interface ({error}). It needs "
                "reset(seed=None, options=None) with 2 results, and step(action) with 5."
            ) from None


def _check_results(method: str, results: Any, count: int, form: str, spec: TaskSpec) -> None:
    if not isinstance(results, tuple) or len(results) != count:
        given = len(results) if isinstance(results, tuple) else 1
        raise InputError(
            f"{method}() returned {given} results, as in the old Gym interface. "
            f"It must return {count}: {form}."
        )
    if np.shape(results[0]) != spec.obs[STATE].shape:
        raise InputError(
            f"{method}() returned an observation of shape {np.shape(results[0])}, "
            f"but the observation space has shape {spec.obs[STATE].shape}."
        )
