"""Turns Ctrl-C and SIGTERM into a request that the run can honour between two steps."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class StopRequest:
    def __init__(self) -> None:
        self.number: int | None = None
        self._first_at = 0.0

    def check(self) -> None:
        if self.number is not None:
            raise Interrupted(self.number)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Blocks may nest. That wins the handlers back after `ray.init` has taken SIGTERM's."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        """`timeout` and the like send one signal twice at once, which is not impatience."""
        now = time.monotonic()
        if self.number is None:
            self.number, self._first_at = number, now
        elif number == signal.SIGINT and now - self._first_at > 0.5:
            raise Interrupted(number)
