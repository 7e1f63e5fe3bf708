"""The intrinsic curiosity module. Equations are those of Pathak et al. (2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from planfleet.algorithms.networks.branches import Branches
from planfleet.algorithms.rewards.model import RewardModel, Steps
from planfleet.algorithms.rewards.networks import Inputs, Network, mlp
from planfleet.common.specs import TaskSpec

_HIDDEN_WIDTH = 256
_FORWARD_SHARE, _LOSS_SCALE = 0.2, 10.0


class Curiosity(RewardModel):
    """The reward is the error in predicting the next state's features, up to `most`.

    Those are trained to tell which action was taken, and so ignore what no action changes.
    """

    def __init__(self, spec: TaskSpec, widths: Sequence[int], most: float) -> None:
        super().__init__()
        action, features = spec.action, widths[-1]
        self._most, self._continuous = most, action.continuous
        self.inputs, self.encoder = Inputs(spec), Network(spec, widths)
        self.forward_model = mlp(features + action.width, _HIDDEN_WIDTH, features)
        self.inverse_model = mlp(2 * features, _HIDDEN_WIDTH, action.width)
        self.branches = Branches(action.branches) if action.choices else None

    def reward(self, steps: Steps) -> Tensor:
        """Eq. 6."""
        errors = self._forward_errors(*self._features(steps), steps.action)
        return self.inputs.once_trained(errors.clamp(max=self._most))

    def loss(self, steps: Steps, _: Steps | None, __: torch.Generator) -> Tensor:
        """The last two terms of Eq. 7."""
        self.inputs.follow(steps.next_obs)
        features = self._features(steps)
        forward = self._forward_errors(*features, steps.action)
        inverse = self._inverse_errors(*features, steps.action)
        return _LOSS_SCALE * (_FORWARD_SHARE * forward + (1 - _FORWARD_SHARE) * inverse).mean()

    def _features(self, steps: Steps) -> tuple[Tensor, Tensor]:
        return self.encoder(self.inputs(steps.obs)), self.encoder(self.inputs(steps.next_obs))

    def _forward_errors(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        """Eq. 5."""
        return (self.forward_model(torch.cat([before, action], -1)) - after).square().sum(-1) / 2

    def _inverse_errors(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        """The continuous values' squared error, and each branch's cross-entropy."""
        guess, count = self.inverse_model(torch.cat([before, after], -1)), self._continuous
        errors = (guess[:, :count] - action[:, :count]).square().sum(-1)
        if self.branches is None:
            return errors
        log_probs = self.branches.log_probs(guess[:, count:], None)
        return errors - (action[:, count:] * log_probs).sum(-1)
