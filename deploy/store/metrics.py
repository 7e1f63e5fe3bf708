"""Scalars, written to TensorBoard's event file and to `metrics.jsonl`; the rest, to the first."""

import io
import json
import math
import os
import re
import struct
import textwrap
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter

from planfleet.deploy.store.files import write_atomically

NAME = "metrics.jsonl"
EVENTS = "events.out.tfevents."


class _Appender(io.BytesIO):
    """A buffer that appends to a file, and keeps what a full disk would not take.

    TensorBoard's own writer has a thread that a full disk ends for good.
    """

    def __init__(self, folder: os.PathLike[str], name: str) -> None:
        super().__init__()
        self._folder, self._name = folder, name

    @property
    def path(self) -> Path:
        return Path(self._folder, self._name)

    def drain(self) -> None:
        with self.path.open("ab", buffering=0) as file:
            while data := self.getvalue():
                written = file.write(data)
                self.seek(0)
                self.truncate()
                self.write(data[written:])


class MetricsWriter:
    """Writes metrics to TensorBoard's event file and to `metrics.jsonl`.

    Goes on from `steps`. What was logged beyond that is lost work, and leaves the curves.
    """

    def __init__(self, folder: os.PathLike[str], steps: int) -> None:
        self._lines = _Appender(folder, NAME)
        self._last_steps: dict[str, int] = {}
        self._drop_after(steps)
        # TensorBoard reads the files in the order of their names, whatever the hosts' clocks say.
        names = (path.name.removeprefix(EVENTS) for path in Path(folder).glob(EVENTS + "*"))
        stamps = [int(found[0]) for name in names if (found := re.match(r"\d+", name))]
        number = max([int(time.time()), *(stamp + 1 for stamp in stamps)])
        self._events = _Appender(folder, f"{EVENTS}{number}.planfleet")
        self._add_event(file_version="brain.Event:2")
        # It drops steps from here on at each START but a run's first, so every file has one.
        start = SessionLog(status=SessionLog.START)
        self._add_event(step=steps + 1 if steps else 0, session_log=start)

    def write(self, step: int, seconds: float, scalars: Mapping[str, float]) -> None:
        """A tag has one value at a step. Only episodes can end together."""
        last = self._last_steps
        new = (tag for tag in scalars if step > last.get(tag, -1) or tag.startswith("train/"))
        scalars = {tag: scalars[tag] for tag in new}
        if not scalars:
            return
        self._last_steps |= dict.fromkeys(scalars, step)
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._add_event(step=step, summary=Summary(value=values))
        # JSON has no NaN.
        numbers = {tag: value if math.isfinite(value) else None for tag, value in scalars.items()}
        line = json.dumps({"step": step, "seconds": round(seconds, 3), **numbers})
        self._lines.write(f"{line}\n".encode())

    def write_gif(self, step: int, tag: str, gif: bytes) -> None:
        """TensorBoard plays it among the images. torch's `add_video` needs an old moviepy."""
        if step > self._last_steps.get(tag, -1):
            self._last_steps[tag] = step
            width, height = struct.unpack_from("<HH", gif, 6)
            image = Summary.Image(
                height=height, width=width, colorspace=3, encoded_image_string=gif
            )
            self._add_event(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def write_text(self, step: int, tag: str, text: str) -> None:
        """TensorBoard reads it as Markdown, in which indented lines are shown as they are."""
        block = textwrap.indent(text, "    ").encode(errors="replace")
        tensor = TensorProto(dtype="DT_STRING", string_val=[block])
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        value = Summary.Value(tag=tag, tensor=tensor, metadata=metadata)
        self._add_event(step=step, summary=Summary(value=[value]))

    def flush(self) -> None:
        self._lines.drain()
        self._events.drain()

    def _add_event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _drop_after(self, steps: int) -> None:
        path, kept = self._lines.path, bytearray()
        for line, row in _lines(path):
            if steps and row["step"] <= steps:
                kept += line
                self._last_steps |= dict.fromkeys(row, row["step"])
        if path.exists() and len(kept) < path.stat().st_size:
            write_atomically(path, bytes(kept))


def read_rows(folder: os.PathLike[str]) -> Iterator[dict[str, Any]]:
    return (row for _, row in _lines(Path(folder, NAME)))


def _lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Leaves out a line that a crash tore."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if line.endswith(b"\n") and isinstance(row, dict) and "step" in row:
                yield line, row
