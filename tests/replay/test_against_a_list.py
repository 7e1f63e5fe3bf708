"""Whatever is pushed, replay holds and samples what a plain list of its last rows would."""

from collections import defaultdict

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.fakes import make_chunk
from tests.replay.servers import make_server, push, stored_episodes

PUSHES = st.lists(
    st.tuples(
        st.integers(0, 3),  # the environment
        st.integers(1, 12),  # steps
        st.sampled_from([None, None, "terminated", "truncated", "fault"]),
        st.booleans(),  # whether it is sent twice
        st.booleans(),  # whether it ends its packet
    ),
    min_size=1,
    max_size=40,
)


class PlainReplay:
    """The last `capacity` observations, as (episode, t)."""

    def __init__(self, capacity):
        self.capacity, self.rows, self.endings = capacity, [], {}

    def add(self, episode, start, steps):
        if (episode, start) not in self.rows and steps:
            self.rows.append((episode, start))
        self.rows += [(episode, start + 1 + step) for step in range(steps)]
        self.rows = self.rows[-self.capacity :]

    def episodes(self):
        times = defaultdict(list)
        for episode, t in self.rows:
            times[episode].append(t)
        return {episode: ts for episode, ts in times.items() if len(ts) > 1}


@settings(max_examples=300)
@given(capacity=st.integers(2, 80), window=st.integers(1, 6), pushes=PUSHES)
@example(capacity=3, window=2, pushes=[(0, 1, None, False, True), (0, 3, None, False, True)])
def test_replay_equals_a_plain_list(capacity, window, pushes):
    server, plain = make_server(capacity, window, batch_size=4), PlainReplay(capacity)
    places = {env: (env, 0, 0) for env in range(4)}
    total, chunks = 0, []
    for env, steps, ending, twice, sends in pushes:
        episode, start, sequence = places[env]
        steps, ending = (0, "truncated") if ending == "fault" else (steps, ending)
        flags = {ending: True} if ending else {}
        chunks += [make_chunk(episode, start, steps, sequence, (0, 0, env), **flags)] * (1 + twice)
        plain.add(episode, start, steps)
        plain.endings[episode] = ending
        places[env] = (
            (episode + 4, 0, sequence + 1) if ending else (episode, start + steps, sequence + 1)
        )
        total += steps
        if not sends:
            continue
        push(server, 0, chunks)
        chunks = []

        expected, report = plain.episodes(), server.report()
        assert (report.steps, report.size) == (total, sum(len(ts) - 1 for ts in expected.values()))
        if expected:
            check_episodes(stored_episodes(server), expected, plain.endings)
            check_windows(server.sample(), expected, plain.endings, window)


def check_episodes(stored, expected, endings):
    assert [episode["obs"][0, 0] for episode in stored] == list(expected)
    for episode, (number, times) in zip(stored, expected.items(), strict=True):
        assert episode["obs"].tolist() == [[number, t] for t in times]
        assert episode["action"][:, 0].tolist() == times[:-1]
        assert episode["reward"].tolist() == [t + 0.5 for t in times[:-1]]
        for flag in ("terminated", "truncated"):
            assert episode[flag] == (endings[number] == flag)


def check_windows(bundle, expected, endings, window):
    for batch, index in np.ndindex(len(bundle), 4):
        obs = bundle.obs["state"][batch, :, index].astype(int).tolist()
        episode, start = obs[0]
        assert start in expected[episode][:-1]
        last, times = expected[episode][-1], range(start, start + window)
        assert obs == [[episode, min(t, last)] for t in (*times, start + window)]
        assert bundle.mask[batch, :, index].tolist() == [t < last for t in times]
        assert bundle.reward[batch, :, index].tolist() == [min(t, last - 1) + 0.5 for t in times]
        ends = [t + 1 == last and endings[episode] == "terminated" for t in times]
        assert bundle.terminated[batch, :, index].tolist() == ends
