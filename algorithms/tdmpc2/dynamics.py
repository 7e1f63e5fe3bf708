"""The dynamics of a state that holds more than the encoder's output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from planfleet.algorithms.networks.activations import simnorm
from planfleet.algorithms.networks.layers import MLP


class Dynamics(MLP):
    """Predicts the next state [latent, observation, task embedding], whose last two may be empty.

    The observation is predicted by its change, and the embedding stays as it is.
    """

    def __init__(self, widths: Sequence[int], latent: int, observed: int) -> None:
        """`widths` are those of the input and the hidden layers."""
        super().__init__([*widths, latent + observed], last=None if observed else simnorm)
        self._latent, self._observed = latent, observed

    def forward(self, x: Tensor, extra: Tensor | None = None) -> Tensor:
        output = super().forward(x, extra)
        parts, end = [output], output.shape[-1]
        if self._observed:
            latent, change = output.split([self._latent, self._observed], -1)
            parts = [simnorm(latent), x[..., self._latent : end] + change]
        if x.shape[-1] > end:
            parts.append(x[..., end:].expand(*output.shape[:-1], -1))
        return torch.cat(parts, -1) if len(parts) > 1 else output
