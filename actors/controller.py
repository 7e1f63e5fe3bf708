"""A policy with all that it carries from step to step, in the environment's own units."""

import copy
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from planfleet.actors.history import History
from planfleet.actors.one_task import OneTaskPolicy
from planfleet.actors.team_policy import TeamPolicy
from planfleet.common import memory
from planfleet.common.arrays import Arrays
from planfleet.common.messages import Weights
from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import (
    Algorithm,
    Compute,
    Inputs,
    Policy,
    Predicting,
    Prediction,
    Tensors,
)
from planfleet.common.specs import MASK, TaskSpec
from planfleet.common.tensors import to_arrays, to_tensor, to_tensors

_WARM_UP_CALLS = 64
"""More than the calls after which a policy is captured, and the capture is checked."""


class Moment(NamedTuple):
    """All that a decision starts from."""

    inputs: Inputs
    state: Tensors

    def repeated(self, times: int) -> "Moment":
        """With each environment's row so many times."""

        def repeat(rows: torch.Tensor) -> torch.Tensor:
            return rows.repeat_interleave(times, 0)

        return tree_map_only(torch.Tensor, repeat, self)


def _policy_of(algorithm: Algorithm, spec: TaskSpec, compute: Compute) -> Policy:
    if spec.team is not None:
        return TeamPolicy(algorithm, spec, compute)
    if spec.among is not None:
        return OneTaskPolicy(algorithm, spec, compute)
    return algorithm.make_policy(spec, compute)


class Controller:
    """A policy together with its state, its noise and its normaliser.

    Actors, the evaluator and a user's agent all act through this, and so act alike.
    """

    def __init__(self, algorithm: Algorithm, spec: TaskSpec, envs: int, compute: Compute) -> None:
        self._algorithm, self._spec, self._device = algorithm, spec, compute.device
        self._check_fits(envs)
        with torch.random.fork_rng([]):  # A plug-in's modules draw weights that are never used.
            self.policy = _policy_of(algorithm, spec, compute)
        inner = self.policy.joint_policy if isinstance(self.policy, OneTaskPolicy) else self.policy
        self.can_predict = isinstance(inner, Predicting)
        self._generator = torch.Generator(compute.device)
        self.normalizer = Normalizer(spec, compute.device)
        self.version: int | None = None
        self.resize(envs)

    def resize(self, envs: int) -> None:
        """Forgets all that it carries."""
        self._check_fits(envs)
        self.envs, self.history = envs, History(self._spec, envs)
        self.state = self.policy.initial_state(envs)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def load(self, weights: Weights) -> None:
        self._load_arrays(weights.arrays)
        self.version = weights.version

    def act(
        self, obs: Arrays, is_first: np.ndarray, explore: bool, noise: Tensors | None = None
    ) -> tuple[np.ndarray, Arrays]:
        """Returns the actions' stored form, and their extras.

        It takes all of `spec.observed`, but needs privileged parts only to explore.
        """
        action, extras = self.decide(self._inputs(self.history, obs, is_first), explore, noise)
        return self.history.execute(action.cpu().numpy(), obs), to_arrays(extras)

    def decide(
        self, inputs: Inputs, explore: bool, noise: Tensors | None = None
    ) -> tuple[torch.Tensor, Tensors]:
        """The part of `act` that stays on the device. The action is in the algorithm's form."""
        self.moment = Moment(inputs, self.state)
        noise = noise or self._noise(explore, self._generator)
        action, self.state, extras = self.policy.act(inputs, self.state, noise, explore)
        return action.detach(), extras

    def preview(self, obs: Arrays, is_first: np.ndarray) -> Moment:
        """What `act` would start from. If all episodes start, there may be any number of them."""
        if is_first.all():
            history, state = (
                History(self._spec, len(is_first)),
                self.policy.initial_state(len(is_first)),
            )
        else:
            history, state = copy.deepcopy(self.history), self.state
        return Moment(self._inputs(history, obs, is_first), state)

    def predict(self, moment: Moment, actions: torch.Tensor) -> Prediction:
        """For `actions` [steps, envs, width], and in the environment's units of reward."""
        found = cast(Predicting, self.policy).predict(*moment, actions.to(self._device))
        scale = self._spec.reward_unit
        values = None if found.values is None else found.values / scale
        return found._replace(rewards=found.rewards / scale, values=values)

    def warm_up(self, weights: Weights, obs: Arrays) -> Iterator[None]:
        """Makes exploring decisions that count for nothing, and yields after each.

        A policy takes seconds over some of its first calls, which are best made while idle.
        """
        self._load_arrays(weights.arrays)
        inputs = self._inputs(copy.deepcopy(self.history), obs, np.ones(self.envs, bool))
        generator = torch.Generator(self._device)
        for _ in range(_WARM_UP_CALLS):
            self.policy.act(inputs, self.state, self._noise(True, generator), True)
            yield

    def _check_fits(self, envs: int) -> None:
        found = self._algorithm.acting_memory(self._spec, envs)
        memory.check(found, f"Acting in {envs:,} environments", self._device)

    def _load_arrays(self, arrays: Arrays) -> None:
        self.policy.load_weights(self.normalizer.load(to_tensors(arrays, "cpu")))

    def _inputs(self, history: History, obs: Arrays, is_first: np.ndarray) -> Inputs:
        stacks, legal = history.observe(obs, is_first), obs.get(MASK)
        return Inputs(
            obs=self.normalizer(to_tensors(stacks, self._device)),
            is_first=to_tensor(is_first, self._device),
            previous_action=to_tensor(history.previous_action, self._device),
            legal=None if legal is None else to_tensor(legal, self._device),
        )

    def _noise(self, explore: bool, generator: torch.Generator) -> Tensors:
        return {
            name: torch.randn(shape, generator=generator, device=self._device)
            for name, shape in self.policy.noise_shapes(self.envs, explore).items()
        }
