"""A policy of several tasks, as a policy of one of them."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from planfleet.common.multitask import Padding, action_places
from planfleet.common.normalizer import Normalizer
from planfleet.common.protocols import (
    Algorithm,
    Compute,
    Decision,
    Inputs,
    Predicting,
    Prediction,
    Tensors,
)
from planfleet.common.specs import TASK, TaskSpec
from planfleet.common.tensors import to_tensor, to_tensors


class OneTaskPolicy:
    """A policy of several tasks that acts in the spaces of one of them.

    Pads as `multitask.Padding` does, but in torch, so that an exported file does it too.
    """

    def __init__(self, algorithm: Algorithm, spec: TaskSpec, compute: Compute) -> None:
        assert spec.among is not None
        (joint, name), most = spec.among, spec.max_action_change
        most += (0.0,) * (joint.action.continuous - len(most)) if most else ()
        joint = joint.model_copy(update={"max_action_change": most})
        self.joint_policy = algorithm.make_policy(joint, compute)
        self._normalizer = Normalizer(joint, compute.device)
        self._joint, self._own = joint, joint.tasks[name]
        absent = {
            key: part.zeros(joint.frame_stack)
            for key, part in joint.obs.items()
            if key not in self._own.obs
        }
        absent[TASK] += list(joint.tasks).index(name)
        self._absent = to_tensors(absent, compute.device)
        action, own = joint.action, self._own.action
        placing = np.eye(action.width, dtype=np.float32)[action_places(action, own)]
        self._placing = to_tensor(placing, compute.device)
        """[own width, joint width], which moves an action's values to their places."""
        allowed = Padding(joint, name).pad_mask(True) if joint.masked else np.zeros(0, bool)
        self._allowed = to_tensor(allowed, compute.device)

    def initial_state(self, envs: int) -> Tensors:
        return self.joint_policy.initial_state(envs)

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        return self.joint_policy.noise_shapes(envs, explore)

    def load_weights(self, weights: Tensors) -> None:
        self.joint_policy.load_weights(self._normalizer.load(weights))

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        decision = self.joint_policy.act(self._joint_inputs(inputs), state, noise, explore)
        return decision._replace(action=decision.action @ self._placing.T)

    def predict(self, inputs: Inputs, state: Tensors, actions: Tensor) -> Prediction:
        assert isinstance(self.joint_policy, Predicting)
        actions = actions @ self._placing
        return self.joint_policy.predict(self._joint_inputs(inputs), state, actions)

    def _joint_inputs(self, inputs: Inputs) -> Inputs:
        envs = inputs.is_first.shape[0]
        obs = {key: self._padded(key, frames) for key, frames in inputs.obs.items()}
        obs |= {key: same.expand(envs, *same.shape) for key, same in self._absent.items()}
        previous = inputs.previous_action @ self._placing
        return Inputs(self._normalizer(obs), inputs.is_first, previous, self._legal(inputs))

    def _legal(self, inputs: Inputs) -> Tensor | None:
        joint, own = self._joint, self._own.action
        if not joint.masked or (own == joint.action and inputs.legal is not None):
            return inputs.legal
        legal = self._allowed.expand(inputs.is_first.shape[0], -1)
        if inputs.legal is None:
            return legal
        placing = self._placing[own.continuous :, joint.action.continuous :]
        return legal & ((~inputs.legal).float() @ placing == 0)

    def _padded(self, key: str, frames: Tensor) -> Tensor:
        own, joint = self._own.obs[key], self._joint.obs[key]
        if own.shape == joint.shape:
            return frames
        exact = frames.double() if joint.dtype != "float32" else frames.float()
        return _pad(exact.reshape(-1, self._joint.frame_stack, own.size), joint.size)


def _pad(values: Tensor, width: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[-1]))
