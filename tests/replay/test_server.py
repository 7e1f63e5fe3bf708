import tracemalloc
from collections import Counter

import numpy as np
import pytest

from planfleet import InputError
from planfleet.replay.storage import Storage
from tests.fakes import make_chunk, make_spec
from tests.replay.servers import make_server, push, restored, saved, stored_episodes


def times(episode):
    return episode["obs"][:, 1].tolist()


def assert_contiguous(bundle):
    episode, t = np.moveaxis(bundle.obs["state"], -1, 0)
    assert bundle.mask[:, 0].all()
    assert (episode == episode[:, :1]).all()
    assert (np.diff(t, axis=1) == bundle.mask).all()
    assert (bundle.action[..., 0] == t[:, :-1])[bundle.mask].all()


def test_interleaved_chunks_join_into_whole_episodes_with_exact_returns():
    server = make_server()
    push(server, 0, [make_chunk(0, 0, 2), make_chunk(1, 0, 1, stream=(0, 0, 1))])
    push(server, 0, [make_chunk(1, 1, 1, 1, (0, 0, 1)), make_chunk(0, 2, 3, 1, terminated=True)])
    ended, still_open = stored_episodes(server)
    assert (times(ended), ended["terminated"], ended["truncated"]) == (
        [0, 1, 2, 3, 4, 5],
        True,
        False,
    )
    assert (times(still_open), still_open["terminated"], still_open["truncated"]) == (
        [0, 1, 2],
        False,
        False,
    )
    report = server.report()
    assert (report.steps, report.size, report.episodes) == (7, 7, [(7, 12.5, 5, None, None)])
    assert server.report().episodes == []


def test_a_retried_push_is_stored_once():
    server, chunks = make_server(), [make_chunk(0, 0, 2), make_chunk(0, 2, 2, 1, truncated=True)]
    push(server, 0, chunks[:1])
    push(server, 0, chunks)
    push(server, 0, chunks)
    assert [times(episode) for episode in stored_episodes(server)] == [[0, 1, 2, 3, 4]]
    assert server.report().steps == 4


def test_a_replaced_actors_open_episode_ends_as_truncated_and_its_late_chunks_are_ignored():
    server = make_server()
    push(server, 0, [make_chunk(0, 0, 2)])
    push(server, 1, [make_chunk(1, 0, 2, stream=(1, 0, 0))])
    assert server.retire(0, incarnation=0)
    assert not server.retire(2, incarnation=0)
    push(server, 0, [make_chunk(2, 0, 2, stream=(0, 1, 0))])
    push(server, 0, [make_chunk(0, 2, 2, 1)])
    episodes = stored_episodes(server)
    assert [(len(e["reward"]), e["truncated"]) for e in episodes] == [
        (2, True),
        (2, False),
        (2, False),
    ]


def test_chunks_on_either_side_of_a_lost_one_are_not_joined():
    server = make_server()
    push(server, 0, [make_chunk(0, 0, 2), make_chunk(0, 4, 2, sequence=2)])
    assert [times(episode) for episode in stored_episodes(server)] == [[0, 1, 2], [4, 5, 6]]


def test_windows_stay_contiguous_as_37_step_episodes_and_then_a_huge_one_wrap_around():
    server, sequence = make_server(capacity=100), 0
    for episode, length in enumerate([37] * 12 + [350]):
        for start in range(0, length, 10):
            steps = min(10, length - start)
            push(
                server,
                0,
                [make_chunk(episode, start, steps, sequence, truncated=start + steps == length)],
            )
            sequence += 1
            assert_contiguous(server.sample())
    assert [times(episode) for episode in stored_episodes(server)] == [list(range(251, 351))]


def test_every_step_starts_a_window_equally_often_even_in_one_step_episodes():
    server = make_server(batch_size=4096)
    push(
        server,
        0,
        [make_chunk(n, 0, steps, n, terminated=True) for n, steps in enumerate([1, 3, 20, 50])],
    )
    starts = Counter(map(tuple, server.sample().obs["state"][:, 0].reshape(-1, 2).tolist()))
    assert len(starts) == 74
    assert list(starts.values()) == pytest.approx([starts.total() / 74] * 74, rel=0.15)


def test_recency_favours_the_newest_steps_of_a_ring_and_leaves_none_out():
    server = make_server(capacity=801, batch_size=4096, recency=3)
    push(server, 0, [make_chunk(0, 0, 2000)])
    starts = server.sample().obs["state"][:, 0, :, 1]
    assert set(starts.flat) == set(range(1200, 2000))
    assert (starts >= 1900).mean() == pytest.approx(0.5, abs=0.07)


