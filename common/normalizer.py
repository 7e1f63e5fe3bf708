"""Brings observations to zero mean and unit variance, before any algorithm sees them."""

import torch
from torch import Tensor

from planfleet.common.multitask import real_values
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TASK, TaskSpec
from planfleet.common.tensors import copy_into, split_off, to_tensor

_PREFIX = "normalizer/"
_LEAST_VARIANCE = 1e-8
_LIMIT = 10.0
"""Bounds a value that running statistics have so far seen standing still."""
_OUTLIERS_AMONG = 16
"""One in so many of a batch's values may be an outlier on each side."""


def _without_outliers(samples: Tensor, statistics: Tensors) -> Tensor:
    """One is cut off if it is far both from the statistics and from the rest of its batch."""
    rank = min(len(samples) // _OUTLIERS_AMONG + 2, (len(samples) + 1) // 2)
    low, high = (samples.topk(rank, 0, largest).values[-1] for largest in (False, True))
    is_known = statistics["count"] > 0
    centre = torch.where(is_known, statistics["mean"], low)
    reach = is_known * _LIMIT * (statistics["variance"] + _LEAST_VARIANCE).sqrt()
    margin = 3 * (high - low)  # Of a normal distribution, about _LIMIT deviations too.
    least, most = (centre - reach).minimum(low - margin), (centre + reach).maximum(high + margin)
    return samples.clamp(least, most)


class Normalizer:
    """Normalises observations by fixed or running statistics.

    Running statistics are among the weights, so actors use those that the learner had.

    They are float64: a position of 1e6 that moves by 0.01 has no variance in float32. Among
    several tasks, padding stays zero and has no part in them.
    """

    def __init__(self, spec: TaskSpec, device: str) -> None:
        self._running = spec.running_statistics
        self._statistics: dict[str, Tensors] = {}
        self._real: Tensors = {}
        for name, part in spec.obs.items():
            if part.kind == "box" and (self._running or part.mean):
                mean, std = (
                    torch.tensor(given or (default,) * part.size, dtype=torch.float64)
                    for given, default in [(part.mean, 0), (part.std, 1)]
                )
                self._statistics[name] = {
                    "mean": mean.view(part.shape).to(device),
                    "variance": std.square().view(part.shape).to(device),
                    "count": mean.new_zeros(part.shape if spec.tasks else (), device=device),
                }
                if spec.tasks:
                    self._real[name] = to_tensor(real_values(spec, name), device).float()

    def __call__(self, obs: Tensors) -> Tensors:
        """Privileged parts may be missing."""
        scaled = {n: self._scale(obs[n], own) for n, own in self._statistics.items() if n in obs}
        for name in self._real.keys() & scaled.keys():
            scaled[name] = scaled[name] * self._real[name][obs[TASK].long()]
        return obs | scaled

    def observe(self, obs: Tensors, mask: Tensor) -> None:
        """Adds to running statistics the newest frames that `mask` [first steps, windows] marks."""
        if not self._running:
            return
        newest = {name: stacks[: len(mask), :, -1] for name, stacks in obs.items()}
        for name, own in self._statistics.items():
            samples = _without_outliers(newest[name].flatten(0, 1).double(), own)
            real = mask.reshape(-1, *[1] * (samples.dim() - 1)).double()
            if self._real:
                real = real * self._real[name][newest[TASK].flatten().long()]
            count = real.sum(0).reshape(own["count"].shape)
            mean = (real * samples).sum(0) / count.clamp(min=1)
            variance = (real * (samples - mean).square()).sum(0) / count.clamp(min=1)
            share = count / own["count"].add_(count).clamp(min=1)
            shift = mean - own["mean"]
            own["mean"].add_(share * shift)
            own["variance"].lerp_(variance, share).add_(share * (1 - share) * shift.square())

    def state(self) -> Tensors:
        found = self._statistics.items() if self._running else ()
        return {f"{_PREFIX}{name}/{key}": own[key] for name, own in found for key in own}

    def load(self, tensors: Tensors) -> Tensors:
        """Takes its own entries, and returns the others."""
        if not self._running:
            return tensors
        own, others = split_off(_PREFIX, tensors)
        copy_into(self.state(), own)
        return others

    def undo(self, name: str, scaled: Tensor) -> Tensor:
        """The raw values of that part which become `scaled`."""
        own = self._statistics.get(name)
        return scaled if own is None else own["mean"] + scaled * own["variance"].sqrt()

    def _scale(self, values: Tensor, own: Tensors) -> Tensor:
        """In place, since allocating a batch of wide observations costs more than scaling it."""
        centred = values.to(torch.float64, copy=True).sub_(own["mean"])
        if not self._running:
            return centred.div_(own["variance"].sqrt()).float()
        std = (own["variance"] + _LEAST_VARIANCE).sqrt()
        return centred.div_(std).float().clamp_(-_LIMIT, _LIMIT)
