"""Writing checkpoints. Each adds only replay's new rows, and counts once its manifest is there."""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.numpy

from planfleet.common.arrays import Arrays
from planfleet.common.messages import Cut
from planfleet.common.specs import TaskSpec
from planfleet.deploy.store.checkpoint import (
    FOLDER,
    MANIFEST,
    VERSION,
    Checkpoint,
    Counters,
    Manifest,
    Part,
    Segment,
    checksum,
    clock,
    folders,
)
from planfleet.deploy.store.files import Damaged, stamp, sync_folder, write_atomically

_SEGMENTS = "replay"


class CheckpointWriter:
    def __init__(
        self,
        run_dir: Path,
        settings: dict[str, Any],
        spec: TaskSpec,
        keep: int,
        last: Checkpoint | None,
    ) -> None:
        self._run_dir, self._root = run_dir, run_dir / FOLDER
        self._settings, self._spec, self._keep = settings, spec, keep
        self.last = last
        """The one that the next adds to."""

    @property
    def saved_until(self) -> int:
        """The position of the first row that the next checkpoint must bring.

        Rows whose file has been deleted since are saved again.
        """
        if self.last is None:
            return 0
        manifest = self.last.manifest
        gone = (part.start for part in manifest.replay if not (self._root / part.file).exists())
        return next(gone, manifest.cut.end)

    def write(
        self,
        counters: Counters,
        updates: int,
        learner: Arrays | None,
        cut: Cut,
        new_rows: Iterable[tuple[range, Arrays]],
    ) -> None:
        number = max(folders(self._run_dir), default=0) + 1
        folder = self._root / f"{number:06d}-{clock(self._settings, cut, updates)}"
        self._tidy()
        try:
            (self._root / _SEGMENTS).mkdir(parents=True, exist_ok=True)
            folder.mkdir()
            segments = []
            for rows, arrays in new_rows:
                part = self._save(f"{_SEGMENTS}/{number:06d}-{rows.start}-{rows.stop}", arrays)
                segments.append(Segment(**dict(part), start=rows.start, end=rows.stop))
            first_new = segments[0].start if segments else cut.end
            earlier = self.last.manifest.replay if self.last else []
            manifest = Manifest(
                settings=self._settings,
                spec=self._spec,
                counters=counters,
                updates=updates,
                learner=None if learner is None else self._save(f"{folder.name}/learner", learner),
                cut=cut,
                replay=[*(old for old in earlier if cut.start < old.end <= first_new), *segments],
            )
            content = manifest.model_dump()
            text = stamp("checkpoint", VERSION, {"sha256": checksum(content), "content": content})
            sync_folder(self._run_dir)
            sync_folder(self._root)
            write_atomically(folder / MANIFEST, text.encode())
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        else:
            self._retire_others(folder)
            self.last = Checkpoint(folder, manifest)
        finally:
            with contextlib.suppress(OSError):
                self._tidy()

    def _save(self, name: str, arrays: Arrays) -> Part:
        data = safetensors.numpy.save(arrays, {"planfleet": stamp("checkpoint-part", VERSION, {})})
        write_atomically(self._root / f"{name}.safetensors", data)
        return Part(file=f"{name}.safetensors", sha256=checksum(data))

    def _retire_others(self, new: Path) -> None:
        """Those newer than the one that the run went on from were damaged, and go too."""
        found = list(folders(self._run_dir).values())
        older = (
            found[: found.index(self.last.folder) + 1]
            if self.last and self.last.folder in found
            else []
        )
        for folder in set(found) - set([*older, new][-self._keep :]):
            with contextlib.suppress(OSError):
                (folder / MANIFEST).unlink()

    def _tidy(self) -> None:
        """Deletes what no manifest lists: the retired, and what a crash or a full disk left."""
        used = set[str]()
        for folder in folders(self._run_dir).values():
            if not (folder / MANIFEST).exists():
                shutil.rmtree(folder, ignore_errors=True)
                continue
            with contextlib.suppress(Damaged):
                used |= {segment.file for segment in Checkpoint.open(folder).manifest.replay}
        used |= {segment.file for segment in self.last.manifest.replay} if self.last else set()
        for path in (self._root / _SEGMENTS).glob("*"):
            if f"{_SEGMENTS}/{path.name}" not in used:
                path.unlink()
