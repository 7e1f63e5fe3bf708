"""Adam with gradient clipping, whose state is a flat set of tensors, and target networks.

It calls torch's fused kernel itself. `torch.optim` takes over a second to load, and for a small
model spends longer around that kernel than in it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from planfleet.common.protocols import Tensors

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


class ClippedAdam:
    """Takes named parameters in groups, each with its learning rate."""

    def __init__(
        self, groups: Sequence[tuple[dict[str, nn.Parameter], float]], eps: float, max_norm: float
    ) -> None:
        self._groups, self._eps, self._max_norm = groups, eps, max_norm
        self._parameters = {name: p for group, _ in groups for name, p in group.items()}
        self._moments: dict[str, tuple[Tensor, ...]] = {}

    def minimize(self, loss: Tensor, rate: float | Tensor = 1.0) -> Tensor:
        """One step, unless the loss or gradient is not finite. Returns the unclipped norm.

        `rate` multiplies the learning rates.
        """
        found = torch.autograd.grad(loss, list(self._parameters.values()), allow_unused=True)
        pairs = zip(self._parameters, found, strict=True)
        grads = {name: grad.contiguous() for name, grad in pairs if grad is not None}
        norm = torch.stack(torch._foreach_norm(list(grads.values()))).norm()
        # The kernel reads both on the device, so a GPU is never waited for.
        excess = ((norm + 1e-6) / self._max_norm).clamp(min=1)
        skip = (~(norm + loss.detach()).isfinite()).float()
        for group, lr in self._groups:
            own = {name: grads[name] for name in group if name in grads}
            self._step(own, lr * rate, excess, skip)
        return norm

    @torch.no_grad()
    def _step(self, grads: Tensors, lr: Any, excess: Tensor, skip: Tensor) -> None:
        for name, grad in grads.items():
            if name not in self._moments:
                zeros = torch.zeros_like(grad)
                self._moments[name] = zeros, zeros.clone(), grad.new_zeros(())
        means, squares, steps = map(list, zip(*map(self._moments.get, grads), strict=True))
        torch._foreach_add_(steps, [1 - skip] * len(steps))
        parameters: list[Tensor] = [self._parameters[name] for name in grads]
        torch._fused_adam_(
            *(parameters, list(grads.values())),
            *(means, squares, [], steps),
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
            found_inf=skip,
        )

    def state(self) -> Tensors:
        """By `parameter/moment`. A parameter that has had no gradient yet has no entries."""
        return {
            f"{name}/{moment}": value
            for name, values in self._moments.items()
            for moment, value in zip(_MOMENTS, values, strict=True)
        }

    def load_state(self, state: Tensors) -> None:
        """Takes the entries of its own parameters, and ignores the rest."""
        self._moments = {
            name: tuple(state[f"{name}/{moment}"].to(p.device, copy=True) for moment in _MOMENTS)
            for name, p in self._parameters.items()
            if f"{name}/step" in state
        }


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Moves the target's parameters that share of the way."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], tau)
