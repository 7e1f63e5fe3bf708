"""One decision as a pure function of tensors: what `Controller.act` does with arrays."""

import math

import torch
from torch import Tensor, nn

from planfleet.actors.controller import Controller
from planfleet.commands.export import ports
from planfleet.common.protocols import Inputs, Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensor_actions import TensorActions


class Decide(nn.Module):
    """The traced module: from raw observations and state to an action and the next state."""

    def __init__(self, controller: Controller, spec: TaskSpec) -> None:
        super().__init__()
        self._policy, self._normalizer, self._spec = controller.policy, controller.normalizer, spec
        self._state_names, self._actions = list(controller.state), TensorActions(spec)
        self._noise = ports.NoiseLayout(controller.policy)
        self.inputs = ports.inputs(spec, controller.policy)
        self.outputs = ports.outputs(spec, self.inputs)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        """In the order of `inputs` and of `outputs`."""
        given = {port.name: tensor for port, tensor in zip(self.inputs, tensors, strict=True)}
        finite = {name: given[name].abs() < math.inf for name in ports.float_inputs(self.inputs)}
        given |= {name: torch.where(own, given[name], 0) for name, own in finite.items()}
        is_first, legal = given[ports.IS_FIRST], given.get(ports.LEGAL)
        legal = None if legal is None else self._actions.allow_some_choice(legal)
        stacks, carried = self._stack(given)
        previous = torch.where(is_first[:, None], 0.0, given[ports.PREVIOUS_ACTION])
        inputs = Inputs(self._normalizer(stacks), is_first, previous, legal)
        raw_action, state, _ = self._policy.act(
            inputs,
            {name: given[ports.of_state(name)] for name in self._state_names},
            self._noise.split(given[ports.NOISE]),
            explore=False,
        )
        raw_action = self._actions.limit(raw_action, previous, is_first)
        stored, carried[ports.PREVIOUS_ACTION] = self._actions.execute(raw_action, legal)
        carried |= {ports.of_state(name): tensor for name, tensor in state.items()}
        results = self._named(stored) | {ports.successor(n): t for n, t in carried.items()}
        if rows := [own.reshape(own.shape[0], -1) for own in finite.values()]:
            results[ports.VALID] = torch.cat(rows, 1).all(1)
        return [results[port.name] for port in self.outputs]

    def _stack(self, given: Tensors) -> tuple[Tensors, Tensors]:
        """Each part's stack, and the frames to carry on. An episode's first fills the stack."""
        stacks, carried = {}, {}
        for name, part in self._spec.obs.items():
            frames = given[ports.of_part("obs", part.place)][:, None]
            frames = frames.to(getattr(torch, ports.frames_dtype(part.dtype)))
            if (older := given.get(ports.of_frames(name))) is not None:
                starts = given[ports.IS_FIRST].reshape(-1, *[1] * (older.dim() - 1))
                frames = torch.cat([torch.where(starts, frames, older), frames], 1)
                carried[ports.of_frames(name)] = frames[:, 1:]
            stacks[name] = frames
        return stacks, carried

    def _named(self, flat: Tensor) -> Tensors:
        parts = self._actions.parts(flat)
        nested = {ports.of_part(ports.ACTION, place): own for place, own in parts if place}
        return {ports.ACTION: self._actions.stored(flat)} | nested
