"""Cuts the steps of a batch of environments into chunks of single episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planfleet.actors.envs.batches.batch import Outcome, as_success
from planfleet.common.arrays import Arrays
from planfleet.common.messages import Chunk, Stream


class Step(NamedTuple):
    """One step of every environment. Every array is [envs, ...]."""

    obs: Arrays
    is_first: np.ndarray
    action: np.ndarray
    extras: Arrays
    outcome: Outcome
    version: int


class Chunker:
    """Buffers the steps of a batch of environments, and cuts them at the ends of episodes."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = streams
        self._sequences = [0] * len(streams)
        self._steps: list[Step] = []

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def flush(self) -> list[Chunk]:
        """Everything added since the last call."""
        steps, self._steps = self._steps, []
        if not steps:
            return []
        # Every array from here on is [envs, time, ...].
        reached = _stack([step.outcome.obs for step in steps])
        extras = _stack([step.extras for step in steps])
        action = np.stack([step.action for step in steps], 1)
        reward = np.stack([step.outcome.reward for step in steps], 1)
        cuts = np.stack([step.outcome.terminated | step.outcome.truncated for step in steps], 1)
        cuts[:, -1] = True
        unstored = [step.outcome.unstored for step in steps]

        chunks = []
        for env, stream in enumerate(self._streams):
            start = 0
            for last in np.flatnonzero(cuts[env]).tolist():
                start += bool(steps[start].outcome.idle[env])
                if start > last:
                    break
                opening, closing = steps[start], steps[last].outcome
                kept = slice(start, last if unstored[last][env] else last + 1)
                chunks.append(
                    Chunk(
                        stream=stream,
                        sequence=self._sequences[env],
                        version=opening.version,
                        obs={
                            name: np.concatenate([obs[env][None], reached[name][env, kept]])
                            for name, obs in opening.obs.items()
                        },
                        action=action[env, kept],
                        reward=reward[env, kept],
                        first=bool(opening.is_first[env]),
                        terminated=bool(closing.terminated[env]),
                        truncated=bool(closing.truncated[env]),
                        extras={name: extra[env, kept] for name, extra in extras.items()},
                        success=as_success(closing.success[env]),
                    )
                )
                self._sequences[env] += 1
                start = last + 1
        return chunks


def _stack(groups: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([group[name] for group in groups], 1) for name in groups[0]}
