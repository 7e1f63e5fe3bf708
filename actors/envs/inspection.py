"""Tries one environment out, so that a task that cannot be trained is refused before a run."""

import contextlib
import math
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from planfleet.actors.envs import (
    faults,
    goals,
    info_log,
    masks,
    process_state,
    spaces,
    symmetries,
    wrappers,
)
from planfleet.actors.envs.batches import native
from planfleet.actors.envs.faults import MAX_FAULTS
from planfleet.actors.envs.masks import find_mask, read_mask
from planfleet.actors.envs.outcomes import find_success, read_flag, read_reward
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.envs.suites.tensor_adapter import as_tensors
from planfleet.actors.envs.teams.adapter import Team
from planfleet.actors.envs.teams.inspection import inspect_team
from planfleet.actors.rendering.pictures import Viewer, take_picture
from planfleet.common import nests
from planfleet.common.arrays import numbers
from planfleet.common.errors import FAULTS, InputError
from planfleet.common.references import brief
from planfleet.common.reports import log
from planfleet.common.specs import MASK, TaskSpec

_TRIAL_BATCH = 2
_FLAGS = ("terminated", "truncated")


@process_state.restored()
def inspect_task(task: Task) -> TaskSpec:
    """Builds the run's environment number 0, takes a step with it, and closes it."""
    try:
        env = task.build(index=0, count=_TRIAL_BATCH)
    except InputError:
        raise
    except FAULTS as error:
        raise InputError(f"task={task.name} could not be built: {brief(error)}") from error
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise InputError(
            f"task={task.name} made a {type(env).__name__}, not a gymnasium.Env, a Gymnasium "
            "VectorEnv, a dm_env.Environment or one of PettingZoo's."
            + " For one of the old gym package, the shimmy package has wrappers."
            * any(kind.__module__.startswith("gym.") for kind in type(env).__mro__)
        )
    try:
        if isinstance(env, Team):
            return inspect_team(env, task.config, task.records_video)
        with wrappers.layers_of(env) as layers:
            wrappers.warn_of_statistics(layers, task.name)
            spec = _Trial(layers, task).run()
            computes = goals.find_method(layers, goals.REWARD) is not None
            spec = spec.model_copy(update={"computes_rewards": computes})
        declared = _attribute(env, symmetries.ATTRIBUTE)
        if declared is None and not task.config.wrappers:
            declared = symmetries.BUILT_IN.get(task.name)
        spec = spec.model_copy(update={"symmetry": symmetries.read_symmetry(declared, spec)})
        spec = spec.limited(task.config.max_action_change)
        if spec.masked and task.config.action_repeat > 1:
            raise InputError("env.action_repeat would repeat an action that its mask then forbids.")
    except InputError as error:
        raise InputError(f"task={task.name}: {error}") from None
    finally:
        faults.close(env)
    return spec


class _Trial:
    """One reset and one step of an environment, from which its spec is read.

    A wrong interface is bad input. Any other exception is a fault, and left to the actors.
    """

    def __init__(self, layers: list[Any], task: Task) -> None:
        env, config = layers[0], task.config
        self._env, self._task = env, task
        self._has_mask_method = any(map(masks.has_method, layers))
        batched = isinstance(env, gym.vector.VectorEnv)
        if batched:
            _check_batch(env, task)
        self._leading = (env.num_envs,) if batched else ()
        self._viewer = Viewer(env, config)
        seen = getattr(env, "single_observation_space", None) if batched else self._viewer.space
        if getattr(env.unwrapped, "has_groups", False):
            config = spaces.with_groups(seen, config, task.has_critic)
        dt, fps = _attribute(env, "dt"), env.metadata.get("render_fps")
        self._spec = TaskSpec(
            obs=spaces.obs_specs(seen, config),
            action=spaces.action_spec(wrappers.action_space(layers), config.action_bounds),
            episode_steps=_episode_steps(env, task),
            step_seconds=_step_seconds(task, dt, isinstance(fps, int | float) and fps and 1 / fps),
            control_seconds=_step_seconds(task, dt),
            frame_stack=config.frame_stack,
            running_statistics=config.normalize is True,
            reward_scale=config.reward_scale,
            reward_clip=config.reward_clip,
            batched=batched,
            batch_size=env.num_envs if batched and not task.takes_count else None,
        )
        can_draw = "rgb_array" in env.metadata.get("render_modes", ()) and task.can_ask_for_pictures
        if self._spec.images and config.obs == "state" and not batched:
            draws_itself = env.render_mode == "rgb_array" or (can_draw and not env.render_mode)
            self._spec = self._spec.model_copy(update={"draws_itself": draws_itself})

    def run(self) -> TaskSpec:
        try:
            self._first = self._reset()
            mask = self._check("reset", self._first, ("observation", "info"))
            action = self._spec.action
            stored = action.prefer(np.zeros((*self._leading, action.width)), mask)
            results = self._step(action.unpack(stored))
            self._check("step", results, ("observation", "reward", *_FLAGS, "info"))
        except InputError:
            raise
        except FAULTS as error:
            # Our call, or a wrapper, trips over an old-style environment before we see its results.
            file = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            outside = file == Path(__file__) or file.is_relative_to(Path(gym.__file__).parent)
            if outside and re.search("unexpected keyword argument|values to unpack", str(error)):
                raise InputError(
                    f"the environment seems to have the old Gym interface ({error}). It needs "
                    "reset(seed=None, options=None) with 2 results, and step(action) with 5."
                ) from None
        return self._spec

    def _step(self, action: Any) -> Any:
        """A batch that gives tensors gets them too, unless it takes NumPy's arrays."""
        try:
            return self._env.step(action)
        except (TypeError, AttributeError, RuntimeError):
            if not self._spec.batched or (device := native.device_of(self._first[0])) is None:
                raise
        self._spec = self._spec.model_copy(update={"takes_tensors": True})
        return self._env.step(as_tensors(action, device))

    def _reset(self) -> Any:
        """Only a reset that works shows whether there are masks."""
        for seed in range(MAX_FAULTS - 1):
            with contextlib.suppress(*FAULTS):
                return self._env.reset(seed=seed)
        return self._env.reset(seed=MAX_FAULTS)

    def _check(self, method: str, results: Any, form: tuple[str, ...]) -> np.ndarray | None:
        """Returns the mask."""
        if not isinstance(results, tuple) or len(results) != len(form):
            given = len(results) if isinstance(results, tuple) else 1
            raise InputError(
                f"{method}() returned {given} results, as in the old Gym interface. "
                f"It must return {len(form)}: ({', '.join(form)})."
            )
        obs, *outcome, info = results
        self._check_shapes(method, self._see(obs))
        self._check_outcome(method, outcome, info)
        if not self._spec.action.choices:
            return None
        if (
            find_mask(obs, info) is None
            and self._has_mask_method
            and not any(map(np.any, outcome[1:]))
        ):
            info = self._with_own_masks(info)
        if find_mask(obs, info) is None:
            return None
        self._spec = spec = self._spec.model_copy(update={"masked": True})
        try:
            if not spec.batched:
                return read_mask(spec, find_mask(obs, info))[MASK]
            each = (native.mask_of(obs, info, env) for env in range(*self._leading))
            return np.stack([read_mask(spec, mask)[MASK] for mask in each])
        except ValueError as error:
            raise InputError(f"after {method}(), {error}.") from None

    def _check_outcome(self, method: str, outcome: list[Any], info: Any) -> None:
        try:
            if outcome:
                read_reward(outcome[0], self._leading)
                for name, value in zip(_FLAGS, outcome[1:], strict=True):
                    read_flag(name, value, self._leading)
        except ValueError as error:
            raise InputError(f"after {method}(), {error}.") from None
        if outcome and isinstance(info, Mapping):
            info_log.warn_of_missing(info, self._task.config.log_keys)
        if not self._leading:
            find_success(info)
        elif info and not isinstance(info, Mapping):
            raise InputError(
                f"{method}() returned its info as a {type(info).__name__}. A batch gives one "
                "dictionary of arrays. Remove any DictInfoToList wrapper."
            )

    def _with_own_masks(self, info: Any) -> Any:
        if self._task.config.action_repeat > 1:
            log.warning("%s() is not obeyed, since env.action_repeat is above 1.", masks.METHOD)
            return info
        try:
            info = masks.with_own_masks(self._env, info)
        except FAULTS as error:
            log.warning("%s() is not obeyed, since it failed: %s", masks.METHOD, brief(error))
            return info
        self._spec = self._spec.model_copy(update={"mask_method": True})
        return info

    def _see(self, obs: Any) -> Any:
        try:
            if self._task.records_video and not self._spec.images:
                take_picture(self._env)
            return self._viewer.see(obs)
        except InputError:
            raise
        except FAULTS as error:
            raise InputError(f"it could not be rendered: {brief(error)}") from error

    def _check_shapes(self, method: str, obs: Any) -> None:
        for name, part in self._spec.obs.items():
            try:
                numbers(nests.pick(obs, part.place), self._leading + part.shape)
            except (LookupError, TypeError):
                raise InputError(f"{method}() returned an observation without {name}.") from None
            except ValueError as error:
                raise InputError(
                    f"{method}() returned {name if part.place else 'an observation'} that {error} "
                    "as the observation space has it."
                ) from None


