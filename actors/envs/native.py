"""A batch that is one simulator: a Gymnasium `VectorEnv`, in any of its autoreset modes."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from planfleet.actors.envs.batch import Outcome
from planfleet.actors.envs.guard import Faults, warn_of_drop
from planfleet.actors.envs.reading import find_mask, newest_success, read_mask, read_moment
from planfleet.actors.envs.tasks import Task
from planfleet.actors.rendering.pictures import take_picture
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.specs import MASK, TaskSpec

AnyVectorEnv: TypeAlias = "VectorEnv[Any, Any, Any]"  # Gymnasium 1.2 takes no such subscript.


def autoreset_mode(env: AnyVectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def resets_singly(env: AnyVectorEnv) -> bool:
    """Others may ignore `reset_mask`, and reset every environment."""
    plain = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
    return plain or autoreset_mode(env) == AutoresetMode.DISABLED


def row(batch: Any, env: int) -> Any:
    """One environment's share of a batched observation or info."""
    if isinstance(batch, Mapping):
        given = [key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][env]]
        return {key: row(batch[key], env) for key in given}
    if isinstance(batch, tuple):
        return tuple(row(inner, env) for inner in batch)
    return batch[env] if isinstance(batch, list) or getattr(batch, "shape", ()) != () else batch


class NativeBatch:
    """A fault that cannot be confined to one environment ends the episodes of all."""

    def __init__(self, task: Task, spec: TaskSpec, indices: Sequence[int]) -> None:
        self._build = partial(task.build, indices[0], len(indices))
        self._env: Any = self._build()
        self._spec, self._limit = spec, task.config.max_steps
        self._mode, self.size = autoreset_mode(self._env), int(self._env.num_envs)
        self._faults = Faults(task.name)
        self.obs: Arrays = {}

    def reset(self, seeds: Sequence[int]) -> None:
        """A simulator takes one seed, and derives its environments' from it."""
        self._faults.retry(self._start, seeds[0])

    def step(self, action: np.ndarray) -> Outcome:
        before, idle, none = self.obs, self._resetting, np.zeros(self.size, bool)
        try:
            return self._step(action)
        except InputError:
            raise
        except Exception:
            warn_of_drop(self._faults.count())
        success = self._success
        self._faults.retry(self._recover, None)
        return Outcome(before, np.zeros(self.size), none, ~idle, success, ~idle, idle)

    def render(self) -> np.ndarray:
        return take_picture(self._env)

    def close(self) -> None:
        self._env.close()

    def _recover(self, seed: int | None) -> None:
        """A fault may have broken the simulator: `AsyncVectorEnv` ends the worker that raised."""
        try:
            self._start(seed)
        except InputError:
            raise
        except Exception:
            has_workers = isinstance(self._env.unwrapped, AsyncVectorEnv)
            with contextlib.suppress(Exception):
                self._env.close(**{"terminate": True} if has_workers else {})
            self._env = self._build()
            self._start(seed)

    def _start(self, seed: int | None) -> None:
        self.obs = self._read_whole(*self._env.reset(seed=seed))
        self.is_first, self._resetting = np.ones(self.size, bool), np.zeros(self.size, bool)
        self._steps, self._success = np.zeros(self.size, int), np.full(self.size, np.nan)

    def _step(self, action: np.ndarray) -> Outcome:
        if not np.isfinite(action).all():
            raise ValueError("the policy's action is not finite")
        raw, *results, info = self._env.step(self._spec.action.unpack(action))
        idle, mode = self._resetting, self._mode
        reward = np.array(results[0], float).reshape(self.size)
        terminated, truncated = (np.array(f, bool).reshape(self.size) & ~idle for f in results[1:])
        ended = terminated | truncated

        obs, errors = self._read(raw, info)
        if any(idle[env] or (ended[env] and mode == AutoresetMode.SAME_STEP) for env in errors):
            raise ValueError(f"after a reset, {next(iter(errors.values()))}")
        reached, success = obs, newest_success(self._success, info, ~idle)
        if mode == AutoresetMode.SAME_STEP and ended.any():
            reached = self._last_moments(obs, info, ended, errors)
            success = np.where(ended, self._success, success)
            success = newest_success(success, info.get("final_info", info), ended)
        for env in np.flatnonzero(~np.isfinite(reward) & ~idle).tolist():
            errors[env] = f"the reward is {reward[env]}"
        dropped = np.isin(np.arange(self.size), list(errors))

        self._steps += ~idle
        cut = (dropped | (self._steps == self._limit)) & ~ended
        if errors:
            error = next(iter(errors.values()))
            if (dropped | idle).all() or (cut.any() and not resets_singly(self._env)):
                raise ValueError(error)
            warn_of_drop(f"ValueError: {error}")
        self._faults.forgive()

        restart = cut | (ended & (mode == AutoresetMode.DISABLED))
        self.obs = self._restarted(obs, restart) if restart.any() else obs
        self._resetting = ended & (mode == AutoresetMode.NEXT_STEP)
        self.is_first = (idle | ended | cut) & ~self._resetting
        self._steps[ended | cut], self._success = 0, np.where(ended | cut, np.nan, success)
        reward[dropped | idle] = 0
        truncated |= cut | dropped
        return Outcome(reached, reward, terminated & ~dropped, truncated, success, dropped, idle)

    def _restarted(self, obs: Arrays, which: np.ndarray) -> Arrays:
        raw, info = self._env.reset(options={"reset_mask": which.copy()})
        merged = {name: array.copy() for name, array in obs.items()}
        for env in np.flatnonzero(which).tolist():
            self._read_into(merged, env, raw, info)
        return merged

    def _last_moments(
        self, obs: Arrays, info: Any, ended: np.ndarray, errors: dict[int, str]
    ) -> Arrays:
        if "final_obs" not in info:
            raise InputError(
                'The simulator resets in the same step, but gives no info["final_obs"], so an '
                "episode's last observation would be lost."
            )
        reached = {name: array.copy() for name, array in obs.items()}
        for env in np.flatnonzero(ended).tolist():
            try:
                self._read_into(reached, env, info["final_obs"], info.get("final_info", {}))
            except ValueError as error:
                errors[env] = _message(error)
        return reached

    def _read(self, raw: Any, info: Any) -> tuple[Arrays, dict[int, str]]:
        """Also says what is wrong with each environment whose observation cannot be used."""
        with contextlib.suppress(ValueError):
            return self._read_whole(raw, info), {}
        obs, errors = {name: array.copy() for name, array in self.obs.items()}, {}
        for env in range(self.size):
            try:
                self._read_into(obs, env, raw, info)
            except ValueError as error:
                errors[env] = _message(error)
        return obs, errors

    def _read_whole(self, raw: Any, info: Any) -> Arrays:
        spec, masks = self._spec, find_mask(raw, info)
        obs = spec.split_obs(raw, (self.size,))
        if not spec.masked:
            return obs | read_mask(spec, masks)
        flat = np.shape(masks) if isinstance(masks, np.ndarray) else None
        if flat == (self.size, spec.action.choices) and np.all(info.get("_action_mask", True)):
            return obs | {MASK: spec.action.mend_mask(masks != 0)}
        each = [read_mask(spec, mask_of(raw, info, env))[MASK] for env in range(self.size)]
        return obs | {MASK: np.stack(each)}

    def _read_into(self, obs: Arrays, env: int, raw: Any, info: Any) -> None:
        for name, array in read_moment(self._spec, row(raw, env), mask_of(raw, info, env)).items():
            obs[name][env] = array


def _message(error: ValueError) -> str:
    if isinstance(error, InputError):
        raise error
    return str(error)


def mask_of(raw: Any, info: Mapping[str, Any], env: int) -> Any:
    own = {key: info[key] for key in ("action_mask", "_action_mask") if key in info}
    return find_mask(row(raw, env), row(own, env))
