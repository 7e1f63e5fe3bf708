"""Lays a tape's intermediate buffers out in one block, reusing what is no longer needed."""

import bisect
import contextlib
import mmap
from collections.abc import Collection, Sequence

import torch

_ALIGNMENT = 64
_LEAST_FOR_HUGE_PAGES = 2**22


class Block:
    """Memory whose pages can go back to the system, and keep their addresses."""

    def __init__(self, nbytes: int) -> None:
        self._pages = mmap.mmap(-1, nbytes + 1, mmap.MAP_PRIVATE)
        if nbytes >= _LEAST_FOR_HUGE_PAGES:
            with contextlib.suppress(AttributeError, OSError):
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.storage = torch.frombuffer(self._pages, dtype=torch.uint8).untyped_storage()

    def release(self) -> None:
        self._pages.madvise(mmap.MADV_DONTNEED)


def lay_out(
    uses: Sequence[Collection[int]], nbytes: Sequence[int], kept: Collection[int]
) -> tuple[dict[int, int], int]:
    """Each buffer's offset, and the block's size.

    `uses` has the buffers of each step. Those that are `kept` share their memory with no other.
    """
    last_use = {buffer: index for index, used in enumerate(uses) for buffer in used}
    offsets, taken, total = dict[int, int](), list[tuple[int, int]](), 0

    def place(buffer: int) -> None:
        """In the lowest gap, which is the likeliest to be in a cache."""
        nonlocal total
        start, size = 0, (nbytes[buffer] // _ALIGNMENT + 1) * _ALIGNMENT
        for begin, end in taken:
            if begin - start >= size:
                break
            start = end
        offsets[buffer], total = start, max(total, start + size)
        bisect.insort(taken, (start, start + size))

    for buffer in sorted(kept):
        place(buffer)
    for index, used in enumerate(uses):
        for buffer in sorted(set(used) - offsets.keys()):
            place(buffer)
        for buffer in used:
            if last_use[buffer] == index and buffer not in kept:
                del taken[bisect.bisect_left(taken, (offsets[buffer], 0))]
    return offsets, total
