"""Reading a run folder as a user's tools would."""

import json
import time

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import planfleet
from tests.envs import ACTION, DRAW, EPISODE, INDEX, TIME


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


def wait_until(folder, condition, check=lambda: None):
    """Returns the first summary of a running run that meets the condition."""
    deadline = time.monotonic() + 300
    while True:
        found = summary(folder) if (folder / "summary.json").exists() else {}
        if found.get("status") == "running" and condition(found):
            return found
        check()
        assert time.monotonic() < deadline, found
        time.sleep(0.1)


def role(found, name):
    return next(post for post in found["roles"] if post["role"] == name)


def assert_sound(folder):
    """Of a run on `Counting`: each step is stored once and whole, and logged once and in order."""
    episodes, report = list(planfleet.read_episodes(folder)), summary(folder)
    for episode in episodes:
        obs = episode["obs"]
        assert (obs[:, [INDEX, EPISODE, DRAW]] == obs[0, [INDEX, EPISODE, DRAW]]).all()
        assert obs[:, TIME].tolist() == list(range(len(obs)))
        assert (episode["reward"] == obs[1:, TIME]).all()
        assert (episode["action"][:, 0] == obs[1:, ACTION]).all()
    assert len({episode["obs"][0, DRAW] for episode in episodes}) == len(episodes)
    assert sum(len(episode["reward"]) for episode in episodes) == report["steps"]
    assert len(logged(folder, "train/return")) == report["episodes"]
    for tag, curve in events(folder).items():
        steps = [step for step, _ in curve]
        assert steps == [step for step, _ in logged(folder, tag)], tag
        assert steps == sorted(steps if tag.startswith("train/") else set(steps)), tag
    return episodes
