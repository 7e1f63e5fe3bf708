"""Learners that share their updates through Gloo, here in threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch.distributed as dist

import planfleet
from planfleet import InputError
from planfleet.learner.learner import Learner

QUICK = {"task": "tests.untidy:Everything", "preset": "tiny", "compile": False, "actors.envs": 2}
QUICK |= {"eval.episodes": 0, "steps": 48, "runtime": "inline", "learner.device": "cpu"}
PACED = {"warmup_steps": 40, "updates_per_step": 0.125}
OWN = {
    "tdmpc2": PACED | {"tdmpc2": {"batch_size": 12, "dropout": 0.1, "candidates": 12}},
    "planet": PACED | {"planet": {"batch_size": 6, "window_steps": 4, "candidates": 12}},
    "sac": PACED | {"sac": {"batch_size": 12}, "replay.augment": ["shift"]},
    "ppo": {"ppo": {"batch_size": 12, "rollout_steps": 24, "epochs": 2, "target_kl": 1e-4}},
    "poca": {
        "task": "tests.teams.envs:Shifts",
        "poca": {"batch_size": 12, "rollout_steps": 24, "epochs": 2},
    },
}


@pytest.fixture
def recorded(monkeypatch):
    """Trains one learner. Returns what makes another like it, and the bundles that it had."""

    def train(**settings):
        made, bundles = [], []
        with monkeypatch.context() as patch:
            init, receive = Learner.__init__, Learner.receive
            patch.setattr(Learner, "__init__", lambda *a, **k: made.append((a, k)) or init(*a, **k))
            patch.setattr(Learner, "receive", lambda own, b: bundles.append(b) or receive(own, b))
            planfleet.train(**QUICK | settings)
        [((_, *arguments), options)] = made
        return lambda: Learner(*arguments, **options), bundles

    return train


def learn(make, bundles, count, updates=99):
    """Returns each learner's state and report."""
    learners, store = [make() for _ in range(count)], dist.HashStore()

    def work(rank):
        learner = learners[rank]
        if count > 1:
            learner.group = dist.ProcessGroupGloo(store, rank, count)
        for bundle in bundles:
            learner.receive(bundle)
            while learner.has_batch and learner.updates < updates:
                learner.update()
        return learner.state(), learner.report()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize(
    ("algorithm", "count", "more"),
    [
        *((name, 2, {}) for name in OWN),
        ("tdmpc2", 3, {"task": "Pendulum-v1,InvertedPendulum-v5"}),
        *(
            (name, 2, {"rewards.rnd": {"strength": 0.1, "batch_size": 8}})
            for name in ("tdmpc2", "sac")
        ),
    ],
)
def test_they_make_the_updates_of_one_and_stay_equal(algorithm, count, more, recorded):
    make, bundles = recorded(algorithm=algorithm, **OWN[algorithm] | more)
    assert not all(bundle.mask.all() for bundle in bundles) or algorithm in ("sac", "ppo", "poca")
    [(alone, report)], [(first, shared), *others] = (learn(make, bundles, n) for n in (1, count))
    assert report.updates >= 2
    assert shared.metrics == pytest.approx(report.metrics, rel=1e-3, abs=1e-5)
    # Adam magnifies the rounding of a gradient that should be zero, such as one before a norm.
    for name in (
        name for name, array in alone.items() if array.size == 1 and "exp_avg" not in name
    ):
        np.testing.assert_allclose(first[name], alone[name], rtol=1e-3, atol=1e-5, err_msg=name)
    [(one, _)], [(shared, _), *_] = (learn(make, bundles[:1], n, updates=1) for n in (1, count))
    gradients = [
        np.concatenate([state[name].ravel() for name in one if name.endswith("exp_avg")])
        for state in (one, shared)
    ]
    assert np.linalg.norm(np.subtract(*gradients)) < 1e-4 * np.linalg.norm(gradients[0])
    for state, _ in others:
        np.testing.assert_equal(state, first)


def test_an_update_that_one_would_skip_is_skipped_by_all(recorded):
    make, bundles = recorded(task="Pendulum-v1", **OWN["tdmpc2"])
    bundles[0].action[1, :, -1] = np.nan  # In the second learner's share.
    (first, report), (second, other) = learn(make, bundles, 2)
    assert (report.skipped_updates, other.skipped_updates) == (1, 1)
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"runtime": "inline"}, "learner.count has no effect with runtime=inline"),
        ({"tdmpc2.batch_size": 7}, "cannot split a batch of 7"),
        ({"algorithm": "examples.td3:TD3", "preset": "auto"}, "does not split its updates"),
    ],
)
def test_a_run_that_cannot_be_split_is_refused(settings, message):
    given = {"task": "Pendulum-v1", "runtime": "ray", "learner.count": 2}
    with pytest.raises(InputError, match=message):
        planfleet.train(**QUICK | given | settings)
