"""Regression as classification: a network predicts a scalar as a distribution over bins.

`logits` are [..., bins]. An ensemble's have one more dimension in front, and share their targets.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from planfleet.common import peers

LIMIT = 10.0
"""Symlog centres span [-LIMIT, LIMIT], which covers values up to ±22,025."""
_MARGIN = 0.15
"""Adaptive centres reach this share of their range beyond it, on each side."""
_SMOOTHING = 0.75
"""The standard deviation of a target's Gaussian, in bins."""
_FAST, _SLOW = 0.02, 2e-4
"""How far adaptive bins move towards a batch that they do not fit, and towards one that they do."""
_LEAST_RANGE = 1e-3
_LOG_KNEES = math.log(1e-6), math.log(1e3)
"""The least and the greatest knee, as shares of the range."""


class SymlogBins(nn.Module):
    """TD-MPC2's bins, which are fixed and evenly spaced in symlog."""

    def scaled(self, value: Tensor) -> Tensor:
        """A value in the units that settings have, which are its own."""
        return value

    def decode(self, logits: Tensor) -> Tensor:
        """The value [...]: symexp of the expected centre."""
        return _symexp(_expectation(logits, _centres(logits, -LIMIT, LIMIT)))

    def cross_entropy(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss [...] against `target` split between its two nearest centres."""
        bins = logits.shape[-1]
        position = (_symlog(target).clamp(-LIMIT, LIMIT) + LIMIT) / (2 * LIMIT / (bins - 1))
        distance = (position[..., None] - torch.arange(bins, device=logits.device)).abs()
        return -((1 - distance).relu() * logits.log_softmax(-1)).sum(-1)

    def follow(self, targets: Tensor, rewards: Tensor) -> None:
        """They never move."""


class AdaptiveBins(nn.Module):
    """Bins whose range follows the targets, so that no scale of rewards is special.

    The range always holds zero, which is the value after a termination. It grows fast and shrinks
    slowly, so that a rare reward stays within it.

    The spacing is even below a *knee*, and logarithmic above it. The knee is usually beyond the
    range. It falls while the typical reward is under a thousandth of the greatest, as for a robot
    that lies on the floor, whose values would all share one bin.
    """

    low: Tensor
    high: Tensor
    log_knee: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(0.0))
        self.register_buffer("high", torch.tensor(_LEAST_RANGE))
        self.register_buffer("log_knee", torch.tensor(_LOG_KNEES[1]))

    def scaled(self, value: Tensor) -> Tensor:
        """A value in the units that settings have: its place, in percent of the range."""
        return 100 * self._share(value)

    def decode(self, logits: Tensor) -> Tensor:
        """The value [...] at the expected centre."""
        knee, start, span = self._axis()
        share = _expectation(logits, _centres(logits, -_MARGIN, 1 + _MARGIN))
        return knee * _symexp(start + span * share)

    def cross_entropy(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss [...] against a Gaussian around `target`: HL-Gauss (Farebrother et al. 2024)."""
        share = self._share(target).clamp(-_MARGIN, 1 + _MARGIN)
        std = _SMOOTHING * (1 + 2 * _MARGIN) / (logits.shape[-1] - 1)
        distance = (share[..., None] - _centres(logits, -_MARGIN, 1 + _MARGIN)) / std
        return -((-0.5 * distance.square()).softmax(-1) * logits.log_softmax(-1)).sum(-1)

    def follow(self, targets: Tensor, rewards: Tensor) -> None:
        """Moves towards the range and the knee of a batch, unless they are not finite.

        The knee follows rewards, because targets are decoded with it and would feed back.
        """
        targets, rewards = peers.gathered(targets), peers.gathered(rewards)
        lowest, highest = targets.amin().clamp(max=0), targets.amax().clamp(min=0)
        highest = highest.maximum(lowest + _LEAST_RANGE)
        log_knee = (_LOG_KNEES[1] + _typical_log_share(rewards)).clamp(min=_LOG_KNEES[0])
        for own, wanted, is_urgent in [
            (self.low, lowest, lowest < self.low),
            (self.high, highest, highest > self.high),
            (self.log_knee, log_knee, log_knee < self.log_knee),
        ]:
            moved = own.lerp(wanted, torch.where(is_urgent, _FAST, _SLOW))
            own.copy_(torch.where(moved.isfinite(), moved, own))

    def _axis(self) -> tuple[Tensor, Tensor, Tensor]:
        """The knee, and the start and the length of the range in symlog(value / knee)."""
        knee = self.log_knee.exp() * (self.high - self.low)
        start = _symlog(self.low / knee)
        return knee, start, _symlog(self.high / knee) - start

    def _share(self, value: Tensor) -> Tensor:
        knee, start, span = self._axis()
        return (_symlog(value / knee) - start) / span


Bins = SymlogBins | AdaptiveBins


def scaled_sum(each: Sequence[Bins], total: Tensor) -> Tensor:
    """As `scaled`, for the sum of values that have these bins: in percent of all their ranges."""
    ranges = [own.high - own.low for own in each if isinstance(own, AdaptiveBins)]
    if len(ranges) < 2:
        return each[0].scaled(total)
    return total * (100 / torch.stack(ranges).sum())


def _symlog(x: Tensor) -> Tensor:
    return _exact_near_zero(x, x.sign() * x.abs().log1p(), -1 / 2, 1 / 3)


def _symexp(x: Tensor) -> Tensor:
    return _exact_near_zero(x, x.sign() * x.abs().expm1(), 1 / 2, 1 / 6)


def _exact_near_zero(x: Tensor, result: Tensor, second: float, third: float) -> Tensor:
    """ONNX adds 1 for log1p and expm1, which loses a small x. A file uses their series there."""
    if not torch.compiler.is_exporting():
        return result
    size = x.abs()
    return torch.where(size < 0.02, x * (1 + size * (second + size * third)), result)


def _typical_log_share(rewards: Tensor) -> Tensor:
    """The mean of ln(size / greatest size). Zeros are left out, so sparse rewards give 0."""
    sizes = rewards.abs()
    logs = torch.where(sizes > 0, (sizes / sizes.amax()).log(), 0.0)
    return logs.sum() / (sizes > 0).sum()


def _centres(logits: Tensor, first: float, last: float) -> Tensor:
    return torch.linspace(first, last, logits.shape[-1], device=logits.device)


def _expectation(logits: Tensor, centres: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        # onnxruntime's sums round equal rows differently, which would break ties at random.
        return (logits.softmax(-1) @ centres[:, None]).squeeze(-1)
    return (logits.softmax(-1) * centres).sum(-1)
