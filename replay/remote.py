"""The replay server as a Ray actor. Whichever side is ahead waits in an unanswered call."""

import asyncio
from collections.abc import Callable, Sequence

import ray

from planfleet.common.messages import Bundle, Chunk, Permit
from planfleet.common.process import tune_process
from planfleet.common.reports import ReplayReport
from planfleet.common.specs import Arrays
from planfleet.replay.server import ReplayServer


class RemoteReplay:
    def __init__(self, make: Callable[[], ReplayServer]) -> None:
        tune_process(threads=1)
        self._server = make()
        self._changed = asyncio.Condition()
        self._weights: list[ray.ObjectRef] = []

    async def announce(self, weights: list[ray.ObjectRef]) -> None:
        """Notes the newest weights. In a list the reference is passed on, and never fetched."""
        self._weights = weights

    async def push(self, actor: int, chunks: Sequence[Chunk]) -> None:
        async with self._changed:
            self._server.push(actor, chunks)
            self._changed.notify_all()

    async def exchange(
        self, actor: int, chunks: Sequence[Chunk]
    ) -> tuple[Permit, list[ray.ObjectRef]]:
        """Trades an actor's chunks for its next permit, and tells it of the newest weights."""
        await self.push(actor, chunks)
        async with self._changed:
            await self._changed.wait_for(self._server.pacer.may_act)
            return self._server.pacer.permit(actor), self._weights

    async def sample(self) -> Bundle:
        async with self._changed:
            await self._changed.wait_for(self._server.pacer.may_update)
            self._changed.notify_all()
            return self._server.sample()

    async def work(self, seconds: float) -> tuple[ReplayReport, list[str]]:
        """Reports as the other roles do, although its work is to answer them."""
        await asyncio.sleep(seconds)
        return self._server.report(), []

    async def newest_weights(self) -> list[ray.ObjectRef]:
        return self._weights

    async def segments(self) -> list[tuple[int, int]]:
        return self._server.segments()

    async def export(self, start: int, end: int) -> Arrays:
        return self._server.export(start, end)
