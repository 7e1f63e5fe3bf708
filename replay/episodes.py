"""Whole episodes out of exported rows; `storage.py` describes the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from planfleet.common.specs import Arrays, TaskSpec


def join_episodes(rows: Arrays, spec: TaskSpec) -> Iterator[dict[str, Any]]:
    """Oldest first. An episode whose start was evicted begins at its oldest row that is left."""
    back, ahead = rows["back"], rows["ahead"].tolist()
    for start in np.flatnonzero((back == 0) | (back > np.arange(len(back)))).tolist():
        path = [start]
        while ahead[path[-1]]:
            path.append(path[-1] + ahead[path[-1]])
        if len(path) > 1:
            yield {
                "obs": spec.join_obs({name: rows[f"obs/{name}"][path] for name in spec.obs}),
                "action": rows["action"][path[1:]],
                "reward": rows["reward"][path[1:]],
                "terminated": bool(rows["terminated"][path[-1]]),
                "truncated": bool(rows["truncated"][path[-1]]),
            }
