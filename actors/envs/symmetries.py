"""The mirror symmetry that a task declares, and those of the tasks that come with planfleet."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from planfleet.common.errors import InputError
from planfleet.common.specs import STATE, Factors, ObsSpec, Symmetry, TaskSpec

ATTRIBUTE = "mirror_symmetry"

_PENDULUM = {"obs": [1, -1, -1], "action": -1}
_CART_POLE = {"obs": [-1, 1, -1, -1, -1], "action": -1}
_GOALS = ("balance", "balance-sparse", "swingup", "swingup-sparse")
BUILT_IN: dict[str, dict[str, Any]] = {
    "Pendulum-v1": _PENDULUM,
    "pendulum-swingup": _PENDULUM,
    "CartPole-v1": {"obs": -1, "action": [[0, 1], [1, 0]]},
    **{f"cartpole-{goal}": _CART_POLE for goal in _GOALS},
}


def read_symmetry(declared: Any, spec: TaskSpec) -> Symmetry | None:
    """It may name parts of the observation that the run leaves out."""
    if declared is None:
        return None
    if not isinstance(declared, Mapping) or set(declared) - {"obs"} != {"action"}:
        raise InputError(f"its {ATTRIBUTE} must be a dict with the keys obs and action.")
    given = declared.get("obs", {})
    given = given if isinstance(given, Mapping) else {STATE: given}
    obs = {}
    for name, part in spec.obs.items():
        if part.kind != "image":
            if name not in given:
                raise InputError(f"its {ATTRIBUTE} has no entry for {name}. 1 leaves it as it is.")
            obs[name] = _factors(given[name], part.size, name)
            if part.kind != "box" and not _stays_within(_matrix(obs[name]), part):
                raise InputError(f"its {ATTRIBUTE} takes {name} outside its space.")
    action = _factors(declared["action"], spec.action.width, "the action")
    if not _permutes(_matrix(action), first=spec.action.continuous):
        raise InputError(
            f"its {ATTRIBUTE} may only reorder the action's discrete choices, as "
            "[[0, 1], [1, 0]] does for two."
        )
    return Symmetry(obs=obs, action=action)


def _matrix(factors: Factors) -> np.ndarray:
    return np.diag(values) if (values := np.array(factors)).ndim == 1 else values


def _stays_within(matrix: np.ndarray, part: ObsSpec) -> bool:
    low, high = np.array(part.low or 0), np.array(part.high or 1)
    ends = np.stack([matrix * low, matrix * high])
    inside = (ends.min(0).sum(1) >= low) & (ends.max(0).sum(1) <= high)
    return bool(inside.all() and (matrix == matrix.round()).all())


def _permutes(matrix: np.ndarray, first: int) -> bool:
    """Whether its rows from `first` on are the identity's, in any order."""
    return sorted(matrix[first:].tolist()) == sorted(np.eye(len(matrix))[first:].tolist())


def _factors(given: Any, size: int, name: str) -> Factors:
    try:
        values = np.asarray(given, float)
        values = np.broadcast_to(values, (size,) * max(values.ndim, 1))
    except (TypeError, ValueError):
        values = np.empty(())
    if values.ndim not in (1, 2) or not np.isfinite(values).all():
        raise InputError(
            f"its {ATTRIBUTE} for {name} must be a number, {size} of them, or a {size} × {size} "
            f"matrix, not {given!r}."
        )
    return list(np.atleast_1d(values).tolist())