def test_a_termination_is_flagged_on_its_own_step_at_every_place_in_a_window():
    server = make_server()
    push(server, 0, [make_chunk(0, 0, 6, truncated=True)])
    assert not server.sample().task_terminates
    push(server, 0, [make_chunk(1, 0, 6, 1, terminated=True)])
    bundle = server.sample()
    reaches_end = (bundle.obs["state"][:, 1:] == (1, 6)).all(-1) & bundle.mask
    assert bundle.task_terminates
    assert (bundle.terminated == reaches_end).all()
    assert bundle.terminated.any((0, 2)).all()


@pytest.mark.parametrize("capacity", [1000, 23])
def test_painted_frames_are_stacked_as_the_actor_saw_them_at_the_start_and_after_eviction(capacity):
    server = make_server(capacity, spec=make_spec((4, 4, 2), dtype="uint8", frame_stack=3))
    for sequence in range(12):
        chunk = make_chunk(
            sequence // 3, sequence % 3 * 5, 5, sequence, truncated=sequence % 3 == 2
        )
        chunk.obs["state"] = np.tile(chunk.obs["state"][:, None, None], (1, 4, 4, 1)).astype(
            np.uint8
        )
        push(server, 0, [chunk])
        stacks = server.sample().obs["state"]
        episode, t = np.moveaxis(stacks[:, :3, :, 3, 3].swapaxes(1, 2).astype(int), -1, 0)
        assert stacks.dtype == np.uint8
        assert (episode == episode[..., -1:]).all()
        assert (t == np.maximum(t[..., -1:] + [-2, -1, 0], 0)).all()
        assert (t[..., -1] == 0).any()


def test_a_batch_does_the_same_work_with_ten_thousand_steps_stored_as_with_ten_million(monkeypatch):
    rows_read, read = [], Storage.read
    monkeypatch.setattr(
        Storage, "read", lambda s, n, at: rows_read.append(at.size) or read(s, n, at)
    )

    def work(chunks):
        server = make_server(capacity=10_001_000)
        for number in range(chunks):
            push(server, 0, [make_chunk(number, 0, 10_000, number, truncated=True)])
        rows_read.clear()
        tracemalloc.start()
        server.sample()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return sum(rows_read), peak

    (few_rows, few_bytes), (many_rows, many_bytes) = work(1), work(1000)
    assert many_rows == few_rows
    assert many_bytes < 1.5 * few_bytes


def test_five_million_images_are_refused_with_their_size_on_a_small_machine(monkeypatch):
    monkeypatch.setattr("planfleet.replay.config.memory_bytes", lambda: 16 * 10**9)
    with pytest.raises(InputError, match=r"5,000,000 needs 61\.6 GB.*has 16\.0 GB. Try replay"):
        make_server(5_000_000, spec=make_spec((64, 64, 3), dtype="uint8"))


def test_a_replay_too_small_for_one_stack_says_so():
    server = make_server(capacity=2, spec=make_spec(frame_stack=4))
    push(server, 0, [make_chunk(0, 0, 9)])
    with pytest.raises(InputError, match=r"replay\.capacity=2 is too small"):
        server.sample()


def filled(capacity, episodes=9):
    server = make_server(capacity)
    for number in range(episodes):
        push(server, 0, [make_chunk(number, 0, 10, number, terminated=True)])
    return server


def test_a_restored_replay_samples_what_the_original_would_have():
    server = filled(capacity=50)
    server.sample()
    ours, theirs = restored(server, capacity=50, seed=7).sample(), server.sample()
    assert (ours.obs["state"] == theirs.obs["state"]).all()
    assert ours.task_terminates


@pytest.mark.parametrize(("capacity", "episodes"), [(22, [7, 8]), (500, [5, 6, 7, 8])])
def test_replay_is_restored_at_any_capacity(capacity, episodes):
    server = restored(filled(capacity=44), capacity=capacity)
    assert [episode["obs"][0, 0] for episode in stored_episodes(server)] == episodes
    assert (server.report().size, server.report().steps) == (10 * len(episodes), 90)
    push(server, 0, [make_chunk(9, 0, 10, stream=(0, 1, 0))])
    assert_contiguous(server.sample())


def test_a_cut_brings_only_new_rows_even_if_the_ring_overtakes_them_before_they_are_saved():
    server = filled(capacity=30, episodes=2)
    first, _ = saved(server)
    push(server, 0, [make_chunk(2, 0, 4, 2)])
    _, [segment] = server.snapshot(first.end)
    push(server, 0, [make_chunk(2, 4, 100, 3)])
    assert server.export(segment)["obs/state"].tolist() == [[2, t] for t in range(5)]
