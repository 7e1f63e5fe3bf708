"""A folder of the user's code, packed to travel to other nodes.

Ray's own `working_dir` leaves out what `.gitignore` names, such as a simulator's built libraries,
and cannot be set once a program or a job has joined the cluster.
"""

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from planfleet.common.errors import InputError, RunError

_MAX_BYTES = 100 * 10**6
_SKIPPED_NAMES = {"runs", "__pycache__"}
_SKIPPED_IF_HOLDING = ("metrics.jsonl", "pyvenv.cfg", "conda-meta")
"""The marks of a run folder and of Python environments."""


@dataclass(frozen=True)
class CodeArchive:
    """A folder of the user's code as a zip file, named by its checksum."""

    digest: str
    archive: bytes = field(repr=False)

    @classmethod
    def pack(cls, folder: Path) -> "CodeArchive":
        buffer, size = io.BytesIO(), 0
        with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
            for path in _files(folder):
                size += path.stat().st_size
                if size > _MAX_BYTES:
                    raise InputError(
                        f"{folder} holds over {_MAX_BYTES // 10**6} MB (reached at {path.name}), "
                        "too much to send to the cluster. Move the task's code to a folder of its "
                        "own, or install it on every node and set ray.ship_code=false."
                    )
                archive.write(path, path.relative_to(folder))
        return cls(hashlib.sha256(buffer.getvalue()).hexdigest()[:16], buffer.getvalue())

    def unpack(self) -> Path:
        """Once on each node, however many of its processes ask at the same time."""
        cache = Path(tempfile.gettempdir(), f"planfleet-code-{os.getuid()}")
        cache.mkdir(mode=0o700, exist_ok=True)
        if cache.lstat().st_uid != os.getuid():
            raise RunError(f"{cache} belongs to another user. Set TMPDIR to a folder of your own.")
        folder = cache / self.digest
        if not folder.exists():
            partial = Path(tempfile.mkdtemp(dir=cache))
            with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
                for entry in archive.infolist():
                    Path(archive.extract(entry, partial)).chmod(entry.external_attr >> 16 & 0o777)
            try:
                partial.rename(folder)
            except OSError:  # Another process was first.
                shutil.rmtree(partial)
        return folder


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, but not round in a circle."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or not os.access(path, os.R_OK):
            continue
        if path.is_file():
            yield path
        elif (
            path.is_dir()
            and path.name not in _SKIPPED_NAMES
            and path.resolve() not in above
            and not any((path / mark).exists() for mark in _SKIPPED_IF_HOLDING)
        ):
            yield from _files(path, above)
