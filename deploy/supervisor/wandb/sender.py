"""A process in a run's folder, which sends W&B what the event files gain."""

import contextlib
import fcntl
import io
import json
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import wandb
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from planfleet.deploy.store import metrics, run_folder
from planfleet.deploy.store.files import Damaged, read_stamped, stamp, write_atomically

_SENT, _VERSION = Path("wandb.json"), 1
_AXIS = "steps"
"""W&B's own step can only rise, but an evaluation comes late, and a resume goes back."""
_POLL_SECONDS, _RETRY_SECONDS = 1.0, 60.0
_LINGERING_SECONDS = 300.0
"""How long it may outlive the run."""


class Events:
    """The rows that have not been sent to one run of W&B, also by earlier processes."""

    def __init__(self, target: list[str | None]) -> None:
        self.sent, self._read, self._loaders = Counter[str](), Counter[str](), dict[str, Any]()
        self._target = target
        with contextlib.suppress(FileNotFoundError, Damaged):
            stored = read_stamped(_SENT.read_bytes(), "wandb", _VERSION, _SENT)
            self.sent.update(stored["sent"] if stored["target"] == target else {})

    def new_rows(self) -> Iterator[dict[str, Any]]:
        before = self.sent.total()
        for name in sorted(path.name for path in Path().glob(f"{metrics.EVENTS}*")):
            if name not in self._loaders:
                self._loaders[name] = LegacyEventFileLoader(name)
            for event in self._loaders[name].Load():
                self._read[name] += 1
                if self._read[name] > self.sent[name]:
                    if row := dict(_values(event)):
                        yield row | {_AXIS: event.step}
                    self.sent[name] += 1
        if self.sent.total() > before:
            with contextlib.suppress(OSError):
                write_atomically(
                    _SENT,
                    stamp("wandb", _VERSION, {"target": self._target, "sent": self.sent}).encode(),
                    False,
                )


def _values(event: Any) -> Iterator[tuple[str, Any]]:
    for value in event.summary.value:
        if value.HasField("simple_value"):
            yield value.tag, value.simple_value
        elif value.HasField("image"):
            yield value.tag, wandb.Video(io.BytesIO(value.image.encoded_image_string), format="gif")


def _connect(options: dict[str, Any], ended: threading.Event, say: Callable[[str], None]) -> Any:
    """None if the run ends first. Its rows then wait in the folder."""
    # This process's own output, code and packages say nothing of the run.
    settings = wandb.Settings(silent=True, console="off", save_code=False, disable_git=True)
    while True:
        try:
            return wandb.init(**options, dir=".", resume="allow", settings=settings)
        except Exception as error:
            say(f"it cannot be used, and the run goes on: {error}")
        if ended.wait(_RETRY_SECONDS):
            return None


def _send(options: dict[str, Any], ended: threading.Event, say: Callable[[str], None]) -> None:
    if (run := _connect(options, ended, say)) is None:
        return
    if not run.offline:
        say(f"the run is at {run.url}")
    run.config.update(options["config"], allow_val_change=True)
    run.define_metric("*", step_metric=_AXIS)
    events, is_last = Events([options[key] for key in ("entity", "project", "id")]), False
    offset = max(run.step - events.sent.total(), 0)
    while not is_last:
        is_last = ended.wait(_POLL_SECONDS)
        for row in events.new_rows():
            run.log(row, step=offset + events.sent.total(), commit=True)
    status = run_folder.read_summary(Path()).get("status")
    run.finish(exit_code=0 if status in ("finished", "stopped") else 1)


def main() -> None:
    if os.fork():  # Ray ends the children of a sweep's supervisor with it.
        os._exit(0)
    os.nice(10)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    options, ended, notes = json.loads(sys.stdin.readline()), threading.Event(), os.dup(1)
    os.dup2(2, 1)

    def say(text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(notes, f"{json.dumps(text)}\n".encode())

    def watch_run() -> None:
        sys.stdin.read()
        ended.set()
        threading.Event().wait(_LINGERING_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch_run, daemon=True).start()
    with Path(".wandb.lock").open("ab") as lock:
        with contextlib.suppress(OSError):  # That of the run's last start may not have ended.
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            _send(options, ended, say)
        except Exception as error:
            say(f"sending has failed, and the run goes on: {error}")


if __name__ == "__main__":
    main()
