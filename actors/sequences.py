"""Sequences of actions in an environment's form, as the algorithm's, with their gradients kept."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from planfleet.common import nests
from planfleet.common.actions import ActionSpec


def from_env(spec: ActionSpec, actions: Any) -> Tensor:
    """`ActionSpec.from_env` in torch: [(batch,) steps, width]. Raises `ValueError` with the fault.

    Continuous values are not clipped, so that a gradient can bring them back.
    """
    pieces = []
    for part, _ in spec.spans():
        name = f"the actions' {nests.dotted(part.place)}" if part.place else "the actions"
        try:
            values = _as_tensor(nests.pick(actions, part.place))
        except (LookupError, TypeError, RuntimeError):
            raise ValueError(f"{name} must be an array, with the steps along its rows") from None
        leading = values.shape[: max(values.dim() - len(part.shape), 0)]
        if values.shape[len(leading) :] != part.shape or len(leading) not in (1, 2) or 0 in leading:
            form = ", ".join(map(str, ("steps", *part.shape)))
            raise ValueError(
                f"{name} have shape {tuple(values.shape)}, not [{form}] or [batch, {form}]"
            )
        pieces.append(values.reshape(*leading, part.size).to("cpu", torch.float64))
    if len({piece.shape[:-1] for piece in pieces}) > 1:
        raise ValueError("the actions' parts differ in their numbers of steps or sequences")
    flat, layout = torch.cat(pieces, -1), spec.layout
    if not flat.isfinite().all():
        raise ValueError("the actions are not finite")
    radius = torch.tensor(np.where(layout.radius > 0, layout.radius, 1))
    scaled = (flat[..., layout.boxes] - torch.tensor(layout.middle)) / radius
    chosen = flat[..., layout.discrete[layout.branch_of]] == torch.tensor(layout.choice_values)
    if (chosen.sum(-1) != len(layout.discrete)).any():
        raise ValueError("a discrete action is outside its space")
    return torch.cat([scaled, chosen], -1).float()


def _as_tensor(values: Any) -> Tensor:
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return torch.stack(values)
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
