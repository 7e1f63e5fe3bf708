"""One decision as a pure function of tensors: what `Controller.act` does with arrays."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from planfleet.actors.controller import Controller
from planfleet.algorithms.smoothing import limit_change
from planfleet.commands.export import ports
from planfleet.common.actions import ActionSpec
from planfleet.common.protocols import Inputs, Tensors
from planfleet.common.specs import TaskSpec


class Decide(nn.Module):
    """The traced module: from raw observations and state to an action and the next state."""

    def __init__(self, controller: Controller, spec: TaskSpec) -> None:
        super().__init__()
        self._policy, self._normalizer, self._spec = controller.policy, controller.normalizer, spec
        self._state_names, self._actions = list(controller.state), _Actions(spec.action)
        self._most_change = torch.tensor(spec.max_action_change)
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
        if self._spec.max_action_change:
            raw_action = limit_change(raw_action, previous, is_first[:, None], self._most_change)
        stored, carried[ports.PREVIOUS_ACTION] = self._actions.execute(raw_action, legal)
        carried |= {ports.of_state(name): tensor for name, tensor in state.items()}
        results = self._actions.named(stored) | {ports.successor(n): t for n, t in carried.items()}
        if rows := [own.reshape(own.shape[0], -1) for own in finite.values()]:
            results[ports.VALID] = torch.cat(rows, 1).all(1)
        return [results[port.name] for port in self.outputs]

    def _stack(self, given: Tensors) -> tuple[Tensors, Tensors]:
        """Each part's stack, and the frames to carry on. An episode's first fills the stack."""
        stacks, carried = {}, {}
        for name, part in self._spec.obs.items():
            frames = given[ports.of_part("obs", part.place)][:, None]
            frames = frames.to(_torch_type(ports.frames_dtype(part.dtype)))
            if (older := given.get(ports.of_frames(name))) is not None:
                starts = given[ports.IS_FIRST].reshape(-1, *[1] * (older.dim() - 1))
                frames = torch.cat([torch.where(starts, frames, older), frames], 1)
                carried[ports.of_frames(name)] = frames[:, 1:]
            stacks[name] = frames
        return stacks, carried


class _Actions:
    """The conversions of `ActionSpec`. They use float64 only if the action's own type needs it."""

    def __init__(self, spec: ActionSpec) -> None:
        self._spec, layout = spec, spec.layout
        self._exact = torch.float32 if spec.dtype in ("float16", "float32") else torch.float64
        exact = partial(torch.tensor, dtype=self._exact)
        self._middle, self._radius = exact(layout.middle), exact(layout.radius)
        self._low, self._high = exact(layout.low), exact(layout.high)
        self._first_values = exact(layout.first_values)
        self._divisor = torch.where(self._radius > 0, self._radius, 1)
        self._whole = torch.tensor(layout.whole) if layout.whole.any() else None
        self._by_branch, self._branch_of = map(torch.tensor, (layout.by_branch, layout.branch_of))
        self._rank = torch.arange(spec.choices) - self._by_branch[:, 0][self._branch_of]
        self._order = torch.tensor(np.argsort([*layout.boxes, *layout.discrete]))

    def allow_some_choice(self, legal: Tensor) -> Tensor:
        has_choice = legal[:, self._by_branch].any(-1)
        return legal | (~has_choice[:, self._branch_of] & (self._rank == 0))

    def execute(self, raw_action: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        """The stored form, flat, and the algorithm's form of that."""
        spec, stored, executed = self._spec, [], []
        if spec.continuous:
            values = self._middle + self._radius * raw_action[:, : spec.continuous].to(self._exact)
            if self._whole is not None:
                values = torch.where(self._whole, values.round(), values)
            stored.append(values := values.maximum(self._low).minimum(self._high))
            executed.append(((values - self._middle) / self._divisor).float())
        if spec.choices:
            scores = raw_action[:, spec.continuous :]
            scores = scores if legal is None else torch.where(legal, scores, -math.inf)
            ranks = scores[:, self._by_branch].argmax(-1)
            stored.append(self._first_values + ranks)
            executed.append((ranks[:, self._branch_of] == self._rank).float())
        flat = torch.cat(stored, 1)[:, self._order] if len(stored) > 1 else stored[0]
        return flat, torch.cat(executed, 1)

    def named(self, flat: Tensor) -> Tensors:
        spec = self._spec
        found = {ports.ACTION: flat.reshape(-1, *spec.shape).to(_torch_type(spec.dtype))}
        for part, span in spec.spans():
            if part.place:
                own = flat[:, span].reshape(-1, *part.shape)
                found[ports.of_part(ports.ACTION, part.place)] = own.to(_torch_type(part.dtype))
        return found


def _torch_type(dtype: str) -> torch.dtype:
    return getattr(torch, dtype)