def _check_batch(env: native.AnyVectorEnv, task: Task) -> None:
    config = task.config
    for applies, setting, advice in [
        (config.action_repeat > 1, "env.action_repeat", "Repeat actions inside the simulator"),
        (config.subprocess, "env.subprocess", "Each actor has a process for its simulator already"),
        (config.obs != "state", f"env.obs={config.obs}", "Put the images in its observation"),
        (config.max_steps and not native.resets_singly(env), "env.max_steps", "Give it a limit"),
    ]:
        if applies:
            raise InputError(f"{setting} cannot be applied to this VectorEnv. {advice}.")
    piped = isinstance(own := env.unwrapped, gym.vector.AsyncVectorEnv) and not own.shared_memory
    if piped and native.autoreset_mode(env) == gym.vector.AutoresetMode.NEXT_STEP:
        raise InputError(
            "an AsyncVectorEnv with shared_memory=False may reset once more after reset(), unseen. "
            'Give it shared memory, or autoreset_mode="SameStep".'
        )
    if task.takes_count and env.num_envs != _TRIAL_BATCH:
        raise InputError(f"given num_envs={_TRIAL_BATCH}, it made {env.num_envs} environments.")


def _attribute(env: Any, name: str) -> Any:
    """Through wrappers, and that of a batch's first environment where it has separate ones."""
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    env = env.unwrapped
    if isinstance(env, gym.vector.SyncVectorEnv):
        return _attribute(env.envs[0], name)
    return getattr(env, name, getattr(env.spec, name, None))


def _episode_steps(env: Any, task: Task) -> int | None:
    wanted, own = task.config.max_steps, None
    for name in ("max_episode_steps", "_max_episode_steps"):  # Our dm_control's, and TimeLimit's.
        frames = _attribute(env, name)
        if isinstance(frames, int) and frames > 0:
            own = math.ceil(frames / task.config.action_repeat)
    if wanted and own and wanted > own:
        raise InputError(
            f"env.max_steps={wanted} has no effect: the environment is built with a limit of its "
            f"own, {own} steps. Raise that one."
        )
    return wanted or own


def _step_seconds(task: Task, *frame_seconds: Any) -> float | None:
    """From the first of these that is a duration."""
    for seconds in frame_seconds:
        if isinstance(seconds, float | np.floating) and 0 < seconds < math.inf:
            return float(seconds) * task.config.action_repeat
    return None
