"""The replay server as a Ray actor. Whichever side is ahead waits in an unanswered call."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

import ray

from planfleet.common.arrays import Arrays
from planfleet.common.messages import Bundle, ReplaySnapshot, StepQuota
from planfleet.common.packets import Packet
from planfleet.common.process import tune_process
from planfleet.common.reports import ReplayReport
from planfleet.replay.milestones import Milestone, Milestones
from planfleet.replay.pacing import Schedule
from planfleet.replay.server import ReplayServer


class RemoteReplay:
    """A `ReplayServer` in a Ray actor.

    Every role can reach it, so it also passes on the newest weights, and who is in a pause.
    """

    def __init__(self) -> None:
        self._paused_until: dict[str, float] = {}  # An actor may pause before this has started.

    async def start(self, make: Callable[[], ReplayServer], eval_every: int = 0) -> None:
        tune_process(threads=None)
        self._server = make()
        self._changed = asyncio.Condition()
        self._queue: deque[tuple[int, int]] = deque()
        self._weights: list[ray.ObjectRef] = []
        self._milestones = Milestones[list[ray.ObjectRef]](eval_every)

    async def announce(self, weights: list[ray.ObjectRef], version: int) -> None:
        """Notes the newest weights. In a list the reference is passed on, and never fetched."""
        async with self._changed:
            self._weights, self._server.pacer.published = weights, version
            self._note_milestone()
            self._changed.notify_all()

    async def newest_weights(self) -> list[ray.ObjectRef]:
        return self._weights

    async def milestone(self, after: int, skips: bool) -> Milestone[list[ray.ObjectRef]] | None:
        return self._milestones.take(after, skips)

    def _note_milestone(self) -> None:
        """An offline run has no steps, and its clock counts updates."""
        pacer = self._server.pacer
        if self._weights:
            clock = pacer.steps if pacer.schedule.steps else pacer.published
            self._milestones.note(clock, self._weights)

    async def note_pause(self, worker: str, paused: bool) -> None:
        self._paused_until[worker] = math.inf if paused else time.monotonic()

    async def has_paused(self, worker: str, seconds: float) -> bool:
        """Whether it is in a pause, or was within the last `seconds`."""
        return time.monotonic() - self._paused_until.get(worker, -math.inf) < seconds

    async def push(self, actor: int, incarnation: int, packet: Packet) -> None:
        async with self._changed:
            if not self._server.is_retired(actor, incarnation):
                self._server.push(actor, packet)
                self._note_milestone()
                self._changed.notify_all()

    async def exchange(
        self, actor: int, incarnation: int, packet: Packet
    ) -> tuple[StepQuota, list[ray.ObjectRef]]:
        """Trades an actor's chunks for its next quota, and tells it of the newest weights.

        Quotas go out in the order of asking, or one actor could take all when they are scarce.
        """
        server, queue, asker = self._server, self._queue, (actor, incarnation)
        await self.push(actor, incarnation, packet)
        async with self._changed:
            queue.append(asker)
            try:
                while not server.is_retired(actor, incarnation):
                    if queue[0] == asker and server.pacer.may_act():
                        return server.pacer.quota(actor), self._weights
                    await self._changed.wait()
            finally:
                queue.remove(asker)
                self._changed.notify_all()
        return StepQuota(steps=0, random=True), []

    async def retire(self, actor: int, incarnation: int) -> bool:
        async with self._changed:
            self._changed.notify_all()
            return self._server.retire(actor, incarnation)

    async def reschedule(self, schedule: Schedule) -> None:
        async with self._changed:
            self._server.pacer.schedule = schedule
            self._changed.notify_all()

    async def sample(self) -> Bundle:
        async with self._changed:
            await self._changed.wait_for(self._server.may_sample)
            self._changed.notify_all()
            return self._server.sample()

    async def report(self) -> ReplayReport:
        return self._server.report()

    async def snapshot(self, saved_until: int) -> tuple[ReplayReport, ReplaySnapshot, list[range]]:
        return self._server.report(), *self._server.snapshot(saved_until)

    async def export(self, segment: range) -> Arrays:
        return self._server.export(segment)

    async def restore(self, snapshot: ReplaySnapshot, updates: int) -> None:
        self._server.restore(snapshot, updates)

    async def load(self, position: int, rows: Arrays) -> None:
        self._server.load(position, rows)

    async def add_data_set(self, packet: Packet) -> None:
        self._server.add_data_set(packet)
