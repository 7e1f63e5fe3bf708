from planfleet.common.packets import pack
from planfleet.common.protocols import DataNeeds
from planfleet.replay.config import ReplayConfig
from planfleet.replay.episodes import join_episodes
from planfleet.replay.pacing import Schedule
from planfleet.replay.server import ReplayServer
from tests.fakes import make_spec


def make_server(capacity=1000, window_steps=3, batch_size=64, spec=None, seed=0, **settings):
    """One that may always be sampled."""
    schedule = Schedule(10**9, 0, None, envs_per_actor=1, total_envs=1)
    needs = DataNeeds(window_steps, batch_size)
    config = ReplayConfig(capacity=capacity, **settings)
    return ReplayServer(config, spec or make_spec(), needs, schedule, seed)


def push(server, actor, chunks):
    server.push(actor, pack(chunks))


def saved(server, since=0):
    cut, segments = server.snapshot(since)
    return cut, [(segment.start, server.export(segment)) for segment in segments]


def stored_episodes(server):
    cut, rows = saved(server)
    return list(join_episodes(rows, cut, make_spec()))


def restored(server, **options):
    (cut, rows), copy = saved(server), make_server(**options)
    copy.restore(cut, server.pacer.updates)
    for segment in rows:
        copy.load(*segment)
    return copy
