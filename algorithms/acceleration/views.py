"""A tensor as a place in numbered memory, without its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, UntypedStorage


@dataclass(frozen=True, slots=True)
class View:
    """A tensor's place in a buffer: its type, shape, strides and offset."""

    buffer: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: int, dtype: torch.dtype, shape: Sequence[int]) -> "View":
        strides = (math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
        return cls(buffer, dtype, tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def expand(self, shape: Sequence[int]) -> "View":
        own = (step * (size != 1) for size, step in zip(self.shape, self.strides, strict=True))
        strides = (*[0] * (len(shape) - len(self.shape)), *own)
        return View(self.buffer, self.dtype, tuple(shape), strides, self.offset)

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[dim]
        shape[dim], strides[dim] = length, strides[dim] * step
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def permute(self, dims: Sequence[int | None]) -> "View":
        """None adds a dimension of size 1, and one that is left out must have that size."""
        shape = tuple(1 if dim is None else self.shape[dim] for dim in dims)
        strides = tuple(0 if dim is None else self.strides[dim] for dim in dims)
        return replace(self, shape=shape, strides=strides)

    def split(self, dim: int, inner: int) -> "View":
        """That dimension as two, of which the second has the size `inner`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[dim : dim + 1] = shape[dim] // inner, inner
        strides.insert(dim, strides[dim] * inner)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def select(self, dim: int, index: int) -> "View":
        others = [own for own in range(len(self.shape)) if own != dim % len(self.shape)]
        return self.narrow(dim, index, 1).permute(others)

    def on(self, storage: UntypedStorage, start_bytes: int = 0) -> Tensor:
        """The tensor, if its buffer begins there."""
        offset = self.offset + start_bytes // self.dtype.itemsize
        blank = torch.empty(0, dtype=self.dtype, device=storage.device)
        return blank.set_(storage, offset, self.shape, self.strides)
