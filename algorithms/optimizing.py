"""Adam with gradient clipping, whose state is a flat set of tensors, and target networks.

It calls a fused kernel itself, ours or torch's. `torch.optim` takes over a second to load, and for
a small model spends longer around that kernel than in it.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from planfleet.algorithms.compiling import has_kernels
from planfleet.algorithms.kernels import rows
from planfleet.common.protocols import Compute, Tensors

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")
_MOST_FOR_OUR_KERNEL = 2**20
"""Ours takes one call, where torch's takes a dozen, but it has only one thread."""


class Slopes(NamedTuple):
    loss: Tensor
    grads: Tensors
    """Of the parameters that it depends on."""


class ClippedAdam:
    """Takes named parameters in groups, each with its learning rate."""

    def __init__(
        self,
        groups: Sequence[tuple[dict[str, nn.Parameter], float]],
        eps: float,
        max_norm: float,
        compute: Compute,
    ) -> None:
        self._groups, self._eps, self._max_norm = groups, eps, max_norm
        self._parameters = {name: p for group, _ in groups for name, p in group.items()}
        self._moments: dict[str, tuple[Tensor, ...]] = {}
        small = sum(p.numel() for p in self._parameters.values()) <= _MOST_FOR_OUR_KERNEL
        ours = small and has_kernels(compute)
        self._step_all = self._with_our_kernel if ours else self._with_torchs
        self._tables: dict[tuple[str, ...], tuple[Any, ...]] = {}

    def minimize(self, loss: Tensor, rate: float | Tensor = 1.0) -> Tensor:
        return self.step(self.slopes(loss), rate)

    def slopes(self, loss: Tensor) -> Slopes:
        found = torch.autograd.grad(loss, list(self._parameters.values()), allow_unused=True)
        pairs = zip(self._parameters, found, strict=True)
        return Slopes(
            loss.detach(), {n: grad.contiguous() for n, grad in pairs if grad is not None}
        )

    def step(self, slopes: Slopes, rate: float | Tensor = 1.0) -> Tensor:
        """Unless the loss or gradient is not finite. Returns the unclipped norm.

        `rate` multiplies the learning rates.
        """
        for name in slopes.grads.keys() - self._moments.keys():
            zeros = torch.zeros_like(slopes.grads[name])
            self._moments[name] = zeros, zeros.clone(), zeros.new_zeros(())
        return self._step_all(*slopes, rate)

    def _with_our_kernel(self, loss: Tensor, grads: Tensors, rate: float | Tensor) -> Tensor:
        if (names := tuple(grads)) not in self._tables:
            lrs = [lr for group, lr in self._groups for name in group if name in grads]
            self._tables[names] = (
                (ctypes.c_int64 * len(names))(*(grad.numel() for grad in grads.values())),
                rows.table([t for n in names for t in (self._parameters[n], *self._moments[n])]),
                (ctypes.c_float * len(names))(*lrs),
            )
        (sizes, tensors, rates), norm = self._tables[names], torch.empty_like(loss)
        tables = sizes, tensors, rows.table([*grads.values()]), rates
        rows.call("adam", (len(names), *tables, float(rate), self._eps, self._max_norm), loss, norm)
        return norm

    def _with_torchs(self, loss: Tensor, grads: Tensors, rate: float | Tensor) -> Tensor:
        norm = torch.stack(torch._foreach_norm(list(grads.values()))).norm()
        # The kernel reads both on the device, so a GPU is never waited for.
        excess = ((norm + 1e-6) / self._max_norm).clamp(min=1)
        skip = (~(norm + loss).isfinite()).float()
        for group, lr in self._groups:
            own = {name: grads[name] for name in group if name in grads}
            self._step_group(own, lr * rate, excess, skip)
        return norm

    @torch.no_grad()
    def _step_group(self, grads: Tensors, lr: Any, excess: Tensor, skip: Tensor) -> None:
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
        self._tables.clear()
        self._moments = {
            name: tuple(state[f"{name}/{moment}"].to(p.device, copy=True) for moment in _MOMENTS)
            for name, p in self._parameters.items()
            if f"{name}/step" in state
        }


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Moves the target's parameters that share of the way."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], tau)
