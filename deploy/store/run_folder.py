"""Claims a folder for a run, and keeps its summary."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from planfleet.common.errors import InputError
from planfleet.deploy.settings.render import render
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting, as_trained, from_file
from planfleet.deploy.store import checkpoint, curriculum, lock, metrics, policy_file
from planfleet.deploy.store.files import Damaged, read_stamped, stamp, user_path, write_atomically

CONFIG = "config.yaml"
SUMMARY = "summary.json"
VERSION = 1
"""The version of the folder's layout, `config.yaml`, `metrics.jsonl` and the summary."""

_OWN_NAMES = (
    *(CONFIG, SUMMARY, metrics.NAME, policy_file.NAME, policy_file.BEST),
    *(checkpoint.FOLDER, curriculum.NAME),
)


def location(run_dir: str | None) -> Path:
    """The run's folder, or the one in which it will be made."""
    return user_path(run_dir or "runs").absolute()


def holds_run(folder: Path) -> bool:
    """A settings file alone may be the user's own."""
    has = [os.path.exists(folder / name) for name in (CONFIG, SUMMARY, checkpoint.FOLDER)]  # noqa: PTH110
    return has[0] and any(has[1:])


def existing(run_dir: str | os.PathLike[str]) -> Path:
    folder = user_path(run_dir)
    if not holds_run(folder):
        problem = "it does not exist"
        if os.path.exists(folder):  # noqa: PTH110 (never raises)
            problem = f"it needs {CONFIG}, and {SUMMARY} or {checkpoint.FOLDER}/"
        raise InputError(f"{folder} is not a run folder: {problem}.")
    return folder.absolute()


def read_settings(folder: Path) -> list[Setting]:
    return as_trained(from_file(folder / CONFIG))


def check_usable(run_dir: str | None) -> None:
    """Makes nothing, so that input refused later leaves nothing behind."""
    folder = location(run_dir)
    try:
        taken = [name for name in _OWN_NAMES if run_dir and _holds_something(folder / name)]
    except OSError as error:
        raise InputError(f"Cannot use {folder} for the run: {error.strerror}.") from None
    if taken:
        held, more = taken[0], ""
        if holds_run(folder):
            held, more = "a run", ", or add resume=auto to go on with it"
        raise InputError(
            f"run_dir={run_dir} already holds {held}, which is never overwritten. "
            f"Choose another folder{more}."
        )
    check_can_make(folder, "the run")


def check_can_make(folder: Path, purpose: str) -> None:
    present = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if not present.is_dir() or not os.access(present, os.W_OK | os.X_OK):
        raise InputError(f"Cannot use {folder} for {purpose}: {present} is not a writable folder.")


def _holds_something(path: Path) -> bool:
    """A run that is killed as it makes its folder may leave an empty one of checkpoints."""
    return any(path.iterdir()) if path.is_dir() else path.exists()


@contextlib.contextmanager
def claim(config: RunConfig, start: Path) -> Iterator[lock.HeldFolder]:
    """Makes the folder, locks it and writes its settings. Of two runs that race, one is refused.

    `start` is the folder that the command ran in, which an environment may have left since.
    """
    with contextlib.ExitStack() as stack:
        try:
            folder = start / user_path(config.run_dir or "runs")
            folder = folder if config.run_dir else _new_folder(folder, config.task_label)
            folder.mkdir(parents=True, exist_ok=True)
            held = stack.enter_context(lock.holding(folder))
            check_usable(str(folder))
            (folder / checkpoint.FOLDER).mkdir(exist_ok=True)
            write_config(folder, config)
        except OSError as error:
            check_usable(config.run_dir and str(folder))
            raise InputError(f"Cannot make the run folder in {folder}: {error.strerror}.") from None
        yield held


def write_config(folder: os.PathLike[str], config: RunConfig) -> None:
    write_atomically(Path(folder, CONFIG), render(config).encode())


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty if there is none to read: a crash may come before the first, or tear one."""
    try:
        summary = read_stamped((folder / SUMMARY).read_bytes(), "run", VERSION, folder / SUMMARY)
    except (FileNotFoundError, Damaged):
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {folder / SUMMARY}: {error.strerror}.") from None
    return {key: value for key, value in summary.items() if key not in ("format", "version")}


def read_notes(folder: Path) -> dict[str, str]:
    """What the run has seen that may be wrong, by subject."""
    return read_summary(folder).get("notes", {})


def write_summary(folder: os.PathLike[str], summary: dict[str, Any]) -> None:
    final = summary["status"] != "running"
    write_atomically(Path(folder, SUMMARY), stamp("run", VERSION, summary).encode(), durable=final)


def _new_folder(parent: Path, task: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", task).strip("-")[:100] + time.strftime("-%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = Path(parent, name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
