"""`sweep.json`: what a sweep has drawn and pruned. A mirror keeps it beside the trials."""

import contextlib
import threading
from pathlib import Path
from typing import Any

from planfleet.common.reports import log
from planfleet.deploy.store.files import read_stamped, stamp, write_atomically, writing_to
from planfleet.deploy.store.mirror.storage import Outage, Storage

NAME, VERSION = "sweep.json", 1


class Record:
    """Reads and writes that file, and knows which trials the mirror holds."""

    def __init__(self, out: Path, mirror: str | None) -> None:
        """If `out` is gone and the mirror does not answer, it raises, and does not start over."""
        self.out, self._storage = out, Storage(mirror) if mirror else None
        self.mirrored, self._sending = set[str](), threading.Lock()
        self._data = (out / NAME).read_bytes() if (out / NAME).is_file() else None
        if self._storage is None:
            return
        try:
            self.mirrored = self._storage.soon(self._storage.entries)
            if self._data is None and NAME in self.mirrored:
                self._data = self._storage.read(NAME)
        except Outage as outage:
            if not out.exists():
                raise
            log.error("%s The sweep goes on from its own folder.", outage)

    def read(self) -> dict[str, Any]:
        if self._data is None:
            return {"drawn": [], "pruned": []}
        return read_stamped(self._data, "sweep", VERSION, self.out / NAME)

    def write(self, content: dict[str, Any]) -> None:
        self._data = stamp("sweep", VERSION, content).encode()
        with writing_to(self.out):
            write_atomically(self.out / NAME, self._data)
        threading.Thread(target=self._send, daemon=True).start()

    def _send(self) -> None:
        """After an outage, the next change brings it up."""
        with self._sending, contextlib.suppress(Outage):
            if self._storage is not None and self._data is not None:
                self._storage.write(NAME, self._data)
