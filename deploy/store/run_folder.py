"""Claims a folder for a run, and keeps its summary."""

import itertools
import os
import re
import time
from pathlib import Path
from typing import Any

from planfleet.common.errors import InputError
from planfleet.deploy.settings.render import render
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.store import checkpoint, metrics, policy_file
from planfleet.deploy.store.files import stamp, user_path, write_atomically

CONFIG = "config.yaml"
SUMMARY = "summary.json"
VERSION = 1
"""Of the folder as a whole: its layout, `config.yaml`, `metrics.jsonl` and the summary."""

_OWN_NAMES = (CONFIG, SUMMARY, metrics.NAME, policy_file.NAME, checkpoint.FOLDER)


def check_usable(run_dir: str | None) -> None:
    """Makes nothing, so that input refused later leaves nothing behind."""
    folder = user_path(run_dir or "runs").absolute()
    try:
        taken = [name for name in _OWN_NAMES if run_dir and (folder / name).exists()]
        existing = next(path for path in (folder, *folder.parents) if path.exists())
    except OSError as error:
        raise InputError(f"Cannot use {folder} for the run: {error.strerror}.") from None
    if taken:
        raise InputError(
            f"run_dir={run_dir} already holds a run ({taken[0]}), which is never overwritten. "
            "Choose another folder."
        )
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot use {folder} for the run: {existing} is not a writable folder.")


def claim(config: RunConfig) -> Path:
    """Makes the folder and writes its settings. Of two runs that race for it, one is refused."""
    try:
        folder = user_path(config.run_dir) if config.run_dir else _new_folder(config.task)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / CONFIG).open("x", encoding="utf-8") as file:
            file.write(render(config))
    except OSError as error:
        check_usable(config.run_dir)
        raise InputError(
            f"Cannot make the run folder {error.filename}: {error.strerror}."
        ) from None
    return folder.absolute()


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    final = summary["status"] != "running"
    write_atomically(folder / SUMMARY, stamp("run", VERSION, summary).encode(), durable=final)


def _new_folder(task: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", task) + time.strftime("-%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
