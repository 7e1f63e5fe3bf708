"""Steps a simulator of tensors with a policy on the same device, without waiting for the host.

The steps are recorded there. Later they cross together, and are played back through the batch, so
that they are checked and logged as any others. A fault ends the episodes at its own step, and what
was recorded after it is thrown away.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from planfleet.actors.chunker import Step
from planfleet.actors.controller import Controller
from planfleet.actors.envs.batches.native import NativeBatch
from planfleet.common import nests
from planfleet.common.errors import FAULTS
from planfleet.common.protocols import Inputs, Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensor_actions import TensorActions
from planfleet.common.tensors import to_arrays_at_once, to_tensor, to_tensors


class _Record(NamedTuple):
    action: Any
    extras: dict[str, Any]
    version: int
    results: Any
    """What the simulator returned, or raised."""

    def again(self) -> Any:
        if isinstance(self.results, BaseException):
            raise self.results
        return self.results


def can_record(envs: NativeBatch, spec: TaskSpec, device: str) -> bool:
    """Masks and discrete observations are indices, which the host must check before their use."""
    simulator, kinds = envs.tensor_simulator, {part.kind for part in spec.obs.values()}
    if simulator is None or spec.masked or "discrete" in kinds:
        return False
    return _in_full(simulator.device) == _in_full(device)


class Recorder:
    """While it has records, the batch and the controller's history lag behind the simulator."""

    def __init__(
        self, envs: NativeBatch, controller: Controller, spec: TaskSpec, device: str
    ) -> None:
        self._envs, self._controller, self._spec, self._device = envs, controller, spec, device
        self._actions = TensorActions(spec, device)
        self._records: list[_Record] = []

    def step(self) -> bool:
        """Whether it can take another before `play_back`."""
        if not self._records:
            self._upload()
        action, extras = self._decide()
        stored, simulator = self._actions.stored(action), self._envs.tensor_simulator
        assert simulator is not None
        results: Any
        try:
            own = nests.assemble(self._actions.parts(action.nan_to_num()))
            results = self._without_unused(*simulator.step_on_device(own))
        except FAULTS as fault:
            results = fault
        self._records.append(_Record(stored, extras, self._controller.version or 0, results))
        with contextlib.suppress(*FAULTS):  # Playing it back says what is wrong.
            self._observe(*results)
            return True
        return False

    def play_back(self) -> Iterator[Step]:
        records, self._records = self._records, []
        envs, history = self._envs, self._controller.history
        for record in _on_host(records, self._device):
            obs, is_first = envs.obs, envs.is_first
            history.observe(obs, is_first)
            history.previous_action = self._spec.action.from_env(record.action)
            outcome = envs.take_in(record.action, record.again)
            yield Step(obs, is_first, record.action, record.extras, outcome, record.version)
            if outcome.dropped.all():
                break

    def _upload(self) -> None:
        history = self._controller.history
        self._obs = to_tensors(self._envs.obs, self._device)
        self._is_first = to_tensor(self._envs.is_first, self._device)
        self._frames = to_tensors(history.frames, self._device)
        self._previous = to_tensor(history.previous_action, self._device)

    def _decide(self) -> tuple[Tensor, Tensors]:
        """The action's stored form, flat, and its extras."""
        is_first, controller = self._is_first, self._controller
        for name, before in self._frames.items():
            frames = self._obs[name][:, None]
            if self._spec.frame_stack > 1:
                starts = is_first.reshape(-1, *[1] * (frames.dim() - 1))
                frames = torch.cat([torch.where(starts, frames, before[:, 1:]), frames], 1)
            self._frames[name] = frames
        previous = torch.where(is_first[:, None], 0.0, self._previous)
        inputs = Inputs(controller.normalizer(self._frames), is_first, previous, None)
        raw_action, extras = controller.decide(inputs, explore=True)
        limited = self._actions.limit(raw_action, previous, is_first)
        action, self._previous = self._actions.execute(limited, None)
        return action, {name: own.detach().clone() for name, own in extras.items()}

    def _without_unused(self, obs: Any, *others: Any) -> tuple[Any, ...]:
        """Groups that the run does not read, such as a camera's, would fill the device."""
        *flags, info = others
        if isinstance(obs, dict):
            unused = obs.keys() - {part.place[0] for part in self._spec.obs.values()}
            for groups in (obs, info.get("final_obs", {})):
                for name in unused:
                    groups.pop(name, None)
        return obs, *flags, info

    def _observe(self, obs: Any, _reward: Any, terminated: Any, truncated: Any, _info: Any) -> None:
        """What is not finite becomes 0, so that the policy lasts until the fault is seen."""

        def like(before: Tensor, value: Any) -> Tensor:
            own = torch.as_tensor(value, dtype=before.dtype, device=before.device)
            return own.reshape(before.shape)

        for name, part in self._spec.obs.items():
            self._obs[name] = like(self._obs[name], nests.pick(obs, part.place)).nan_to_num(0, 0, 0)
        self._is_first = like(self._is_first, terminated) | like(self._is_first, truncated)


def _on_host(records: list[_Record], device: str) -> list[_Record]:
    """In one transfer. The batch reads a tensor that is elsewhere, or empty, as it is."""
    (leaves, form), place = tree_flatten(records), _in_full(device)
    crossing = {
        str(number): leaf
        for number, leaf in enumerate(leaves)
        if isinstance(leaf, Tensor) and leaf.device == place and leaf.numel()
    }
    arrays = to_arrays_at_once(crossing) if crossing else {}
    return tree_unflatten([arrays.get(str(n), leaf) for n, leaf in enumerate(leaves)], form)


def _in_full(device: Any) -> torch.device:
    """With the index that `cuda` leaves out."""
    return torch.empty(0, device=device).device
