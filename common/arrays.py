"""Arrays as others give them, and the base of the specs, which are stored beside weights."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

Arrays = dict[str, np.ndarray]


def numbers(value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Any library's array as numpy's. Raises what is wrong, as the end of a sentence.

    Dimensions of size 1 may be missing or extra. The result need not be a copy.
    """
    if hasattr(value, "detach"):  # torch's, which may be on a GPU or of a type that numpy lacks.
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        array = np.asarray(array.tolist())  # Objects may be numbers all the same.
    if array.dtype.kind not in "biuf":
        raise ValueError(f"holds {array.dtype if array.ndim else repr(value)[:60]}, not numbers")
    if shape is None or array.shape == shape:
        return array
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"has shape {array.shape}, not {shape}")
    return array.reshape(shape)


class Spec(BaseModel):
    """The base of the frozen descriptions that are stored beside weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ArraySpec(Spec):
    """An array's `shape`, and its `dtype` as numpy names it."""

    kind: str = "box"
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def zeros(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, *self.shape), self.dtype)
