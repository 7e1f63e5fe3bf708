"""Calls a user's functions with a run's events, and carries out what they ask for."""

import inspect
import math
import os
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from planfleet.actors import keywords
from planfleet.common import references
from planfleet.common.errors import InputError, RunError
from planfleet.common.reports import log
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.store import curriculum

_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Event:
    """What a callback is called with.

    `kind` is `"progress"` or `"evaluation"`. `steps` is where the run stood, and `metrics` holds
    what was logged since the last event of that kind, by TensorBoard's tags.
    """

    kind: Literal["progress", "evaluation"]
    steps: int
    metrics: dict[str, float]
    _callbacks: "Callbacks" = field(repr=False, compare=False)

    def stop(self) -> None:
        """Finishes the run: it saves, evaluates its last weights, and `train` returns."""
        self._callbacks.wants_stop = True

    def set_env(self, **attributes: Any) -> None:
        """Sets these attributes on every training environment, from its next episode on.

        They also reach actors that start later, and hold after a resume. The values must be plain
        data: numbers, text, arrays, or containers of those.
        """
        encoded = {name: keywords.encoded(value, {}, name) for name, value in attributes.items()}
        for place, _, has_plain_value in keywords.object_names(encoded, "set_env"):
            if not has_plain_value:
                raise InputError(f"{place} must be plain data, which can be stored for a resume.")
        self._callbacks.set_attributes(encoded)


Callback = Callable[[Event], object]


def find(config: RunConfig) -> dict[str, Callback]:
    """The run's callbacks by name. A run goes on without those that were only in memory."""
    found = {}
    for name in config.callbacks:
        if references.is_in_memory(name) and name not in config.objects:
            log.warning("%s was only in memory, and is not called. Give callbacks= again.", name)
            continue
        references.look_in(Path.cwd())
        found[name] = references.find("callbacks", name, config.objects)
        if problem := _problem(found[name]):
            raise InputError(f"callbacks={name}: {problem}.")
    return found


def _problem(callback: Any) -> str | None:
    if not callable(callback):
        return "it cannot be called"
    if inspect.isclass(callback):
        return "it is a class. Give a function, or an instance with a __call__ method"
    if inspect.iscoroutinefunction(callback) or inspect.isgeneratorfunction(callback):
        return "calling it would not run it. Give a plain function"
    try:
        inspect.signature(callback).bind(None)
    except TypeError as error:
        return f"it must take one argument, the event ({error})"
    except ValueError:  # Some built-in functions have no signature.
        pass
    return None


class Callbacks:
    """Holds events until the callbacks have had them, one at a time and in order.

    Unless the run `waits`, they are called in a thread. If that falls behind, progress events that
    follow one another become one.
    """

    def __init__(
        self,
        functions: Mapping[str, Callback],
        attributes: Mapping[str, Any],
        folder: os.PathLike[str],
        waits: bool,
    ) -> None:
        self._functions, self._folder, self._waits = functions, folder, waits
        self._attributes, self._changes = dict(attributes), queue.SimpleQueue[dict[str, Any]]()
        self._events, self._lock = deque[Event](), threading.Lock()
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._is_stored = True
        self.wants_stop = False

    @property
    def scalars(self) -> dict[str, float]:
        """The attributes that are numbers, by tag."""
        return {
            f"curriculum/{name}": value
            for name, value in self._attributes.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }

    def post(
        self, kind: Literal["progress", "evaluation"], steps: int, metrics: dict[str, float]
    ) -> None:
        if not self._functions:
            return
        with self._lock:
            if not self._waits and self._events and self._events[-1].kind == kind == "progress":
                metrics = self._events.pop().metrics | metrics
            self._events.append(Event(kind, steps, metrics, self))

    def set_attributes(self, values: dict[str, Any]) -> None:
        """Any thread may call it."""
        changed = {
            name: value
            for name, value in values.items()
            if name not in self._attributes or self._attributes[name] != value
        }
        if changed:
            self._attributes = self._attributes | changed
            self._changes.put(changed)

    def advance(self) -> dict[str, Any]:
        """Lets the callbacks work, and returns the attributes that they have changed since.

        Raises `RunError` if one has failed.
        """
        if self._waits:
            self._deliver()
        elif self._events and not self._is_busy:
            self._thread = threading.Thread(target=self._deliver, daemon=True)
            self._thread.start()
        changed = dict[str, Any]()
        while not self._changes.empty():
            changed |= self._changes.get()
        if changed or not self._is_stored:
            self._store()
        if self._failure is not None:
            raise self._failure
        return changed

    def finish(self, tick: Callable[[], None]) -> None:
        """Waits until they have had every event, and calls `tick` meanwhile."""
        while self._events or self._is_busy:
            self.advance()
            tick()
            time.sleep(_POLL_SECONDS)
        self.advance()

    def close(self) -> None:
        """No callback is called from now on."""
        with self._lock:
            self._events.clear()

    @property
    def _is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def _deliver(self) -> None:
        while self._failure is None and (event := self._next_event()):
            for name, function in self._functions.items():
                try:
                    function(Event(event.kind, event.steps, event.metrics | self.scalars, self))
                except BaseException as error:
                    self._failure = _as_failure(name, error)
                    break

    def _next_event(self) -> Event | None:
        with self._lock:
            return self._events.popleft() if self._events else None

    def _store(self) -> None:
        try:
            curriculum.write(self._folder, self._attributes)
            self._is_stored = True
        except OSError as error:
            self._is_stored = False
            log.warning("Cannot write to %s: %s.", self._folder, error.strerror)


def _as_failure(name: str, error: BaseException) -> BaseException:
    if isinstance(error, KeyboardInterrupt):
        return error
    assert error.__traceback__ is not None
    lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
    last = traceback.format_exception_only(error)[-1].strip()
    failure = RunError(f"The callback {name} failed: {last}\n{''.join(lines).rstrip()}")
    failure.__cause__ = error
    return failure
