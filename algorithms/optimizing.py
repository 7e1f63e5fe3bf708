"""Adam with gradient clipping, whose state is a flat set of tensors."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from planfleet.common.protocols import Tensors


class ClippedAdam:
    """Takes named parameters in groups, each with its learning rate."""

    def __init__(
        self, groups: Sequence[tuple[dict[str, nn.Parameter], float]], eps: float, max_norm: float
    ) -> None:
        self._parameters = {name: p for group, _ in groups for name, p in group.items()}
        self._max_norm = max_norm
        device = next(iter(self._parameters.values())).device
        self._adam = torch.optim.Adam(
            [{"params": list(group.values()), "lr": lr} for group, lr in groups],
            eps=eps,
            fused=device.type in ("cpu", "cuda"),
        )

    def minimize(self, loss: Tensor) -> Tensor:
        """One step, unless the loss or gradient is not finite. Returns the unclipped norm."""
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), self._max_norm, foreach=None)
        if self._adam.defaults["fused"]:
            # The fused kernel reads this flag on the device, so a GPU is never waited for.
            self._adam.found_inf = (~(norm + loss.detach()).isfinite()).float()  # type: ignore[attr-defined]
        self._adam.step()
        self._adam.zero_grad()
        return norm

    def state(self) -> Tensors:
        """By `parameter/moment`. A parameter that has had no gradient yet has no entries."""
        return {
            f"{name}/{moment}": value
            for name, parameter in self._parameters.items()
            for moment, value in self._adam.state.get(parameter, {}).items()
        }

    def load_state(self, state: Tensors) -> None:
        """Takes the entries of its own parameters, and ignores the rest."""
        positions = {name: position for position, name in enumerate(self._parameters)}
        moments: dict[int, Tensors] = defaultdict(dict)
        for key, value in state.items():
            name, _, moment = key.rpartition("/")
            if name in positions:
                moments[positions[name]][moment] = value.clone()
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
