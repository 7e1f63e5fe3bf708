"""Reads a file of the authors' offline data: a pickled TensorDict of [episodes, rows, ...].

It is mapped, and so may be larger than memory. Inert stand-ins take the place of tensordict's
classes, whose own versions could not read each other's files.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from planfleet.common.errors import InputError


class Episodes(NamedTuple):
    """An episode's first row has an observation, but neither an action nor a reward."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    task: np.ndarray
    """[episodes]: each one's place in the list of tasks."""


class _TensorDict:
    """It only keeps the attributes that it is given."""


def _made(_: type, state: dict[str, Any]) -> dict[str, Any]:
    return state["_tensordict"]


_STAND_INS: list[Any] = [
    *((_TensorDict, f"tensordict.{module}.TensorDict") for module in ("tensordict", "_td")),
    (dict, "tensordict.utils._StringOnlyDict"),
    (_made, "tensordict._reductions._make_td"),
]


def read(path: Path) -> Episodes:
    try:
        with torch.serialization.safe_globals(_STAND_INS):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # Its readers raise all kinds, and advise turning the guard off.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(f"{path} is refused: loading it would run {code[1]}.") from None
        raise InputError(f"{path} is cut short, damaged, or not from torch.save.") from None
    columns = getattr(content, "_tensordict", content)
    found = {}
    for name, dimensions in [("obs", 3), ("action", 3), ("reward", 2)]:
        column = columns.get(name) if isinstance(columns, dict) else None
        if not isinstance(column, torch.Tensor) or column.dim() != dimensions:
            raise InputError(f"{path} is not of TD-MPC2's data: it has no {name} for each episode.")
        found[name] = column.detach().numpy()
    count, rows = found["reward"].shape
    tasks = columns.get("task", torch.zeros(count))
    if any(own.shape[:2] != (count, rows) for own in found.values()) or len(tasks) != count:
        raise InputError(f"{path} is damaged: its columns differ in their lengths.")
    if not count or rows < 2:
        raise InputError(f"{path} holds no steps.")
    return Episodes(**found, task=(tasks[:, 0] if tasks.dim() > 1 else tasks).long().numpy())
