"""Windows of consecutive steps, drawn at a cost that ignores replay's size."""

from typing import Any

import numpy as np

from planfleet.common.errors import InputError
from planfleet.common.messages import HINDSIGHT_GOAL, IN_HINDSIGHT, STORED_VERSION, Bundle
from planfleet.common.protocols import FIRST, FOLLOWED, STORED, DataNeeds
from planfleet.common.specs import ACHIEVED_GOAL, TaskSpec
from planfleet.replay.storage import Storage
from planfleet.replay.task_index import TaskIndex

_MAX_ROUNDS = 1000
_HINDSIGHT_STEPS = 256
"""How far ahead a goal may be drawn. Each step of that is a read for each window."""


class Sampler:
    """Draws windows of consecutive steps from a `Storage`."""

    def __init__(
        self, needs: DataNeeds, spec: TaskSpec, seed: int, marks_stored: bool, hindsight: float = 0
    ) -> None:
        self._hindsight = hindsight
        self._needs, self._frame_stack, self._marks_stored = needs, spec.frame_stack, marks_stored
        self._tasks = len(spec.tasks)
        self._indices: dict[Storage, TaskIndex] = {}
        self.rng = np.random.default_rng(seed)

    def sample(
        self,
        storage: Storage,
        batches: int,
        windows: int,
        task_terminates: bool,
        recency: float = 1.0,
    ) -> Bundle:
        """A window starts at any step, so that a termination is seen at every place in one."""
        starts = self._draw_starts(storage, batches * windows, recency)
        return self._read(storage, starts, batches, task_terminates)

    def tile(self, storage: Storage, starts: np.ndarray, task_terminates: bool) -> Bundle | None:
        """One batch of the windows at these rows, but for any whose earlier frames were evicted."""
        history, usable = _history(storage, starts, self._frame_stack)
        return self._read(storage, history[:, usable], 1, task_terminates) if usable.any() else None

    def _read(
        self, storage: Storage, starts: np.ndarray, batches: int, task_terminates: bool
    ) -> Bundle:
        needs, frames, path = self._needs, self._frame_stack, list(starts)
        for _ in range(needs.window_steps):
            path.append(path[-1] + storage.read("ahead", path[-1]))
        # [batches, history and time, windows]
        positions = np.stack([row.reshape(batches, -1) for row in path], 1)
        before, after = positions[:, frames - 1 : -1], positions[:, frames:]
        mask = after != before
        rows = dict.fromkeys(needs.extras, after)
        rows |= dict.fromkeys(needs.first_step_extras, after[:, :1])
        extras = {name: storage.read(f"extras/{name}", own) for name, own in rows.items()}
        if self._marks_stored:
            extras[STORED] = storage.read("version", after) == STORED_VERSION
        if needs.burn_in_steps:
            extras[FIRST] = storage.read("first", before[:, :1])
        if needs.rollouts:
            extras[FOLLOWED] = after[:, -1:] == np.roll(before[:, :1], -1, 2)
        if self._hindsight:
            later = self._draw_later(storage, after[:, :1])
            extras[HINDSIGHT_GOAL] = storage.read(f"obs/{ACHIEVED_GOAL}", later)
            extras[IN_HINDSIGHT] = self.rng.random(later.shape) < self._hindsight
        return Bundle(
            obs=storage.read_obs(positions),
            action=storage.read("action", after),
            reward=storage.read("reward", after).astype(np.float32),
            terminated=storage.read("terminated", after) & mask,
            mask=mask,
            extras=extras,
            task_terminates=task_terminates,
        )

    def _draw_later(self, storage: Storage, rows: np.ndarray) -> np.ndarray:
        """For each of these rows, any one from itself to its episode's last."""
        path, counts = [rows], np.ones_like(rows)
        while len(path) < _HINDSIGHT_STEPS and (ahead := storage.read("ahead", path[-1])).any():
            path.append(path[-1] + ahead)
            counts += ahead > 0
        return np.take_along_axis(np.stack(path), self.rng.integers(counts)[None], 0)[0]

    def _draw_starts(self, storage: Storage, count: int, recency: float) -> np.ndarray:
        """Positions [frame_stack, count]: rows that have a step ahead, each after its history."""
        frames = self._frame_stack
        found = np.empty((frames, 0), np.int64)
        # Each draw is a cache miss in a large ring, so take only a few more than will be usable.
        rows_per_step = (storage.end - storage.start) / max(storage.steps, 1)
        draws = int(1.05 * count * min(rows_per_step, 2)) + 16
        for _ in range(_MAX_ROUNDS):
            drawn = self._draw_rows(storage, draws, recency)
            history, usable = _history(storage, drawn, frames + self._needs.burn_in_steps)
            usable &= storage.read("ahead", drawn) > 0
            found = np.concatenate([found, history[:frames, usable]], 1)
            if found.shape[1] >= count:
                return found[:, :count]
        raise InputError(
            f"replay.capacity={storage.capacity} is too small to hold a whole step of this run. "
            "Raise it."
        )

    def _draw_rows(self, storage: Storage, count: int, recency: float) -> np.ndarray:
        """Several tasks each get an equal share, however many steps they have."""

        def places(rows: int, size: int) -> np.ndarray:
            if recency == 1:
                return self.rng.integers(rows, size=size)
            return rows - 1 - (rows * self.rng.random(size) ** recency).astype(np.int64)

        if not self._tasks or not storage.steps:
            return storage.start + places(storage.end - storage.start, count)
        if storage not in self._indices:
            self._indices[storage] = TaskIndex(storage, self._tasks)
        return self._indices[storage].draw(count, self.rng, places)


def _history(storage: Storage, rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions [length, rows] that lead up to each row, and whether they are all live.

    An episode's first frame repeats.
    """
    history, usable = [rows], rows >= storage.start
    for _ in range(length - 1):
        back = storage.read("back", history[0])
        usable &= (back > 0) | storage.read("first", history[0])
        history.insert(0, history[0] - back)
        usable &= history[0] >= storage.start
    return np.stack(history), usable


def side_by_side(one: Bundle, other: Bundle) -> Bundle:
    """Each batch has the windows of both."""

    def join(a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            return {name: join(a[name], b[name]) for name in a}
        return np.concatenate([a, b], 2) if isinstance(a, np.ndarray) else a

    return Bundle(**join(vars(one), vars(other)))
