"""A discount that rises in training.

A short view learns to move in far fewer steps, but is content with one lunge and a fall.
"""

import torch
from torch import Tensor, nn

_MOST_SHORTENING = 3.0
_LEAST_DISCOUNT = 0.97


class DiscountWarmup(nn.Module):
    """The view, 1 / (1 - discount), is in proportion to the updates, from a third to its whole.

    The count travels with the weights, so that a plan discounts as the Q values do.
    """

    updates: Tensor

    def __init__(self, length: int) -> None:
        """With a length of 0, it holds nothing."""
        super().__init__()
        self._length = length
        if length:
            self.register_buffer("updates", torch.zeros(()))

    def forward(self, discount: Tensor | float) -> Tensor | float:
        if not self._length:
            return discount
        shortening = (self._length / (self.updates + 1)).clamp(1.0, _MOST_SHORTENING)
        early = (1 - (1 - discount) * shortening).clamp(min=_LEAST_DISCOUNT)
        return discount - (discount - early).relu()

    def count_update(self) -> None:
        if self._length:
            self.updates.add_(1)
