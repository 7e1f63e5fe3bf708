"""A reward stream of one's own: a bonus for the cells of a grid that have seldom been seen.

    planfleet train algorithm=ppo task=MountainCarContinuous-v0 stop_at_return=90 \\
        rewards.own.visits=examples.visits:Visits

It suits an observation of two or three values.
"""

import torch
from torch import Tensor

from planfleet.methods import RewardModel, RewardStream, Steps, TaskSpec


class Counts(RewardModel):
    def __init__(self, values: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.register_buffer("counts", torch.ones(cells**values))
        self.register_buffer("strides", cells ** torch.arange(values))

    def reward(self, steps: Steps) -> Tensor:
        return self.counts[self.cell(steps)].rsqrt()

    def loss(self, steps: Steps, demonstrations: Steps | None, generator: torch.Generator) -> None:
        """It has no parameters, and only counts."""
        cell = self.cell(steps)
        self.counts.index_add_(0, cell, torch.ones_like(cell, dtype=torch.float32))

    def cell(self, steps: Steps) -> Tensor:
        """The grid spans four standard deviations to each side."""
        newest = steps.next_obs["state"][:, -1]
        places = ((newest + 4) / 8 * self.cells).long().clamp(0, self.cells - 1)
        return (places * self.strides).sum(-1)


class Visits(RewardStream):
    is_novelty = normalizes = True

    cells: int = 16
    """Along each value of the observation."""

    def make_model(self, spec: TaskSpec) -> RewardModel:
        return Counts(spec.obs["state"].size, self.cells)
