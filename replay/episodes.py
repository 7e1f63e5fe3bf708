"""Whole episodes out of exported rows; `storage.py` describes the rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from planfleet.common import multitask, teams
from planfleet.common.arrays import Arrays
from planfleet.common.messages import Chunk, ReplaySnapshot, Stream
from planfleet.common.specs import TaskSpec


def join_episodes(
    segments: Iterable[tuple[int, Arrays]], snapshot: ReplaySnapshot, spec: TaskSpec
) -> Iterator[dict[str, Any]]:
    """As `planfleet.read_episodes` gives them."""
    return (_described(episode, spec) for episode in whole_episodes(segments, snapshot))


def _described(episode: Chunk, spec: TaskSpec) -> dict[str, Any]:
    if spec.tasks:
        name, own = multitask.separate(spec, episode)
        return {"task": name, **_described(own, spec.tasks[name])}
    ending = {"terminated": episode.terminated, "truncated": episode.truncated}
    if spec.team is not None:
        return teams.by_agent(spec, episode) | ending
    return {
        "obs": spec.join_obs(episode.obs),
        "action": spec.action.unpack(episode.action),
        "reward": episode.reward,
        **ending,
    }


def whole_episodes(
    segments: Iterable[tuple[int, Arrays]], snapshot: ReplaySnapshot
) -> Iterator[Chunk]:
    """Oldest first. An episode whose start was evicted begins at its oldest row that is left."""
    rows: Arrays = {}
    for position, segment in segments:
        places = position - snapshot.start + np.arange(len(segment["back"]))
        for name, column in segment.items():
            if name not in rows:
                rows[name] = np.zeros(
                    (snapshot.end - snapshot.start, *column.shape[1:]), column.dtype
                )
            rows[name][places[places >= 0]] = column[places >= 0]
    return _follow(rows, {row - snapshot.start for row in snapshot.open_rows}) if rows else iter(())


def _follow(rows: Arrays, still_open: set[int]) -> Iterator[Chunk]:
    """An episode that neither terminated nor goes on was cut short, if only by a lost actor."""
    places, back = np.arange(len(rows["back"])), rows["back"]
    linked = (back > 0) & (back <= places)
    following = np.zeros_like(places)
    following[(places - back)[linked]] = places[linked]
    ahead = following.tolist()
    for start in np.flatnonzero(~linked & (following > 0)).tolist():
        path = [start]
        while ahead[path[-1]]:
            path.append(ahead[path[-1]])
        last = path[-1]
        terminated = bool(rows["terminated"][last])
        yield Chunk(
            stream=Stream(0, 0, 0),
            sequence=0,
            version=int(rows["version"][start]),
            obs={name[4:]: own[path] for name, own in rows.items() if name.startswith("obs/")},
            action=rows["action"][path[1:]],
            reward=rows["reward"][path[1:]],
            first=bool(rows["first"][start]),
            terminated=terminated,
            truncated=bool(rows["truncated"][last]) or not (terminated or last in still_open),
        )
