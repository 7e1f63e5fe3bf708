"""A trained policy, for use in a control loop of one's own."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch

from planfleet.actors import sequences
from planfleet.actors.controller import Controller, Moment
from planfleet.actors.envs import as_trained, process_state
from planfleet.actors.envs.masks import find_mask, read_mask, read_moment
from planfleet.actors.envs.teams.roster import Roster, Unreadable
from planfleet.common import nests
from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.latency import Latency
from planfleet.common.nests import row
from planfleet.common.protocols import Compute, Prediction
from planfleet.common.specs import MASK, TaskSpec
from planfleet.deploy.settings.resolve import resolve_run
from planfleet.deploy.settings.sources import Setting, from_mapping
from planfleet.deploy.startup import trained
from planfleet.deploy.startup.task_specs import find_task
from planfleet.deploy.store.files import user_path


class Agent:
    """Acts in one environment or a batch, without exploration. `planfleet.load` makes one."""

    def __init__(self, controller: Controller, spec: TaskSpec, settings: list[Setting]) -> None:
        self._settings = settings
        self._controller, self._spec, self._latency = controller, spec, Latency()
        self._is_first: np.ndarray | None = None
        """None after a reset of all, when the next batch may have any size."""

    def reset(self, which: Any = None) -> None:
        """Call at the start of each episode: it forgets the last plan and the stacked frames.

        For a batch, `which` has a boolean for each environment. By default all start afresh,
        and only then may the size of the batch change.
        """
        if which is None:
            self._is_first = None
        elif self._is_first is not None:
            flags = np.atleast_1d(which)
            if flags.dtype != bool or flags.shape != self._is_first.shape:
                raise InputError(
                    f"reset takes {len(self._is_first)} booleans, one for each environment, "
                    f"not {flags.dtype} of shape {flags.shape}."
                )
            self._is_first |= flags

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Returns the action for an observation, both in the environment's own forms and units.

        A batch has one more dimension in front of each part, as in Gymnasium's vector environments.
        `action_mask` is for a task that gives its masks in `info`, or from `action_masks()`.
        Apply each action for `env.action_repeat` frames, as in training.

        For a team, `obs` is PettingZoo's dictionary of the agents that are to act, and so is the
        result. `action_mask` is then its `infos`, or a dictionary of masks.

        The first call captures the policy, which takes seconds. Make it before a robot moves.
        """
        with self._latency.timing():
            mask = self._mask(obs, action_mask)
            try:
                size = self._batch_size(obs)
                batch = self._read(obs, mask, size)
            except (TypeError, ValueError, IndexError) as error:
                raise InputError(f"Cannot act: {error}.") from None
            is_first = self._starting(size or 1)
            with torch.autocast("cpu", enabled=False):  # That is for the caller's own networks.
                action, _ = self._controller.act(batch, is_first, explore=False)
            self._is_first = np.zeros_like(is_first)
            return self._spec.action.unpack(action if size else action[0, ...])

    def imagine(self, obs: Any, actions: Any) -> Prediction:
        """Returns what the world model expects of taking `actions` from `obs`, as torch tensors.

        `actions` is [steps, ...] or [batch, steps, ...], in the environment's form and units. `obs`
        is one observation, or one for each sequence. The result has `latents`, `rewards`, `values`
        and `terminations`, which start with those same dimensions, and the values' `discount`.
        All can be differentiated, also twice, with respect to continuous actions.

        Call it just before or after `act(obs)`, so that it has the episode's earlier observations.
        It does not change how the agent acts. After `reset()`, `obs` starts an episode.
        """
        if not self._controller.can_predict:
            raise InputError("This policy has no world model. Those of TD-MPC2 and PlaNet have.")
        try:
            size, plans = self._batch_size(obs), sequences.from_env(self._spec.action, actions)
            batch = self._spec.split_obs(obs, (size,) if size else ())
            batch = batch if size else {name: array[None] for name, array in batch.items()}
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"Cannot imagine: {error}.") from None
        count = len(plans) if plans.dim() == 3 else size or 1
        if size not in (None, count):
            raise InputError(f"Cannot imagine: {size} observations, but {count} sequences.")
        with torch.autocast("cpu", enabled=False):
            moment = self._moment(batch, size or 1).repeated(1 if size else count)
            found = self._controller.predict(moment, plans.expand(count, -1, -1).transpose(0, 1))
        is_batch = size is not None or plans.dim() == 3
        return Prediction._make(
            (own.transpose(0, 1) if is_batch else own[:, 0]) if torch.is_tensor(own) else own
            for own in found
        )

    def make_env(self, **settings: Any) -> Any:
        """Returns a Gymnasium environment like those that the policy was trained on.

        It has their keywords, wrappers, pictures and time limit, and it repeats each action itself.
        `settings` may change `task` and `env`. Code that only a policy file names, or that was
        only in memory, must be given there.
        """
        given = from_mapping(settings)
        for setting in given:
            if setting.key.partition(".")[0] not in ("task", "env"):
                raise InputError(
                    f"{setting.key} has no effect on make_env, which takes task and env."
                )
        trained.refuse_several_tasks(given)
        own = [s for s in self._settings if not s.key.startswith("eval.")] + given
        trained.check_trusted(own)
        with process_state.restored():
            return as_trained.build(find_task(resolve_run(own)))

    def latency(self) -> dict[str, float]:
        """Returns `median_ms` and `p99_ms` of the latest `calls` of `act`, up to 10,000."""
        return self._latency.summary()

    def _mask(self, obs: Any, given: Any) -> Any:
        if not self._spec.masked:
            if given is not None:
                raise InputError("This policy was trained without action masks, so it takes none.")
            return None
        if (mask := find_mask({"action_mask": given}, obs)) is None:
            source = "env.action_masks()" if self._spec.mask_method else 'info["action_mask"]'
            raise InputError(f"This task masks its actions. Call act(obs, action_mask={source}).")
        return mask

    def _batch_size(self, obs: Any) -> int | None:
        """None for a single observation, and for one whose fault reading it will name."""
        part = next(iter(self._spec.obs.values()))
        try:
            shape = np.shape(nests.pick(obs, part.place))
        except (LookupError, TypeError):
            return None
        return shape[0] or None if len(shape) == len(part.shape) + 1 else None

    def _read(self, obs: Any, mask: Any, size: int | None) -> Arrays:
        spec = self._spec
        if size is None:
            return {name: array[None] for name, array in read_moment(spec, obs, mask).items()}
        batch = spec.split_obs(obs, (size,))
        if spec.masked:
            if rows := _rows_of(mask) - {size}:
                raise ValueError(f"the action_mask has {min(rows)} rows for {size} observations")
            batch[MASK] = np.stack([read_mask(spec, row(mask, env))[MASK] for env in range(size)])
        return batch

    def _moment(self, obs: Arrays, envs: int) -> Moment:
        """That of the last action, if `obs` is what that was for."""
        controller, is_first = self._controller, self._is_first
        if is_first is None or len(is_first) != envs:
            return controller.preview(obs, np.ones(envs, bool))
        frames = controller.history.frames
        if not is_first.any() and all((frames[name][:, -1] == obs[name]).all() for name in obs):
            return controller.moment
        return controller.preview(obs, is_first)

    def _starting(self, envs: int) -> np.ndarray:
        if self._is_first is None:
            self._controller.resize(envs)
            return np.ones(envs, bool)
        if len(self._is_first) != envs:
            raise InputError(
                f"The agent is acting in {len(self._is_first)} environments, and got {envs} "
                "observations. Call reset() before their number changes."
            )
        return self._is_first


