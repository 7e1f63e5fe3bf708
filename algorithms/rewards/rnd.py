"""Random network distillation (Burda et al. 2018): a state is new while a network errs on it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from planfleet.algorithms.rewards.model import RewardModel, Steps
from planfleet.algorithms.rewards.networks import Inputs, Network
from planfleet.common.specs import TaskSpec

_LEAST_RATE = 0.01
_MOST_REWARD = 10.0


class RND(RewardModel):
    """The reward is the error in predicting a random network, at the state that a step leads to.

    It is in units of the errors' running root mean square, since those fall by orders of magnitude.
    The paper takes the deviation of their return, which sampled steps do not have.
    """

    mean_square: Tensor

    def __init__(self, spec: TaskSpec, widths: Sequence[int]) -> None:
        super().__init__()
        self.inputs, self.predictor = Inputs(spec), Network(spec, widths)
        self.target = Network(spec, widths).requires_grad_(False)
        self.register_buffer("mean_square", torch.ones(()))

    def reward(self, steps: Steps) -> Tensor:
        scaled = self._errors(steps) * (self.mean_square + 1e-16).rsqrt()
        return self.inputs.once_trained(scaled.clamp(max=_MOST_REWARD))

    def loss(self, steps: Steps, _: Steps | None, __: torch.Generator) -> Tensor:
        self.inputs.follow(steps.next_obs)
        errors, rate = self._errors(steps), (1 / self.inputs.updates).clamp(min=_LEAST_RATE)
        moved = self.mean_square.lerp(errors.detach().square().mean(), rate)
        self.mean_square.copy_(torch.where(moved.isfinite(), moved, self.mean_square))
        return errors.mean()

    def _errors(self, steps: Steps) -> Tensor:
        inputs = self.inputs(steps.next_obs)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(-1)
