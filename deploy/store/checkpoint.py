"""Reading checkpoints: the learner's state and replay's rows, listed in a manifest."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.deploy.store.files import Damaged, read_stamped
from planfleet.deploy.store.manifest import Manifest, Part, checksum, checksums
from planfleet.replay.episodes import join_episodes

FOLDER = "checkpoints"
MANIFEST = "manifest.json"
VERSION = 1
_OWN_FOLDER = re.compile(r"([0-9]{6,7})-(0|[1-9][0-9]*)")
_MOST_GAP = 10_000
"""Between our folders' numbers. One far beyond is a user's, such as a date: 251229-1."""


def folders(run_dir: Path) -> dict[int, Path]:
    """Our own by number, oldest first. One without a manifest was never finished."""
    names = {path: _OWN_FOLDER.fullmatch(path.name) for path in (run_dir / FOLDER).glob("*-*/")}
    found = dict[int, Path]()
    for number, path in sorted((int(name[1]), path) for path, name in names.items() if name):
        if number - next(reversed(found), number) <= _MOST_GAP:
            found[number] = path
    return found


def read_manifest(data: bytes, path: Path) -> Manifest:
    stamped = read_stamped(data, "checkpoint", VERSION, path)
    if stamped.get("sha256") not in checksums(stamped.get("content")):
        raise Damaged(f"{path} is damaged: it does not match its checksum.")
    try:
        return Manifest.model_validate(stamped["content"])
    except (KeyError, ValidationError):
        raise Damaged(f"{path} is damaged: entries are missing.") from None


def finished(run_dir: os.PathLike[str]) -> list["Checkpoint"]:
    """Those whose manifests can be read, oldest first. Their files are not checked."""
    found = []
    for folder in folders(Path(run_dir)).values():
        with contextlib.suppress(Damaged):
            found.append(Checkpoint.open(folder))
    return found


class Checkpoint:
    """A finished checkpoint, whose files are read and verified on demand."""

    def __init__(self, run_dir: os.PathLike[str], name: str, manifest: Manifest) -> None:
        self.run_dir, self.name, self.manifest = run_dir, name, manifest

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        path = folder / MANIFEST
        return cls(folder.parent.parent, folder.name, read_manifest(_read(path), path))

    @property
    def steps(self) -> int:
        return self.manifest.steps

    def learner_state(self) -> Arrays | None:
        part = self.manifest.learner
        return None if part is None else safetensors.numpy.load(self.read(part))

    def segments(self) -> Iterator[tuple[int, Arrays]]:
        """Replay's rows by first position, oldest first. None links back into a lost segment."""
        holes, reached = [], self.manifest.cut.start
        for segment in self.manifest.replay:
            if segment.start > reached:
                holes.append((reached, segment.start))
            rows, reached = safetensors.numpy.load(self.read(segment)), segment.end
            previous = np.arange(segment.start, segment.end) - rows["back"]
            for start, end in holes:
                rows["back"] = rows["back"] * ((previous < start) | (previous >= end))
            yield segment.start, rows

    def episodes(self) -> Iterator[dict[str, Any]]:
        return join_episodes(self.segments(), self.manifest.cut, self.manifest.spec)

    def read(self, part: Part) -> bytes:
        path = Path(self.run_dir, FOLDER, part.file)
        data = _read(path)
        if checksum(data) != part.sha256:
            raise Damaged(f"{path} is damaged: its checksum differs from the manifest's.")
        return data


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise Damaged(f"{path} is missing.") from None
    except OSError as error:  # It may pass, so it is no reason to go back to an older checkpoint.
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
