"""The replay server: joins chunks into episodes, and hands out batches and quotas."""

from dataclasses import dataclass, replace

from planfleet.common.arrays import Arrays
from planfleet.common.errors import InputError
from planfleet.common.messages import Bundle, ReplaySnapshot, Stream
from planfleet.common.packets import Header, Packet
from planfleet.common.protocols import DataNeeds
from planfleet.common.reports import EpisodeEnd, ReplayReport
from planfleet.common.specs import TaskSpec
from planfleet.replay.config import DataSetShare, ReplayConfig, check_fits, columns, row_bytes
from planfleet.replay.pacing import Pacer, Schedule
from planfleet.replay.rollouts import RolloutPacer, window_starts
from planfleet.replay.sampling import Sampler, side_by_side
from planfleet.replay.storage import Chain, Storage

# Batches travel in bundles, since a call costs more than a small batch does.
_BUNDLE_BATCHES = 16
_BUNDLE_BYTES = 16 * 2**20
_SEGMENT_BYTES = 32 * 2**20


@dataclass
class _OpenEpisode(Chain):
    """An episode that has not ended yet, with its totals so far."""

    total_reward: float = 0.0
    length: int = 0


class ReplayServer:
    """Stores the steps that actors push, samples batches, and paces both sides."""

    def __init__(
        self,
        config: ReplayConfig,
        spec: TaskSpec,
        needs: DataNeeds,
        schedule: Schedule,
        seed: int,
        data_sets: DataSetShare | None = None,
    ) -> None:
        row = columns(spec, needs.extras)
        rollouts = needs.rollouts if schedule.steps else None
        self._rollouts = RolloutPacer(schedule, rollouts) if rollouts else None
        self.pacer = self._rollouts or Pacer(schedule)
        check_fits(config.capacity, row)
        share, kept_rows = data_sets or (0.0, 0)
        self._storage = Storage(max(config.capacity - kept_rows, 2), row)
        self._kept = Storage(kept_rows, row) if share else None
        self._windows, self._window_steps, self._share = needs.batch_size, needs.window_steps, share
        self._kept_windows = max(round(share * needs.batch_size), 1)
        self._sampler = Sampler(needs, spec, seed, data_sets is not None, config.hindsight)
        self._recency = config.recency
        self._open: dict[Stream, _OpenEpisode] = {}
        self._next_sequence: dict[Stream, int] = {}
        self._retired: dict[int, int] = {}
        self._ended: list[EpisodeEnd] = []
        self._rollout_lags: list[int] = []
        self._episode_count = 0
        self._task_terminates = False

        each = row_bytes(spec, needs.extras)
        batch_bytes = each * (needs.window_steps + spec.frame_stack) * needs.batch_size
        self._bundle_batches = min(max(_BUNDLE_BYTES // batch_bytes, 1), _BUNDLE_BATCHES)
        self._segment_rows = max(_SEGMENT_BYTES // each, 1)

    def push(self, actor: int, packet: Packet) -> None:
        """Stores what an actor made of its quota. A chunk seen before is ignored."""
        self.pacer.release(actor)
        pieces = []
        for chunk in filter(self._admit, packet.headers()):
            episode = self._count(chunk)
            if chunk.steps:
                pieces.append((chunk.first_row, chunk.steps, episode))
        self._storage.append(packet.rows, pieces)

    def add_data_set(self, packet: Packet) -> None:
        """Stores whole episodes of a data set. They are no steps of the run's."""
        episodes = list(packet.headers())
        self._task_terminates |= any(episode.terminated for episode in episodes)
        pieces = [(episode.first_row, episode.steps, Chain()) for episode in episodes]
        (self._kept or self._storage).append(packet.rows, pieces)

    def retire(self, actor: int, incarnation: int) -> bool:
        """Ends an actor's open episodes, and takes no more from it. Returns if it gave anything."""
        self._retired[actor] = incarnation
        self.pacer.release(actor)
        streams = [stream for stream in self._next_sequence if stream.actor == actor]
        for stream in streams:
            del self._next_sequence[stream]
            self._open.pop(stream, None)
        return bool(streams)

    def is_retired(self, actor: int, incarnation: int) -> bool:
        return incarnation <= self._retired.get(actor, -1)

    def may_sample(self) -> bool:
        has_rows = self._kept is not None or self._storage.end > self._storage.start
        return self.pacer.may_update() and has_rows

    def sample(self) -> Bundle:
        """Call only while `may_sample`."""
        progress, rollouts = self.pacer.progress, self._rollouts
        bundle = self._take_rollout(rollouts) if rollouts and rollouts.has_begun else self._draw()
        return replace(bundle, progress=progress)

    def report(self) -> ReplayReport:
        ended, lags, self._ended, self._rollout_lags = self._ended, self._rollout_lags, [], []
        pacer, size = self.pacer, self._storage.steps + (self._kept.steps if self._kept else 0)
        return ReplayReport(pacer.steps, size, ended, pacer.updates_due, self._episode_count, lags)

    def snapshot(self, saved_until: int) -> tuple[ReplaySnapshot, list[range]]:
        """Replay as it is now, and the rows to save, in segments small enough to send."""
        start, end, size = self._storage.start, self._storage.end, self._segment_rows
        firsts = range(max(start, saved_until), end, size)
        segments = [range(first, min(first + size, end)) for first in firsts]
        self._storage.hold(segments)
        snapshot = ReplaySnapshot(
            start=start,
            end=end,
            open_rows=[e.tail for e in self._open.values() if e.tail is not None],
            steps=self.pacer.steps,
            episodes=self._episode_count,
            updates_earned=self.pacer.updates_earned,
            task_terminates=self._task_terminates,
            rng=dict(self._sampler.rng.bit_generator.state),
            rollouts=dict(self._rollouts.beginnings) if self._rollouts else {},
        )
        return snapshot, segments

    def export(self, segment: range) -> Arrays:
        return self._storage.export(segment)

    def restore(self, snapshot: ReplaySnapshot, updates: int) -> None:
        """Goes on from a snapshot, after that many `updates`. `load` brings the rows."""
        self._storage.reopen(snapshot.start, snapshot.end)
        self.pacer.restore(snapshot.steps, updates, snapshot.updates_earned)
        if self._rollouts:
            self._rollouts.reopen(snapshot.rollouts, snapshot.end)
        self._episode_count, self._task_terminates = snapshot.episodes, snapshot.task_terminates
        self._sampler.rng.bit_generator.state = snapshot.rng

    def load(self, position: int, rows: Arrays) -> None:
        self._storage.load(position, rows)

    def _draw(self) -> Bundle:
        """Kept data fills batches alone until the ring has steps."""
        batches = self.pacer.take_batches(self._bundle_batches)

        def of(storage: Storage, windows: int) -> Bundle:
            recency = 1.0 if storage is self._kept else self._recency
            return self._sampler.sample(storage, batches, windows, self._task_terminates, recency)

        if self._kept is None:
            return of(self._storage, self._windows)
        if not self._storage.steps or not (others := self._windows - self._kept_windows):
            return of(self._kept, self._windows)
        return side_by_side(of(self._kept, self._kept_windows), of(self._storage, others))

    def _take_rollout(self, pacer: RolloutPacer) -> Bundle:
        """Any kept data has its share of the windows."""
        storage, updates, terminates = self._storage, pacer.updates, self._task_terminates
        starts = window_starts(storage, pacer.take_rollout(storage.end), self._window_steps)
        if (rollout := self._sampler.tile(storage, starts, terminates)) is None:
            raise InputError(f"replay.capacity={storage.capacity} cannot hold a rollout. Raise it.")
        versions = storage.read("version", starts + storage.read("ahead", starts))
        self._rollout_lags.append(updates - int(versions.min()))
        if self._kept is None:
            return rollout
        windows = max(round(len(starts) * self._share / (1 - self._share)), 1)
        return side_by_side(self._sampler.sample(self._kept, 1, windows, terminates), rollout)

    def _admit(self, chunk: Header) -> bool:
        """Whether the chunk is new."""
        stream = chunk.stream
        expected = self._next_sequence.get(stream, 0)
        if self.is_retired(stream.actor, stream.incarnation) or chunk.sequence < expected:
            return False
        if chunk.sequence > expected:  # One was lost: what follows must not join what came before.
            self._open.pop(stream, None)
        self._next_sequence[stream] = chunk.sequence + 1
        return True

    def _count(self, chunk: Header) -> _OpenEpisode:
        """Returns its episode."""
        if (episode := self._open.get(chunk.stream)) is None:
            episode = self._open[chunk.stream] = _OpenEpisode()
        self.pacer.steps += chunk.steps
        episode.total_reward += chunk.total_reward
        episode.length += chunk.steps
        self._task_terminates |= chunk.terminated
        if chunk.last:
            del self._open[chunk.stream]
            if episode.length:
                self._episode_count += 1
                totals = self.pacer.steps, episode.total_reward, episode.length
                self._ended.append(EpisodeEnd(*totals, chunk.success, chunk.task))
        return episode
