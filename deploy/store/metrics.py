"""Scalars, written to TensorBoard's event file and to `metrics.jsonl`."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

NAME = "metrics.jsonl"


class MetricsWriter:
    def __init__(self, folder: Path) -> None:
        self._lines = (folder / NAME).open("a", encoding="utf-8")
        self._events = EventFileWriter(str(folder))
        # TensorBoard drops later steps at each START but a run's first, so a run must have one.
        start = SessionLog(status=SessionLog.START)
        self._events.add_event(Event(wall_time=time.time(), step=0, session_log=start))

    def write(self, step: int, seconds: float, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._events.add_event(
            Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        )
        # JSON has no NaN.
        numbers = {tag: value if math.isfinite(value) else None for tag, value in scalars.items()}
        self._lines.write(
            json.dumps({"step": step, "seconds": round(seconds, 3), **numbers}) + "\n"
        )

    def flush(self) -> None:
        self._lines.flush()
        self._events.flush()

    def close(self) -> None:
        self._lines.close()
        self._events.close()
