"""Two halves of an update at once, on a core that the learner was not given for itself.

Where cores are few, torch gets one thread, since its threads spin while they wait for one that
another role has displaced. This helper sleeps instead, and so takes only what is left over.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from planfleet.common.machine import cpu_count
from planfleet.common.protocols import Compute

A = TypeVar("A")
B = TypeVar("B")


class Pair:
    """Neither half may change what the other reads. The results are then those of taking turns."""

    def __init__(self, compute: Compute) -> None:
        spare = compute.device == "cpu" and torch.get_num_threads() == 1 and cpu_count() > 1
        self._helper = None
        if spare and compute.compile is not False:
            self._helper = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))

    def __call__(self, one: Callable[[], A], other: Callable[[], B]) -> tuple[A, B]:
        if self._helper is None:
            return one(), other()
        later = self._helper.submit(other)
        return one(), later.result()
