"""What a reward stream's networks are given, and must do."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from planfleet.common.protocols import Tensors


class Steps(NamedTuple):
    """Single steps, [steps, ...] each."""

    obs: Tensors
    """[steps, frames, *shape] each."""
    action: Tensor
    """Continuous values in [-1, 1], and then a one-hot vector for each branch."""
    next_obs: Tensors
    terminated: Tensor


class RewardModel(nn.Module, ABC):
    """A stream's reward. Its parameters and buffers are part of the checkpoint.

    Both methods are captured, and so must keep the rules of capturing.
    """

    @abstractmethod
    def reward(self, steps: Steps) -> Tensor:
        """[steps], before the strength. It must change no state."""

    def loss(
        self, steps: Steps, demonstrations: Steps | None, generator: torch.Generator
    ) -> Tensor | None:
        """What Adam minimises, if it has parameters. It may also move its buffers, in place.

        `demonstrations` are as many as the `steps`. Any noise must come from `generator`.
        """
        return None
