"""Makes a run folder from a mirror, to go on with it or to look at it."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from planfleet.common.errors import InputError
from planfleet.common.reports import log
from planfleet.deploy.settings.urls import is_url
from planfleet.deploy.store import checkpoint, identity, lock, run_folder
from planfleet.deploy.store.checkpoint import FOLDER, MANIFEST
from planfleet.deploy.store.files import user_path, write_atomically, writing_to
from planfleet.deploy.store.mirror.storage import Contents, Outage, Storage
from planfleet.deploy.store.run_folder import CONFIG, SUMMARY


def check_unused(url: str, folder: Path) -> None:
    """For a new run. If there is no telling now, the first copy finds out."""
    (storage := Storage(url)).check_apart_from(folder)
    with contextlib.suppress(Outage):
        there = storage.contents_soon()
        if there.holds_run:
            raise InputError(
                f"The mirror {url} already holds a run, which is never overwritten. Choose "
                "another, or add resume=auto and a run_dir to go on with it."
            )
        if there.is_taken:
            raise InputError(
                f"The mirror {url} holds {min(there.names)}. Give the run a folder of its own."
            )


def restore(url: str, folder: Path) -> bool:
    """Into a folder that holds no run, or only the start of this one. False if there is none."""
    (storage := Storage(url)).check_apart_from(folder)
    if not (there := storage.contents_soon()).holds_run:
        return False
    if not _is_same_run(there, folder):
        run_folder.check_usable(str(folder))
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with lock.holding(folder):
        _download(storage, there, folder)
    return True


def catch_up(url: str, folder: Path) -> None:
    """The run may have gone on elsewhere since this folder was written. The caller has its lock."""
    (storage := Storage(url)).check_apart_from(folder)
    try:
        there = storage.contents_soon()
    except Outage as outage:
        log.error("%s The run goes on from its own folder.", outage)
        return
    if there.is_taken and not _is_same_run(there, folder):
        raise InputError(
            f"The mirror {url} is not that of {folder}, and a copy of a run is a run of its own. "
            "Give checkpoint.mirror another URL, or null."
        )
    if there.holds_run and there.steps > max(
        (c.steps for c in checkpoint.finished(folder)), default=-1
    ):
        _download(storage, there, folder)


@contextlib.contextmanager
def at_hand(place: str, names: Collection[str] = ()) -> Iterator[Path]:
    """A path as it is, or a passing copy of a mirror's settings, its summary and those files."""
    if not is_url(place):
        yield user_path(place)
        return
    if not (there := (storage := Storage(place)).contents_soon()).holds_run:
        raise InputError(f"{place} holds no run.")
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, folder_name(place))
        (folder / FOLDER).mkdir(parents=True)
        for name in there.names & {CONFIG, SUMMARY, *names}:
            (folder / name).write_bytes(storage.read(name))
        _mend_summary(there, folder)
        yield folder


def folder_name(url: str) -> str:
    return url.rstrip("/").rpartition("/")[2].strip(".") or "run"


def _is_same_run(there: Contents, folder: os.PathLike[str]) -> bool:
    return Path(folder, identity.NAME).exists() and identity.of(folder) == there.run_id


def _download(storage: Storage, there: Contents, folder: Path) -> None:
    """Until the settings are there it is no run, and until the manifests are, it is behind."""
    log.error("Fetching the run from %s.", storage.url)
    manifests = {f"{FOLDER}/{name}/{MANIFEST}" for name in there.manifests}
    parts = {f"{FOLDER}/{p.file}" for own in there.manifests.values() for p in own.parts}
    others = {name for name in there.names if "/" not in name} - {identity.NAME, CONFIG}

    def fetch(*names: str) -> None:
        for name in filter(there.names.__contains__, names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                data = storage.read(name)
            except FileNotFoundError:
                raise Outage(f"{storage.url} has changed. Is its run still going on?") from None
            write_atomically(folder / name, data)

    with writing_to(folder):
        (folder / FOLDER).mkdir(exist_ok=True)
        identity.give(folder, there.run_id)
        fetch(*parts, *others)
        _mend_summary(there, folder)
        for own in checkpoint.finished(folder):
            (folder / FOLDER / own.name / MANIFEST).unlink()
        fetch(*sorted(manifests, reverse=True), CONFIG)
    if there.run_id is None:  # The folder was copied there by other means.
        storage.write(identity.NAME, (folder / identity.NAME).read_bytes())


def _mend_summary(there: Contents, folder: Path) -> None:
    """It may tell of a checkpoint whose manifest never arrived."""
    summary, saved = run_folder.read_summary(folder), None if there.steps < 0 else there.steps
    if summary and summary["checkpoint_steps"] != saved:
        run_folder.write_summary(folder, summary | {"status": "running", "checkpoint_steps": saved})
