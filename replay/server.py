"""The replay server: joins chunks into episodes, and hands out batches and permits."""

from collections.abc import Sequence
from dataclasses import dataclass

from planfleet.common.messages import Bundle, Chunk, Stream
from planfleet.common.protocols import DataNeeds
from planfleet.common.reports import EpisodeEnd, ReplayReport
from planfleet.common.specs import Arrays, TaskSpec
from planfleet.replay.config import ReplayConfig, columns
from planfleet.replay.pacing import Pacer, Schedule
from planfleet.replay.sampling import Sampler
from planfleet.replay.storage import Storage

# Batches travel in bundles, since a call costs more than a small batch does.
_BUNDLE_BATCHES = 16
_BUNDLE_BYTES = 16 * 2**20
_SEGMENT_BYTES = 32 * 2**20


@dataclass
class _OpenEpisode:
    tail: int | None = None
    total_reward: float = 0.0
    length: int = 0


class ReplayServer:
    def __init__(
        self, config: ReplayConfig, spec: TaskSpec, needs: DataNeeds, schedule: Schedule, seed: int
    ) -> None:
        row = columns(spec, needs.extras)
        self.pacer = Pacer(schedule)
        self._storage = Storage(config.capacity, row)
        self._sampler = Sampler(self._storage, needs, spec.frame_stack, seed)
        self._open: dict[Stream, _OpenEpisode] = {}
        self._next_sequence: dict[Stream, int] = {}
        self._incarnations: dict[int, int] = {}
        self._ended: list[EpisodeEnd] = []
        self._task_terminates = False

        row_bytes = sum(array.nbytes for array in row.values())
        batch_bytes = row_bytes * spec.frame_stack * (needs.window_steps + 1) * needs.batch_size
        self._bundle_batches = min(max(_BUNDLE_BYTES // batch_bytes, 1), _BUNDLE_BATCHES)
        self._segment_rows = max(_SEGMENT_BYTES // row_bytes, 1)

    def push(self, actor: int, chunks: Sequence[Chunk]) -> None:
        """Stores what an actor made of its permit. A chunk seen before is ignored."""
        self.pacer.release(actor)
        for chunk in chunks:
            if self._admit(chunk):
                self.pacer.steps += chunk.steps
                self._store(chunk)

    def sample(self) -> Bundle:
        """Call only while `pacer.may_update()`."""
        batches = self.pacer.take_batches(self._bundle_batches)
        return self._sampler.sample(batches, self._task_terminates)

    def report(self) -> ReplayReport:
        ended, self._ended = self._ended, []
        return ReplayReport(self.pacer.steps, self._storage.steps, ended, self.pacer.updates_due)

    def segments(self) -> list[tuple[int, int]]:
        """Ranges of positions that cover the live rows, each small enough to send and save."""
        start, end, size = self._storage.start, self._storage.end, self._segment_rows
        return [(first, min(first + size, end)) for first in range(start, end, size)]

    def export(self, start: int, end: int) -> Arrays:
        return self._storage.export(start, end)

    def _admit(self, chunk: Chunk) -> bool:
        """Whether the chunk is new. A replaced actor's open episodes end as truncated."""
        stream = chunk.stream
        latest = self._incarnations.setdefault(stream.actor, stream.incarnation)
        if stream.incarnation > latest:
            self._incarnations[stream.actor] = stream.incarnation
            for abandoned in [other for other in self._open if other.actor == stream.actor]:
                self._abandon(abandoned)
        expected = self._next_sequence.get(stream, 0)
        if stream.incarnation < latest or chunk.sequence < expected:
            return False
        if chunk.sequence > expected and stream in self._open:
            self._abandon(stream)  # A chunk was lost: what follows must not join what came before.
        self._next_sequence[stream] = chunk.sequence + 1
        return True

    def _abandon(self, stream: Stream) -> None:
        self._storage.truncate(self._open.pop(stream).tail)

    def _store(self, chunk: Chunk) -> None:
        episode = self._open.setdefault(chunk.stream, _OpenEpisode())
        if chunk.steps:
            episode.tail = self._storage.append(chunk, episode.tail)
        else:
            self._storage.truncate(episode.tail)
        episode.total_reward += float(chunk.reward.sum())
        episode.length += chunk.steps
        self._task_terminates |= chunk.terminated
        if chunk.last:
            del self._open[chunk.stream]
            if episode.length:
                self._ended.append(
                    EpisodeEnd(self.pacer.steps, episode.total_reward, episode.length)
                )
