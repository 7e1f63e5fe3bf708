"""Windows of consecutive steps, drawn uniformly over steps at a cost that ignores replay's size."""

from typing import Any

import numpy as np

from planfleet.common.errors import InputError
from planfleet.common.messages import STORED_VERSION, Bundle
from planfleet.common.protocols import STORED, DataNeeds
from planfleet.common.specs import TaskSpec
from planfleet.replay.storage import Storage
from planfleet.replay.task_index import TaskIndex

_MAX_ROUNDS = 1000


class Sampler:
    def __init__(self, needs: DataNeeds, spec: TaskSpec, seed: int, marks_stored: bool) -> None:
        self._needs, self._frame_stack, self._marks_stored = needs, spec.frame_stack, marks_stored
        self._tasks = len(spec.tasks)
        self._indices: dict[Storage, TaskIndex] = {}
        self.rng = np.random.default_rng(seed)

    def sample(self, storage: Storage, batches: int, windows: int, task_terminates: bool) -> Bundle:
        """A window starts at any step, so that a termination is seen at every place in one."""
        steps, frames = self._needs.window_steps, self._frame_stack
        path = list(self._draw_starts(storage, batches * windows))
        for _ in range(steps):
            path.append(path[-1] + storage.read("ahead", path[-1]))
        # [batches, history and time, windows]
        positions = np.stack([row.reshape(batches, -1) for row in path], 1)
        before, after = positions[:, frames - 1 : -1], positions[:, frames:]
        mask = after != before
        extras = storage.read_group("extras", after)
        if self._marks_stored:
            extras[STORED] = storage.read("version", after) == STORED_VERSION
        return Bundle(
            obs=storage.read_group("obs", positions),
            action=storage.read("action", after),
            reward=storage.read("reward", after).astype(np.float32),
            terminated=storage.read("terminated", after) & mask,
            mask=mask,
            extras=extras,
            task_terminates=task_terminates,
        )

    def _draw_starts(self, storage: Storage, count: int) -> np.ndarray:
        """Positions [frame_stack, count]: rows that have a step ahead, each after its history."""
        found = np.empty((self._frame_stack, 0), np.int64)
        # Each draw is a cache miss in a large ring, so take only a few more than will be usable.
        rows_per_step = (storage.end - storage.start) / max(storage.steps, 1)
        draws = int(1.05 * count * min(rows_per_step, 2)) + 16
        for _ in range(_MAX_ROUNDS):
            history = [self._draw_rows(storage, draws)]
            usable = (history[0] >= storage.start) & (storage.read("ahead", history[0]) > 0)
            for _ in range(self._frame_stack - 1):
                back = storage.read("back", history[0])
                # An episode's first frame repeats. A frame that was evicted rules the start out.
                usable &= (back > 0) | storage.read("first", history[0])
                history.insert(0, history[0] - back)
                usable &= history[0] >= storage.start
            found = np.concatenate([found, np.stack(history)[:, usable]], 1)
            if found.shape[1] >= count:
                return found[:, :count]
        raise InputError(
            f"replay.capacity={storage.capacity} is too small to hold a whole step of this run. "
            "Raise it."
        )

    def _draw_rows(self, storage: Storage, count: int) -> np.ndarray:
        """Several tasks each get an equal share, however many steps they have."""
        if not self._tasks or not storage.steps:
            return self.rng.integers(storage.start, storage.end, count)
        if storage not in self._indices:
            self._indices[storage] = TaskIndex(storage, self._tasks)
        return self._indices[storage].draw(count, self.rng)


def side_by_side(one: Bundle, other: Bundle) -> Bundle:
    """Each batch has the windows of both."""

    def join(a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            return {name: join(a[name], b[name]) for name in a}
        return np.concatenate([a, b], 2) if isinstance(a, np.ndarray) else a

    return Bundle(**join(vars(one), vars(other)))
