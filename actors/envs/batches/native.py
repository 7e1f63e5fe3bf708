"""A batch that is one simulator: a Gymnasium `VectorEnv`, in any of its autoreset modes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from planfleet.actors.envs import attributes, faults, wrappers
from planfleet.actors.envs.batches.batch import Outcome
from planfleet.actors.envs.faults import FaultCounter, warn_of_drop
from planfleet.actors.envs.info_log import BatchLog
from planfleet.actors.envs.masks import find_mask, read_mask, read_moment, with_own_masks
from planfleet.actors.envs.outcomes import newest_success, read_flag, read_reward
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.envs.suites.tensor_adapter import TensorSimulator, as_tensors
from planfleet.actors.rendering.pictures import take_picture
from planfleet.common.arrays import Arrays
from planfleet.common.errors import FAULTS, InputError
from planfleet.common.nests import row
from planfleet.common.reports import log
from planfleet.common.seeds import seed_generators
from planfleet.common.specs import MASK, TaskSpec
from planfleet.common.totals import Totals

AnyVectorEnv: TypeAlias = "VectorEnv[Any, Any, Any]"  # Gymnasium 1.2 takes no such subscript.


_LAST_OBS = ("final_obs", "final_observation", "terminal_observation")


def autoreset_mode(env: AnyVectorEnv) -> AutoresetMode:
    """One that declares none counts as `NextStep`, until an episode's end shows otherwise."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    try:
        return AutoresetMode(declared)
    except ValueError:
        modes = ", ".join(mode.value for mode in AutoresetMode)
        raise InputError(f"its autoreset_mode is {declared!r}, and none of {modes}.") from None


def resets_singly(env: AnyVectorEnv) -> bool:
    """Others may ignore `reset_mask`, and reset every environment."""
    plain = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
    return plain or autoreset_mode(env) == AutoresetMode.DISABLED


def device_of(obs: Any) -> Any:
    """That of its first tensor, or None if it holds none of torch's."""
    if isinstance(obs, Mapping | tuple):
        parts = obs.values() if isinstance(obs, Mapping) else obs
        return next(filter(None, map(device_of, parts)), None)
    return obs.device if hasattr(obs, "detach") else None


