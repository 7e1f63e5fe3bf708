"""Adam with gradient clipping, whose state is a flat set of tensors, and what follows its step.

It calls torch's fused kernel itself, since `torch.optim` takes over a second to load, and reads
values on the host.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from planfleet.algorithms.networks.dense import Layers
from planfleet.algorithms.networks.layers import MLP, Ensemble
from planfleet.common import peers
from planfleet.common.protocols import Tensors

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")
_LOSS = ""
"""No parameter has this name."""


class ClippedAdam:
    """Adam with gradient clipping. It takes named parameters in groups, each with its rate.

    After `decay_after` steps, the rates fall with the square root of the steps. That needs no end.
    """

    def __init__(
        self,
        groups: Sequence[tuple[dict[str, nn.Parameter], float]],
        eps: float,
        max_norm: float,
        decay_after: int | None = None,
    ) -> None:
        """Each group is a dictionary of parameters and a rate. `max_norm` may be infinite."""
        self._decay_after = decay_after
        self._groups, self._eps, self._max_norm = groups, eps, max_norm
        self._parameters = {name: p for group, _ in groups for name, p in group.items()}
        self._moments: dict[str, tuple[Tensor, ...]] = {}

    def minimize(self, loss: Tensor, rate: float | Tensor = 1.0) -> Tensor:
        """One step, unless the loss or gradient is not finite. Returns the unclipped norm."""
        return self.step(loss, self.gradients(loss), rate)

    def gradients(self, loss: Tensor) -> Tensors:
        """The gradients of the parameters that the loss depends on."""
        found = torch.autograd.grad(loss, list(self._parameters.values()), allow_unused=True)
        pairs = zip(self._parameters, found, strict=True)
        return {name: grad.contiguous() for name, grad in pairs if grad is not None}

    @torch.no_grad()
    def step(self, loss: Tensor, grads: Tensors, rate: float | Tensor = 1.0) -> Tensor:
        """Unless the loss or gradient is not finite. Returns the unclipped norm.

        `rate` multiplies the learning rates. Several learners take the same step, or all skip it.
        """
        grads = peers.averaged(grads | {_LOSS: loss})
        loss = grads.pop(_LOSS)
        norm = torch.stack(torch._foreach_norm(list(grads.values()))).norm()
        # The kernel reads both on the device, so a GPU is never waited for.
        excess = ((norm + 1e-6) / self._max_norm).clamp(min=1)
        skip = (~(norm + loss).isfinite()).float()
        for group, lr in self._groups:
            if own := {name: grads[name] for name in group if name in grads}:
                self._step_group(own, lr * rate, excess, skip)
        return norm

    def _step_group(self, grads: Tensors, lr: Any, excess: Tensor, skip: Tensor) -> None:
        means, squares, steps = map(list, zip(*map(self._moments_of, grads), strict=True))
        torch._foreach_add_(steps, [1 - skip] * len(steps))
        if self._decay_after:
            lr = lr * (steps[0] / self._decay_after).clamp(min=1).rsqrt()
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
        torch.autograd.graph.increment_version(parameters)  # The kernel does not.

    def state(self) -> Tensors:
        """By `parameter/moment`. A parameter that has had no gradient yet has no entries."""
        return {
            f"{name}/{moment}": value
            for name, values in self._moments.items()
            for moment, value in zip(_MOMENTS, values, strict=True)
        }

    def load_state(self, state: Tensors) -> None:
        """Takes the entries of its own parameters, and ignores the rest."""
        for name in self._parameters:
            if f"{name}/step" in state or name in self._moments:
                for moment, own in zip(_MOMENTS, self._moments_of(name), strict=True):
                    own.copy_(state.get(f"{name}/{moment}", torch.zeros(())))

    def _moments_of(self, name: str) -> tuple[Tensor, ...]:
        """Once made, they only change in place, which a captured update relies on."""
        if name not in self._moments:
            zeros = torch.zeros_like(self._parameters[name])
            self._moments[name] = zeros, zeros.clone(), zeros.new_zeros(())
        return self._moments[name]


@torch.no_grad()
def soft_update(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Moves the target's parameters that share of the way."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], tau)


@torch.no_grad()
def normalize_weights(model: nn.Module) -> None:
    """Gives a length of 1 to each row of the weights that a norm follows.

    The norm hides that length from the output. Left alone it grows, and steps matter ever less.
    """
    for module in model.modules():
        if isinstance(module, MLP | Ensemble | Layers):
            for weight in module.normed_weights():
                weight.mul_((weight.square().sum(-1, keepdim=True) + 1e-12).rsqrt())
