"""The base of the specs, which are stored as JSON beside weights."""

import math

import numpy as np
from pydantic import BaseModel, ConfigDict

Arrays = dict[str, np.ndarray]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ArraySpec(Spec):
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
