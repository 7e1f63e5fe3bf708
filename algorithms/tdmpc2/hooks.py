"""The methods that a subclass of TD-MPC2 overrides to change it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from planfleet.common.protocols import Algorithm, Batch, Tensors
from planfleet.common.specs import TaskSpec

if TYPE_CHECKING:
    from torch import Tensor, nn


class Model(Protocol):
    """What a hook may use of the world model."""

    heads: Any
    """Those of `make_heads`, by name."""
    dynamics: Any
    """`dynamics(latent, action)` gives the next latent."""

    def encode(self, obs: Tensors) -> Tensor:
        """Observations [..., frames, *shape] to latents [..., width]."""


class Hooks(Algorithm):
    """They run within the captured update and plan, and so must keep the rules of capturing."""

    def make_encoder(self, spec: TaskSpec) -> nn.Module | None:
        """Returns a module in place of the encoder.

        It takes a dictionary with each part of `spec.obs` as [batch, frames, *shape], and gives
        [batch, latent_width]. LayerNorm and SimNorm then make a latent of that.
        """
        return None

    def make_heads(self, spec: TaskSpec, width: int) -> Mapping[str, nn.Module]:
        """Returns more networks, which become `model.heads`. `width` is that of a whole latent.

        They train with the world model, and reach the actors, policy files and exported files.
        """
        return {}

    def extra_losses(self, model: Model, batch: Batch, latents: Tensor) -> Tensors:
        """Returns weighted scalars to add to the world model's loss. Each is logged as `loss/NAME`.

        `latents` [horizon + 1, windows, width] has the encoded first observation, and then what
        the dynamics predict. `latents[t]` stands for `batch.obs[...][t]`.
        """
        return {}

    def planner_cost(self, model: Model, latents: Tensor, actions: Tensor) -> Tensor | None:
        """Returns a cost [horizon, envs, candidates], which plans subtract from each reward.

        `actions[t]` [envs, candidates, actions] leads from `latents[t]` to `latents[t + 1]`. The
        cost is in the units of the environment's rewards.
        """
        return None

    @property
    def _has_planner_cost(self) -> bool:
        return type(self).planner_cost is not Hooks.planner_cost
