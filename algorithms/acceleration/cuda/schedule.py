"""Shares steps out among streams, so that those which do not depend on each other overlap.

One of a small model's kernels fills only part of a GPU. A set of steps is an int, with a bit for
each.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple


class Use(NamedTuple):
    """The buffers of one step."""

    reads: set[int]
    writes: set[int]


class Turn(NamedTuple):
    """The stream of one step, the steps that it waits for, and the buffers that it frees."""

    stream: int
    waits: list[int]
    """The steps on other streams that must end first."""
    frees: list[int]
    """Buffers that this stream made, and whose every use is over when this step starts."""


def schedule(uses: Sequence[Use], kept: Collection[int], streams: int) -> list[Turn]:
    last_use = {buffer: step for step, use in enumerate(uses) for buffer in use.reads | use.writes}
    writer, users = dict[int, int](), defaultdict[int, int](int)
    tails, held = [-1] * streams, [set[int]() for _ in range(streams)]
    done_with = {-1: 0}  # Each step, and all that have ended when it has.
    turns = []
    for step, (reads, writes) in enumerate(uses):
        needs = {writer[buffer] for buffer in reads if buffer in writer}
        needs.update(other for buffer in writes for other in _members(users[buffer]))
        stream = _choose(tails, needs, done_with)
        before, waits = done_with[tails[stream]], []
        for other in sorted(needs, reverse=True):
            if not before >> other & 1:
                before |= done_with[other]
                waits.append(other)

        frees = [own for own in held[stream] if last_use[own] < step and not users[own] & ~before]
        held[stream].difference_update(frees)
        for buffer in reads | writes:
            if not users[buffer] and buffer not in kept:
                held[stream].add(buffer)
            users[buffer] |= 1 << step
        writer |= dict.fromkeys(writes, step)
        tails[stream], done_with[step] = step, before | 1 << step
        turns.append(Turn(stream, waits, frees))
    return turns


def _choose(tails: list[int], needs: set[int], done_with: dict[int, int]) -> int:
    """A stream whose last step it must wait for anyway, or else the one left alone for longest."""
    awaited = [
        tail for tail in tails if tail >= 0 and any(done_with[own] >> tail & 1 for own in needs)
    ]
    return tails.index(max(awaited, default=min(tails)))


def _members(steps: int) -> list[int]:
    found = []
    while steps:
        found.append(steps.bit_length() - 1)
        steps ^= 1 << found[-1]
    return found
