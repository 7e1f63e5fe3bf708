"""Brings a mirror up to its run folder. A checkpoint there counts once its manifest is."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from planfleet.common.errors import RunError
from planfleet.deploy.store import checkpoint, identity
from planfleet.deploy.store.checkpoint import FOLDER, MANIFEST, Checkpoint
from planfleet.deploy.store.mirror.storage import Contents, Storage
from planfleet.deploy.store.run_folder import CONFIG


class Uploader:
    """Copies the newest checkpoint and the files beside it, and each of replay's files once."""

    def __init__(
        self, storage: Storage, folder: os.PathLike[str], starting: Callable[[int], None]
    ) -> None:
        """`starting` is told the size of each file."""
        self._storage, self._folder, self._starting = storage, folder, starting
        self._run_id = identity.of(folder)
        self._sent: dict[str, object] = {}
        """Each file's checksum, or its size and time. A name alone may be a lost attempt's."""

    def copy(self) -> None:
        """Raises `RunError` if it cannot, and `Damaged` if its checkpoint is retired meanwhile."""
        there, here = self._storage.contents(), checkpoint.finished(self._folder)
        self._check_is_behind(there, here)
        listed = {
            f"{FOLDER}/{part.file}": part.sha256
            for manifest in there.manifests.values()
            for part in manifest.parts
        }
        self._sent = {
            name: own for name, own in (listed | self._sent).items() if name in there.names
        }
        if there.run_id != self._run_id:
            self._copy_file(identity.NAME)
        if not here or there.manifests.get(here[-1].name) == here[-1].manifest:
            self._copy_other_files()
        else:
            self._copy_checkpoint(here[-1])
            there.manifests[here[-1].name] = here[-1].manifest
        self._tidy(there, [own for own in here if there.manifests.get(own.name) == own.manifest])

    def _check_is_behind(self, there: Contents, here: list[Checkpoint]) -> None:
        url = self._storage.url
        if there.is_taken and there.run_id != self._run_id:
            raise RunError(
                f"The mirror {url} holds another run, or other files, and is left alone."
            )
        if there.holds_run and there.steps > (here[-1].steps if here else -1):
            raise RunError(f"The mirror {url} is ahead of this folder, at step {there.steps:,}.")

    def _copy_checkpoint(self, newest: Checkpoint) -> None:
        name = f"{FOLDER}/{newest.name}/{MANIFEST}"
        manifest = Path(self._folder, name).read_bytes()
        for part in newest.manifest.parts:
            if self._sent.get(f"{FOLDER}/{part.file}") != part.sha256:
                self._send(f"{FOLDER}/{part.file}", newest.read(part), part.sha256)
        self._copy_other_files()
        self._send(name, manifest, None)

    def _copy_other_files(self) -> None:
        """The settings come last, since they make it a run."""
        names = [path.name for path in Path(self._folder).glob("[!.]*") if path.is_file()]
        for name in sorted(names, key=lambda own: (own == CONFIG, own)):
            with contextlib.suppress(FileNotFoundError):
                self._copy_file(name)

    def _copy_file(self, name: str) -> None:
        status = (path := Path(self._folder, name)).stat()
        if self._sent.get(name) != (mark := (status.st_size, status.st_mtime_ns)):
            self._send(name, path.read_bytes(), mark)

    def _send(self, name: str, data: bytes, mark: object) -> None:
        self._starting(len(data))
        self._storage.write(name, data)
        self._sent[name] = mark

    def _tidy(self, there: Contents, kept: list[Checkpoint]) -> None:
        """Manifests go first, so that none lists a file that is gone."""
        used = {f"{own.name}/{MANIFEST}" for own in kept}
        used |= {part.file for own in kept for part in own.manifest.parts}
        unused = [n for n in there.names if "/" in n and n.partition("/")[2] not in used]
        for name in sorted(unused, key=lambda own: not own.endswith(MANIFEST)):
            self._starting(0)
            self._storage.remove(name)
