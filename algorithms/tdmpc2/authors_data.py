"""Reads a file of the authors' offline data: a pickled TensorDict of [episodes, rows, ...].

It is mapped, and so may be larger than memory. Inert stand-ins take the place of tensordict's
classes, whose own versions could not read each other's files.
"""

import re
import zipfile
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


def read(path: Path, tasks: int) -> Episodes:
    """`tasks` counts those that it may be of."""
    columns = _columns(path)
    found = {}
    for name, dimensions in [("obs", 3), ("action", 3), ("reward", 2)]:
        found[name] = _mapped(path, name, columns.get(name), [dimensions])
    count, rows = found["reward"].shape
    numbers = np.zeros(count)
    if "task" in columns or tasks > 1:
        numbers = _mapped(path, "task", columns.get("task"), [1, 2])
    if any(own.shape[:2] != (count, rows) for own in found.values()) or len(numbers) != count:
        raise InputError(f"{path} is damaged: its columns differ in their lengths.")
    if not numbers.size or rows < 2:
        raise InputError(f"{path} holds no steps.")
    return Episodes(**found, task=(numbers[:, 0] if numbers.ndim > 1 else numbers).astype(int))


def _columns(path: Path) -> dict[str, Any]:
    """Tensors without their values. torch's own mapping counts as memory, and can be refused."""
    try:
        with zipfile.ZipFile(path) as archive, torch.serialization.safe_globals(_STAND_INS):
            is_compressed = any(entry.compress_type for entry in archive.infolist())
            content = torch.load(path, map_location="meta", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # Its readers raise all kinds, and advise turning the guard off.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(f"{path} is refused: loading it would run {code[1]}.") from None
        raise InputError(f"{path} is cut short, damaged, or no zip file from torch.save.") from None
    if is_compressed:
        raise InputError(f"{path} has been compressed. Load it, and torch.save it again.")
    columns = getattr(content, "_tensordict", content)
    return columns if isinstance(columns, dict) else {}


def _mapped(path: Path, name: str, column: Any, dimensions: list[int]) -> np.ndarray:
    if not isinstance(column, torch.Tensor) or column.dim() not in dimensions:
        raise InputError(f"{path} is not of TD-MPC2's data: it has no {name} for each episode.")
    try:
        dtype = np.dtype(str(column.dtype).removeprefix("torch."))
        start: Any = column.untyped_storage()._checkpoint_offset
        start += column.storage_offset() * dtype.itemsize
        strides = [stride * dtype.itemsize for stride in column.stride()]
        return np.ndarray(column.shape, dtype, np.memmap(path, mode="r"), start, strides)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: its {name}, of {column.dtype}, cannot be read ({error})."
        ) from None
