"""The base of every updater: its weights, and its state as one flat set of tensors."""

import torch
from torch import Tensor, nn

from planfleet.algorithms.averaging import Average
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.algorithms.streams import HEADS
from planfleet.common.protocols import Compute, Tensors
from planfleet.common.tensors import copy_into, restore_generator, under


class Saved:
    """Has a generator, and turns that and all in `_saved` into a state and back."""

    _saved: list[tuple[str, nn.Module | ClippedAdam | Average | Tensor]]
    """What a checkpoint holds, by name. Optimisers of different parameters may share one."""
    _optional: tuple[str, ...] = ()
    """Tensors among them that older checkpoints lack, and which then keep their first values."""

    def __init__(self, compute: Compute, seed: int) -> None:
        self._device = compute.device
        self._generator = torch.Generator(compute.device).manual_seed(seed)

    def state(self) -> Tensors:
        state = {"generator": self._generator.get_state()}
        for name, part in self._saved:
            if isinstance(part, Tensor):
                state[name] = part
            else:
                own = part.state_dict() if isinstance(part, nn.Module) else part.state()
                state |= {f"{name}/{key}": tensor for key, tensor in own.items()}
        return state

    def load_state(self, state: Tensors) -> None:
        restore_generator(self._generator, state["generator"])
        for name, part in self._saved:
            if isinstance(part, Tensor):
                part.copy_(state.get(name, part) if name in self._optional else state[name])
            elif isinstance(part, ClippedAdam | Average):
                part.load_state(under(f"{name}/", state))
            else:
                part.load_state_dict(under(f"{name}/", state))


class SavedUpdater(Saved):
    """Gives an `Updater` all but `update`, once it has set `model` and `_saved`."""

    model: nn.Module
    _average: Average | None = None

    def _start_average(self, rate: float) -> Average:
        """From now on, it is the average that acts. Each update must let it follow."""
        self._average = Average(self.model, rate)
        self._saved.append(("average", self._average))
        return self._average

    def weights(self) -> Tensors:
        return self.model.state_dict() | (self._average.weights if self._average else {})

    def load_weights(self, weights: Tensors) -> None:
        """They may have been trained with other reward streams. A new one's heads start afresh."""
        own = self.model.state_dict()
        fresh = {name: tensor for name, tensor in own.items() if HEADS in name}
        kept = {name: given for name, given in weights.items() if name in own or HEADS not in name}
        copy_into(own, fresh | kept)
        if self._average:
            self._average.load_state({})
