"""Checkpoints: the learner's state and replay's rows, listed in a manifest that is written last."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from planfleet.common.errors import InputError
from planfleet.common.specs import Arrays, TaskSpec
from planfleet.deploy.store.files import read_stamped, stamp, write_atomically
from planfleet.replay.episodes import join_episodes

FOLDER = "checkpoints"
VERSION = 1


def write_checkpoint(
    run_dir: Path,
    counters: Mapping[str, float],
    spec: TaskSpec,
    learner: Arrays,
    replay: Iterable[tuple[int, Arrays]],
) -> None:
    """Replay's files are named by their rows' positions, so that checkpoints can share them."""
    root = run_dir / FOLDER
    name = f"{counters['steps']:012d}-{counters['updates']:012d}"

    def save(file: str, arrays: Arrays) -> dict[str, Any]:
        data = safetensors.numpy.save(arrays, {"planfleet": stamp("checkpoint-part", VERSION, {})})
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(root / file, data)
        return {"file": file, "sha256": hashlib.sha256(data).hexdigest()}

    segments = []
    for start, rows in replay:
        end = start + len(rows["reward"])
        entry = save(f"replay/{start:012d}-{end:012d}.safetensors", rows)
        segments.append(entry | {"start": start, "end": end})
    manifest = {
        "counters": counters,
        "spec": spec.model_dump(),
        "learner": save(f"{name}/learner.safetensors", learner),
        "replay": segments,
    }
    write_atomically(root / name / "manifest.json", stamp("checkpoint", VERSION, manifest).encode())


class Checkpoint:
    """A run's latest checkpoint."""

    def __init__(self, run_dir: Path) -> None:
        self._root = run_dir / FOLDER
        path = max(self._root.glob("*/manifest.json"), default=None)
        if path is None:
            problem = "holds no checkpoint" if run_dir.is_dir() else "is not a run folder"
            raise InputError(f"{run_dir} {problem}.")
        self._manifest = read_stamped(path.read_bytes(), "checkpoint", VERSION, path)
        self.spec = TaskSpec.model_validate(self._manifest["spec"])

    def learner_state(self) -> Arrays:
        return self._load(self._manifest["learner"])

    def episodes(self) -> Iterator[dict[str, Any]]:
        parts = [self._load(entry) for entry in self._manifest["replay"]]
        if not parts:
            return iter(())
        rows = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        return join_episodes(rows, self.spec)

    def _load(self, entry: dict[str, Any]) -> Arrays:
        path = self._root / entry["file"]
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise InputError(f"{path} is damaged: its checksum differs from the manifest's.")
        return safetensors.numpy.load(data)
