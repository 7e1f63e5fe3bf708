"""Keeps plans from actions that change fast. Sequences are [horizon, envs, candidates, actions]."""

from typing import NamedTuple

import torch
from torch import Tensor

from planfleet.common.protocols import Inputs
from planfleet.common.specs import TaskSpec
from planfleet.common.tensor_actions import limit_change


class Smoothness:
    """A task's limit on the change of an action, and a planner's price for it."""

    def __init__(self, spec: TaskSpec, weight: float, device: str) -> None:
        self.continuous, self.weight = spec.action.continuous, weight
        self.most = torch.tensor(spec.max_action_change, device=device)

    def after(self, inputs: Inputs) -> "Smoothing | None":
        """For the plans of one decision. None if there is neither."""
        if not self.weight and not len(self.most):
            return None
        return Smoothing(self, inputs.previous_action[:, None], inputs.is_first[:, None, None])


class Smoothing(NamedTuple):
    """`Smoothness` after each environment's last action. An episode's first action is free."""

    smoothness: Smoothness
    previous: Tensor
    is_first: Tensor

    def limit(self, sequences: Tensor) -> Tensor:
        """As they would be carried out."""
        if not len(most := self.smoothness.most):
            return sequences
        first, *later = sequences.unbind()
        actions = [limit_change(first, self.previous, self.is_first, most)]
        for action in later:
            actions.append(limit_change(action, actions[-1], None, most))
        return torch.stack(actions)

    def charge(self, scores: Tensor, sequences: Tensor) -> Tensor:
        """The scores [envs, candidates], less the price of their sequences' changes."""
        if not self.smoothness.weight:
            return scores
        own = sequences[..., : self.smoothness.continuous]
        first = (own[0] - self.previous[..., : own.shape[-1]]) * ~self.is_first
        squares = first.square().sum(-1)
        if len(own) > 1:
            squares = squares + (own[1:] - own[:-1]).square().sum(-1).sum(0)
        return scores - self.smoothness.weight * squares
