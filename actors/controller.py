"""A policy with all that it carries from step to step, in the environment's own units."""

import numpy as np
import torch

from planfleet.common.messages import Weights
from planfleet.common.protocols import Algorithm, Compute, Inputs
from planfleet.common.specs import Arrays, TaskSpec
from planfleet.common.tensors import to_arrays, to_tensor, to_tensors


class Controller:
    """Actors, the evaluator and a user's agent all act through this, and so act alike."""

    def __init__(self, algorithm: Algorithm, spec: TaskSpec, envs: int, compute: Compute) -> None:
        self._spec, self._device = spec, compute.device
        self._policy = algorithm.make_policy(spec, compute)
        self._state = self._policy.initial_state(envs)
        self._noise_shapes = self._policy.noise_shapes(envs)
        self._generator = torch.Generator(compute.device)
        self._frames = {
            name: np.zeros((envs, spec.frame_stack, *array.shape), array.dtype)
            for name, array in spec.obs.items()
        }
        self._previous_action = np.zeros((envs, spec.action.size), np.float32)
        self.version: int | None = None

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def load(self, weights: Weights) -> None:
        self._policy.load_weights(to_tensors(weights.arrays, "cpu"))
        self.version = weights.version

    def act(self, obs: Arrays, is_first: np.ndarray, explore: bool) -> tuple[np.ndarray, Arrays]:
        """The actions [envs, ...], and the extras to store with them."""
        self._observe(obs, is_first)
        device = self._device
        inputs = Inputs(
            obs=to_tensors(self._frames, device),
            is_first=to_tensor(is_first, device),
            previous_action=to_tensor(self._previous_action, device),
        )
        noise = {
            name: torch.randn(shape, generator=self._generator, device=device)
            for name, shape in self._noise_shapes.items()
        }
        action, self._state, extras = self._policy.act(inputs, self._state, noise, explore)
        return self._execute(action.cpu().numpy()), to_arrays(extras)

    def act_randomly(
        self, obs: Arrays, is_first: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        self._observe(obs, is_first)
        return self._execute(rng.uniform(-1, 1, self._previous_action.shape))

    def _observe(self, obs: Arrays, is_first: np.ndarray) -> None:
        """An episode's first observation fills its whole stack."""
        for name, frames in self._frames.items():
            frames[:, :-1] = frames[:, 1:]
            frames[:, -1] = obs[name]
            frames[is_first] = obs[name][is_first][:, None]
        self._previous_action[is_first] = 0

    def _execute(self, action: np.ndarray) -> np.ndarray:
        self._previous_action[:] = action
        return self._spec.action.to_env(action)