class TeamAgent(Agent):
    """The `Agent` of a team. It acts in one environment, and keeps each agent's memory."""

    def __init__(self, controller: Controller, spec: TaskSpec, settings: list[Setting]) -> None:
        super().__init__(controller, spec, settings)
        self._roster = Roster(spec)

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        with self._latency.timing():
            try:
                arrays = self._roster.read(obs, {} if action_mask is None else action_mask)
            except Unreadable as error:
                raise InputError(f"Cannot act: {error}.") from None
            batch, is_first = {name: own[None] for name, own in arrays.items()}, self._starting(1)
            with torch.autocast("cpu", enabled=False):
                stored, _ = self._controller.act(batch, is_first, explore=False)
            self._is_first, actions = np.zeros(1, bool), self._spec.action.unpack(stored[0])
            return {agent: self._roster.action(actions, agent) for agent in obs}


def _rows_of(mask: Any) -> set[int]:
    if isinstance(mask, Mapping | tuple):
        return set().union(*map(_rows_of, mask.values() if isinstance(mask, Mapping) else mask))
    return set() if mask is None else {len(mask)}


def load(
    path: str | os.PathLike[str],
    *,
    device: str | torch.device = "cpu",
    seed: int = 0,
    policy: Literal["last", "best"] | None = None,
    **settings: Any,
) -> Agent:
    """Returns the `Agent` of a run folder or a policy file, without Ray or an environment.

        planfleet.load("runs/walker", tdmpc2={"candidates": 16, "iterations": 1})

    `seed` seeds the planner's noise, and `settings` change how it plans. A policy of several
    tasks needs `task=`, and then acts in that one's own spaces. Of a run folder it takes the last
    policy, or with `policy="best"` that of the best evaluation.
    """
    device = str(device)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"device={device!r} must be 'cpu', 'cuda' or such as 'cuda:1'.")
    if not isinstance(seed, int | np.integer):
        raise InputError(f"seed={seed!r} must be a whole number.")
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"device={device!r} needs a GPU, and torch finds none that it can use.")
    stored, config = trained.for_acting(user_path(path), from_mapping(settings), "load", policy)
    controller = trained.controller(stored, config, Compute.at_once(device))
    controller.seed(int(seed))
    return (TeamAgent if stored.spec.team else Agent)(
        controller, stored.spec.unprivileged(), stored.settings
    )
