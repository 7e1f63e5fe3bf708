"""The order in which waiting actors get their quotas."""

import asyncio

import pytest

from planfleet.common.packets import pack
from planfleet.replay.remote import RemoteReplay
from tests.fakes import make_chunk
from tests.replay.test_rollouts import make


@pytest.mark.parametrize("learner_waits_last", [False, True])
def test_actors_take_turns_when_one_quota_fills_a_rollout(learner_waits_last, monkeypatch):
    monkeypatch.setattr("planfleet.replay.remote.tune_process", lambda threads: None)
    replay, turns = RemoteReplay(), []

    async def act(actor):
        chunks = []
        while True:
            quota, _ = await replay.exchange(actor, 0, pack(chunks))
            sequence = turns.count(actor)
            turns.append(actor)
            await asyncio.sleep(0.001)
            chunks = [make_chunk(actor, 4 * sequence, quota.steps, sequence, (actor, 0, 0))]

    async def learn():
        await replay.start(lambda: make(size=4), eval_every=0)
        actors = [asyncio.create_task(act(actor)) for actor in range(3)]
        for version in range(1, 10):
            await replay.sample()
            await asyncio.sleep(0.001)
            await replay.announce([], version)
            if learner_waits_last:
                await asyncio.sleep(0)
        for actor in actors:
            actor.cancel()

    asyncio.run(asyncio.wait_for(learn(), 60))
    assert turns[:9] == [0, 1, 2] * 3