class NativeBatch:
    """An `EnvBatch` that is one Gymnasium `VectorEnv`.

    A fault that cannot be confined to one environment ends the episodes of all.
    """

    def __init__(self, task: Task, spec: TaskSpec, indices: Sequence[int]) -> None:
        self._build = partial(task.build, indices[0], len(indices))
        self._env: Any = self._build()
        self._spec, self._limit = spec, task.config.max_steps
        self._mode, self.size = autoreset_mode(self._env), int(self._env.num_envs)
        self._faults, self._is_declared = (
            FaultCounter(task.name),
            "autoreset_mode" in self._env.metadata,
        )
        self._seeds = np.random.default_rng()
        self._log, self._attributes = BatchLog(self.size, task.config.log_keys), dict[str, Any]()
        self.obs: Arrays = {}

    def reset(self, seeds: Sequence[int]) -> None:
        """A simulator takes one seed, and derives its environments' from it."""
        self._seeds = np.random.default_rng(seeds[0])
        seed_generators(seeds[0])
        self._env = wrappers.with_seed(self._env, seeds[0])
        attributes.set_on(self._env, self._attributes)
        self._faults.retry(self._start, seeds[0])

    @property
    def tensor_simulator(self) -> TensorSimulator | None:
        """None if there are wrappers around it. A fault may replace it."""
        return self._env if isinstance(self._env, TensorSimulator) else None

    def step(self, action: np.ndarray) -> Outcome:
        return self.take_in(action, partial(self._simulate, action))

    def take_in(self, action: np.ndarray, simulate: Callable[[], Any]) -> Outcome:
        """For a step whose results, or whose fault, come from `simulate`."""
        before, idle, none = self.obs, self._resetting, np.zeros(self.size, bool)
        try:
            return self._step(action, simulate)
        except InputError:
            raise
        except FAULTS:
            warn_of_drop(cause := self._faults.count())
        success = self._success
        self._faults.retry(self._recover, None)
        return Outcome(before, np.zeros(self.size), none, ~idle, success, ~idle, idle, cause)

    def take_log(self, which: np.ndarray) -> Totals:
        return self._log.take(which)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        """At once, since its episodes never end together."""
        self._attributes |= values
        if self.obs:
            attributes.set_on(self._env, values)

    def render(self) -> np.ndarray:
        return take_picture(self._env)

    def close(self) -> None:
        faults.close(self._env)

    def _recover(self, seed: int | None) -> None:
        """A fault may have broken the simulator: `AsyncVectorEnv` ends the worker that raised."""
        try:
            self._start(seed)
        except InputError:
            raise
        except FAULTS:
            has_workers = isinstance(self._env.unwrapped, AsyncVectorEnv)
            with contextlib.suppress(*FAULTS):
                self._env.close(**{"terminate": True} if has_workers else {})
            seed = int(self._seeds.integers(2**31))  # Or it might repeat its first episodes.
            self._env = wrappers.with_seed(self._build(), seed)
            attributes.set_on(self._env, self._attributes)
            self._start(seed)

    def _start(self, seed: int | None) -> None:
        raw, info = self._env.reset(seed=seed)
        self.obs, self._device = self._read_whole(*self._masked(raw, info)), device_of(raw)
        self.is_first, self._resetting = np.ones(self.size, bool), np.zeros(self.size, bool)
        self._steps, self._success = np.zeros(self.size, int), np.full(self.size, np.nan)

    def _simulate(self, action: np.ndarray) -> Any:
        own = self._spec.action.unpack(action)
        return self._env.step(as_tensors(own, self._device) if self._spec.takes_tensors else own)

    def _step(self, action: np.ndarray, simulate: Callable[[], Any]) -> Outcome:
        if not np.isfinite(action).all():
            raise ValueError("the policy's action is not finite")
        raw, *results, info = simulate()
        raw, info = self._masked(raw, info)
        idle, reward = self._resetting, read_reward(results[0], (self.size,))
        terminated = read_flag("terminated", results[1], idle.shape) & ~idle
        truncated = read_flag("truncated", results[2], idle.shape) & ~idle
        ended = terminated | truncated
        mode = self._mode if self._is_declared else self._watch_mode(info, ended, reward[idle])

        obs, errors = self._read(raw, info)
        if any(idle[env] or (ended[env] and mode == AutoresetMode.SAME_STEP) for env in errors):
            raise ValueError(f"after a reset, {next(iter(errors.values()))}")
        lost = None
        reached, success = obs, newest_success(self._success, info, ~idle)
        if mode == AutoresetMode.SAME_STEP and ended.any():
            if any(key in info for key in _LAST_OBS):
                reached = self._last_moments(obs, info, ended, errors)
            else:
                reached, lost = self._without_last_moments(obs, ended), ended & ~terminated
            success = np.where(ended, self._success, success)
            success = newest_success(success, _final_info(info, info), ended)
        for env in np.flatnonzero(~np.isfinite(reward) & ~idle).tolist():
            errors[env] = f"the reward is {reward[env]}"
        dropped = np.isin(np.arange(self.size), list(errors))

        self._steps += ~idle
        cut = (dropped | (self._steps == self._limit)) & ~ended
        cause = ""
        if errors:
            error = next(iter(errors.values()))
            if (dropped | idle).all() or (cut.any() and not resets_singly(self._env)):
                raise ValueError(error)
            warn_of_drop(cause := f"ValueError: {error}")
        self._faults.forgive()
        stepped = ~idle & ~dropped
        if mode == AutoresetMode.SAME_STEP and "final_info" in info:
            self._log.add_step(_final_info(info, {}), stepped & ended)
            stepped &= ~ended
        self._log.add_step(info, stepped)

        restart = cut | (ended & (mode == AutoresetMode.DISABLED))
        self.obs = self._restarted(obs, restart) if restart.any() else obs
        self._resetting = ended & (mode == AutoresetMode.NEXT_STEP)
        self.is_first = (idle | ended | cut) & ~self._resetting
        self._steps[ended | cut], self._success = 0, np.where(ended | cut, np.nan, success)
        reward[dropped | idle] = 0
        truncated |= cut | dropped
        terminated &= ~dropped
        return Outcome(reached, reward, terminated, truncated, success, dropped, idle, cause, lost)

    def _masked(self, raw: Any, info: Any) -> tuple[Any, Any]:
        return raw, with_own_masks(self._env, info) if self._spec.mask_method else info or {}

    def _watch_mode(self, info: Any, ended: np.ndarray, idle_rewards: np.ndarray) -> AutoresetMode:
        if ended.any() and any(key in info for key in _LAST_OBS):
            self._mode, self._is_declared = AutoresetMode.SAME_STEP, True
        elif idle_rewards.any():
            raise InputError(
                'The simulator declares no metadata["autoreset_mode"], and pays a reward for the '
                "step after an episode's end. If that step only resets, declare NextStep. If it "
                'has reset by then, declare SameStep and give info["final_obs"].'
            )
        elif ended.any():
            log.warning(
                'The simulator declares no metadata["autoreset_mode"], so the step after an '
                "episode's end is taken for a reset. If that is right, declare NextStep."
            )
        return self._mode

    def _restarted(self, obs: Arrays, which: np.ndarray) -> Arrays:
        raw, info = self._masked(*self._env.reset(options={"reset_mask": which.copy()}))
        merged = {name: array.copy() for name, array in obs.items()}
        for env in np.flatnonzero(which).tolist():
            self._read_into(merged, env, raw, info)
        return merged

    def _last_moments(
        self, obs: Arrays, info: Any, ended: np.ndarray, errors: dict[int, str]
    ) -> Arrays:
        last = next(info[key] for key in _LAST_OBS if key in info)
        reached = {name: array.copy() for name, array in obs.items()}
        for env in np.flatnonzero(ended).tolist():
            try:
                self._read_into(reached, env, last, _final_info(info, {}))
            except ValueError as error:
                errors[env] = _message(error)
        return reached

    def _without_last_moments(self, obs: Arrays, ended: np.ndarray) -> Arrays:
        """The one before stands in. Nothing is bootstrapped from it, since that step terminates."""
        log.warning(
            'The simulator resets in the same step, but gives no info["final_obs"]. So a step that '
            "meets the time limit is not stored, and one that terminates repeats its observation."
        )
        reached = {name: array.copy() for name, array in obs.items()}
        for name, array in reached.items():
            array[ended] = self.obs[name][ended]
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
            return obs | {MASK: spec.action.allow_some_choice(masks != 0)}
        each = [read_mask(spec, mask_of(raw, info, env))[MASK] for env in range(self.size)]
        return obs | {MASK: np.stack(each)}

    def _read_into(self, obs: Arrays, env: int, raw: Any, info: Any) -> None:
        for name, array in read_moment(self._spec, row(raw, env), mask_of(raw, info, env)).items():
            obs[name][env] = array


def _final_info(info: Any, otherwise: Any) -> Any:
    """Before Gymnasium 1.0, it was each environment's own, or None."""
    final = info.get("final_info", otherwise)
    if isinstance(final, Mapping):
        return final
    return {key: [(own or {}).get(key) for own in final] for own in final if own for key in own}


def _message(error: ValueError) -> str:
    if isinstance(error, InputError):
        raise error
    return str(error)


def mask_of(raw: Any, info: Mapping[str, Any], env: int) -> Any:
    own = {key: info[key] for key in ("action_mask", "_action_mask") if key in info}
    return find_mask(row(raw, env), row(own, env))
