"""Reading a run folder as a user's tools would."""

import json

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def logged(folder, tag):
    """(step, value) pairs from metrics.jsonl."""
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row[tag]) for row in rows if tag in row]


def events(folder):
    """(step, value) pairs by tag, from TensorBoard's own reader."""
    reader = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(e.step, e.value) for e in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }
