"""A policy with all that it carries from step to step, in the environment's own units."""

import numpy as np
import torch

from planfleet.actors.one_task import OneTaskPolicy
from planfleet.common.arrays import Arrays
from planfleet.common.messages import Weights
from planfleet.common.multitask import used_actions
from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import Algorithm, Compute, Inputs, Policy, Tensors
from planfleet.common.specs import MASK, TASK, TaskSpec
from planfleet.common.tensors import to_arrays, to_tensor, to_tensors


class Controller:
    """Actors, the evaluator and a user's agent all act through this, and so act alike."""

    def __init__(self, algorithm: Algorithm, spec: TaskSpec, envs: int, compute: Compute) -> None:
        self._spec, self._device = spec, compute.device
        self.policy: Policy = (
            OneTaskPolicy(algorithm, *spec.among, compute)
            if spec.among
            else algorithm.make_policy(spec, compute)
        )
        self._used_actions = used_actions(spec)
        self._generator = torch.Generator(compute.device)
        self.normalizer = Normalizer(spec, compute.device)
        self.version: int | None = None
        self.resize(envs)

    def resize(self, envs: int) -> None:
        """Forgets all that it carries."""
        spec, self.envs = self._spec, envs
        self.state = self.policy.initial_state(envs)
        self._frames = {name: part.zeros(envs, spec.frame_stack) for name, part in spec.obs.items()}
        self._previous_action = np.zeros((envs, spec.action.width), np.float32)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def load(self, weights: Weights) -> None:
        self.policy.load_weights(self.normalizer.load(to_tensors(weights.arrays, "cpu")))
        self.version = weights.version

    def act(
        self, obs: Arrays, is_first: np.ndarray, explore: bool, noise: Tensors | None = None
    ) -> tuple[np.ndarray, Arrays]:
        """Returns the actions' stored form, and their extras.

        It takes all of `spec.observed`, but needs privileged parts only to explore.
        """
        stacks, device = self._observe(obs, is_first), self._device
        self.inputs = inputs = Inputs(
            obs=self.normalizer(to_tensors(stacks, device)),
            is_first=to_tensor(is_first, device),
            previous_action=to_tensor(self._previous_action, device),
            legal=to_tensor(obs[MASK], device) if MASK in obs else None,
        )
        noise = noise or {
            name: torch.randn(shape, generator=self._generator, device=device)
            for name, shape in self.policy.noise_shapes(self.envs, explore).items()
        }
        action, self.state, extras = self.policy.act(inputs, self.state, noise, explore)
        return self._execute(action.cpu().numpy(), obs), to_arrays(extras)

    def act_randomly(
        self, obs: Arrays, is_first: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        self._observe(obs, is_first)
        return self._execute(rng.uniform(-1, 1, self._previous_action.shape), obs)

    def _observe(self, obs: Arrays, is_first: np.ndarray) -> Arrays:
        """Returns the stacks. An episode's first observation fills a whole one."""
        stacks = {name: frames for name, frames in self._frames.items() if name in obs}
        for name, frames in stacks.items():
            frames[:, :-1] = frames[:, 1:]
            frames[:, -1] = obs[name]
            frames[is_first] = obs[name][is_first][:, None]
        self._previous_action[is_first] = 0
        return stacks

    def _execute(self, action: np.ndarray, obs: Arrays) -> np.ndarray:
        """Whatever a policy asks for, a masked choice is never taken, and padding is zero."""
        if self._used_actions is not None:
            action = np.where(self._used_actions[obs[TASK]], action, 0)
        stored = self._spec.action.prefer(action, obs.get(MASK))
        self._previous_action = self._spec.action.from_env(stored)
        return stored
