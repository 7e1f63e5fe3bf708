"""TD-MPC2 with an encoder of its own, an extra loss, and a cost in the planner.

    planfleet train task=Pendulum-v1 algorithm=examples.careful_tdmpc2:Careful run_dir=runs/careful
    planfleet eval runs/careful tdmpc2.effort_weight=2
    planfleet export runs/careful careful.onnx

It is for tasks without images.
"""

import torch
from torch import Tensor, nn

from planfleet.methods import TDMPC2, Batch, TaskSpec


class FourierEncoder(nn.Module):
    """Random Fourier features of the observation, and then a small network."""

    def __init__(self, inputs: int, waves: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 0.5 * torch.randn(inputs, waves))
        self.net = nn.Sequential(nn.Linear(2 * waves, 64), nn.Mish(), nn.Linear(64, outputs))

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        phases = torch.cat([part.flatten(1).float() for part in obs.values()], 1) @ self.frequencies
        return self.net(torch.cat([phases.sin(), phases.cos()], -1))


class Careful(TDMPC2):
    """Its settings go under `tdmpc2`, beside those that it inherits."""

    waves: int = 32
    """Random frequencies in the encoder."""
    inverse_weight: float = 0.1
    """Weight of a loss that tells each action from the latents before and after it."""
    effort_weight: float = 0.05
    """What a plan pays for the square of each action in [-1, 1]."""

    fixed_keys = (*TDMPC2.fixed_keys, "waves")
    acting_keys = (*TDMPC2.acting_keys, "effort_weight")

    def make_encoder(self, spec: TaskSpec) -> nn.Module:
        return FourierEncoder(spec.stack_values, self.waves, self.latent_width)

    def make_heads(self, spec: TaskSpec, width: int) -> dict[str, nn.Module]:
        return {"inverse": nn.Linear(2 * width, spec.action.width)}

    def extra_losses(self, model: nn.Module, batch: Batch, latents: Tensor) -> dict[str, Tensor]:
        guess = model.heads["inverse"](torch.cat([latents[:-1], latents[1:]], -1))
        errors = (guess - batch.action).square().sum(-1)
        return {"inverse": self.inverse_weight * (errors * batch.mask).sum() / batch.mask.sum()}

    def planner_cost(self, model: nn.Module, latents: Tensor, actions: Tensor) -> Tensor:
        return self.effort_weight * actions.square().sum(-1)
