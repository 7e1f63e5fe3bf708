"""What tells the tasks of one model apart: an embedding, the actions in use, and a discount."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.common.multitask import used_actions
from planfleet.common.specs import TaskSpec


class TaskInfo(NamedTuple):
    """The discount and the actions in use, for each row's task or for a model's only task."""

    discount: Tensor | float
    used: Tensor | None = None
    """[..., actions]: 0 where an action is padding."""

    def masked(self, action: Tensor) -> Tensor:
        return action if self.used is None else action * self.used


class Tasks(nn.Module):
    """The learned embeddings of several tasks. Its methods take the tasks' numbers."""

    _discounts: Tensor
    _used: Tensor | None

    def __init__(self, spec: TaskSpec, width: int, discounts: Sequence[float]) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.zeros(len(spec.tasks), width))
        used = used_actions(spec)
        mask = None if used is None else torch.tensor(used, dtype=torch.float32)
        self.register_buffer("_used", mask, persistent=False)
        self.register_buffer("_discounts", torch.tensor(discounts), persistent=False)

    def embed(self, numbers: Tensor) -> Tensor:
        """[..., width], with a norm of at most 1."""
        squares = self.embeddings.square().sum(-1, keepdim=True)
        return functional.embedding(numbers.long(), self.embeddings * squares.clamp(min=1).rsqrt())

    def task_info(self, numbers: Tensor) -> TaskInfo:
        index = numbers.long()
        return TaskInfo(self._discounts[index], None if self._used is None else self._used[index])
