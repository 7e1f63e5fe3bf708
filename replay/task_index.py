"""Finds each task's steps in a ring that holds several tasks, so that they are sampled evenly."""

from collections.abc import Callable

import numpy as np

from planfleet.common.specs import TASK
from planfleet.replay.storage import Storage


class _Queue:
    """A queue of positions in rising order, kept in one array."""

    def __init__(self) -> None:
        self._array = np.empty(0, np.int64)
        self._first = self._end = 0

    @property
    def live(self) -> np.ndarray:
        return self._array[self._first : self._end]

    def advance(self, start: int, new: np.ndarray) -> None:
        """Drops those before `start`, and adds the new ones."""
        self._first += int(self.live.searchsorted(start))
        if self._end + len(new) > len(self._array):
            live = self.live
            self._array = np.empty(2 * (len(live) + len(new)), np.int64)
            self._first, self._end = 0, len(live)
            self.live[:] = live
        self._array[self._end : self._end + len(new)] = new
        self._end += len(new)


class TaskIndex:
    """The positions of each task's steps. They follow from the rows, and are not saved."""

    def __init__(self, storage: Storage, tasks: int) -> None:
        self._storage, self._seen = storage, 0
        self._queues = [_Queue() for _ in range(tasks)]

    def draw(
        self, count: int, rng: np.random.Generator, places: Callable[[int, int], np.ndarray]
    ) -> np.ndarray:
        """The rows at which steps start. The tasks that have any take turns.

        `places(steps, count)` chooses among a task's steps, which are in order of arrival.
        """
        self._catch_up()
        found = [queue.live for queue in self._queues if len(queue.live)]
        ends = np.empty(count, np.int64)
        for turn, task in enumerate(rng.permutation(len(found))):
            own = ends[turn :: len(found)]
            own[:] = found[task][places(len(found[task]), len(own))]
        return ends - self._storage.read("back", ends)

    def _catch_up(self) -> None:
        """Notes the rows at which steps end, since only those come in order."""
        storage = self._storage
        new = np.arange(max(self._seen, storage.start), storage.end)
        new = new[storage.read("back", new) > 0]
        numbers, self._seen = storage.read(f"obs/{TASK}", new), storage.end
        for number, queue in enumerate(self._queues):
            queue.advance(storage.start, new[numbers == number])
