"""A ring of rows, in which the rows of an episode are linked.

A row holds an observation, and the action, reward and flags of the step that led to it; an
episode's first row has no such step. Chunks of many episodes are appended as they arrive, so
`back` and `ahead` give the distance to the episode's previous and next row, or 0 for none.
Each observation is stored once, an open episode can be sampled, and since the oldest row goes
first, the rows ahead of a live row are always live.

Positions count all rows ever written. A position's slot in the ring is position % capacity.
"""

from collections.abc import Mapping

import numpy as np
import torch
from tensordict import TensorDict

from planfleet.common.messages import Chunk
from planfleet.common.specs import Arrays, ArraySpec
from planfleet.replay.config import check_fits


class Storage:
    def __init__(self, capacity: int, row: Mapping[str, ArraySpec]) -> None:
        check_fits(capacity, row)
        self.capacity = capacity
        self.end = 0
        """The position of the next row."""
        self.steps = 0
        """Steps that can be read: the live rows that have a row ahead."""
        # np.zeros takes memory from the system only as rows are written.
        self._arrays = {
            name: np.zeros((capacity, *array.shape), array.dtype) for name, array in row.items()
        }
        tensors = {
            tuple(name.split("/", 1)): torch.from_numpy(a) for name, a in self._arrays.items()
        }
        self._rows = TensorDict(tensors, batch_size=[capacity], device="cpu")

    @property
    def start(self) -> int:
        """The position of the oldest live row."""
        return max(self.end - self.capacity, 0)

    def append(self, chunk: Chunk, tail: int | None) -> int:
        """Stores a chunk after `tail`, its episode's last row so far. Returns the new tail."""
        rows = _as_rows(chunk)
        if tail is not None and tail >= self.start:
            rows = {name: column[1:] for name, column in rows.items()}
            rows["back"][0] = self._arrays["ahead"][tail % self.capacity] = self.end - tail

        count = len(rows["reward"])
        kept = min(count, self.capacity)
        slots = np.arange(self.end + count - kept, self.end + count) % self.capacity
        self.steps += kept - 1 + int(rows["back"][0] > 0)
        self.steps -= int(np.count_nonzero(self._arrays["ahead"][slots]))
        for name, column in self._arrays.items():
            column[slots] = rows[name][-kept:]
        self.end += count
        return self.end - 1

    def truncate(self, tail: int | None) -> None:
        """Ends an open episode at the row that it has reached."""
        if tail is not None and tail >= self.start:
            self._arrays["truncated"][tail % self.capacity] = True

    def read(self, name: str, positions: np.ndarray) -> np.ndarray:
        return self._arrays[name][positions % self.capacity]

    def read_group(self, group: str, positions: np.ndarray) -> Arrays:
        """The columns under `obs` or `extras`, by name."""
        if group not in self._rows:
            return {}
        rows = self._rows[group][torch.from_numpy(positions % self.capacity)]
        return {name: column.numpy() for name, column in rows.items()}

    def export(self, start: int, end: int) -> Arrays:
        """Every column of the rows at these positions."""
        positions = np.arange(start, end)
        return {name: self.read(name, positions) for name in self._arrays}


def _as_rows(chunk: Chunk) -> Arrays:
    """The chunk's T + 1 rows, as if it stood alone."""

    def after_first(steps: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros((1, *steps.shape[1:]), steps.dtype), steps])

    index = np.arange(chunk.steps + 1)
    first, last = index == 0, index == chunk.steps
    return {
        **{f"obs/{name}": obs for name, obs in chunk.obs.items()},
        **{f"extras/{name}": after_first(extra) for name, extra in chunk.extras.items()},
        "action": after_first(chunk.action),
        "reward": after_first(chunk.reward),
        "version": np.full(len(index), chunk.version),
        "first": first & chunk.first,
        "terminated": last & chunk.terminated,
        "truncated": last & chunk.truncated,
        "back": (~first).astype(np.int32),
        "ahead": (~last).astype(np.int32),
    }
