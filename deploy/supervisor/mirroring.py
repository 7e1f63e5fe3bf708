"""Keeps a run's mirror up to date in a thread, so that neither its speed nor an outage matters."""

import os
import threading
import time
from pathlib import Path

from planfleet.common.errors import InputError, RunError
from planfleet.common.reports import log
from planfleet.deploy.store.checkpoint import FOLDER, MANIFEST
from planfleet.deploy.store.mirror.storage import Storage
from planfleet.deploy.store.mirror.uploading import Uploader

_POLL_SECONDS, _RETRY_SECONDS = 0.2, 5.0
_PATIENCE_SECONDS, _LEAST_BYTES_PER_SECOND = 20.0, 1e6
"""At a run's end, storage that takes longer than these allow for one file is given up."""


class Mirroring:
    """Copies the folder now, after each checkpoint, and on `close`."""

    def __init__(self, url: str, folder: os.PathLike[str]) -> None:
        self._folder, self._url = folder, url
        self._uploader = Uploader(Storage(url), folder, self._allow_time_for)
        self._ending, self._deadline = threading.Event(), 0.0
        self._is_failing = self._is_complete = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._deadline = max(self._deadline, time.monotonic() + _PATIENCE_SECONDS)
        self._ending.set()
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(_POLL_SECONDS)
        if not self._is_complete:
            log.error("The mirror %s is behind. `planfleet resume` brings it up.", self._url)

    def _follow(self) -> None:
        copied: set[Path] | None = None
        while not self._ending.is_set():
            manifests = set(Path(self._folder, FOLDER).glob(f"*/{MANIFEST}"))
            if copied is None or manifests - copied:
                copied = manifests if self._copy() else None
            elif self._is_failing:
                self._is_failing = False
                log.error("The mirror has caught up.")
            self._ending.wait(_RETRY_SECONDS if copied is None else _POLL_SECONDS)
        self._is_complete = self._copy()

    def _copy(self) -> bool:
        self._allow_time_for(0)
        try:
            self._uploader.copy()
        except (RunError, InputError, OSError) as error:
            if not self._is_failing:
                log.error("The run is not being mirrored, and goes on. %s", error)
            self._is_failing = True
            return False
        return True

    def _allow_time_for(self, size: int) -> None:
        self._deadline = time.monotonic() + _PATIENCE_SECONDS + size / _LEAST_BYTES_PER_SECOND
