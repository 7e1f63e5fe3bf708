"""Batched simulators and dm_env environments, through whole runs."""

import numpy as np
import pytest

import planfleet
from tests.envs import EPISODE, INDEX, TIME
from tests.runs.folders import logged
from tests.runs.test_any_space import train

MODES = ["NextStep", "SameStep", "Disabled"]


def collect(task, env=None, **kwargs):
    env = (env or {}) | {"kwargs": kwargs}
    actors, task = {"envs": 3}, f"tests.simulators:{task}"
    run = train(task=task, env=env, steps=90, actors=actors, eval={"episodes": 4, "envs": 3})
    return run, list(planfleet.read_episodes(run.dir))


def described(episodes, clock):
    """By (length, episode). The modes take unequal turns, so each has some that the others lack."""
    return {
        (len(e["reward"]), clock(e)[0, 0]): (clock(e), e["reward"], e["terminated"], e["truncated"])
        for e in episodes
        if (e["terminated"] or e["truncated"]) and clock(e)[0, 0] < 4
    }


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("task", "kwargs", "clock"),
    [
        ("synced", {"lengths": [1, 2, 3]}, lambda episode: episode["obs"][:, [EPISODE, TIME]]),
        ("Native", {}, lambda episode: episode["obs"]["clock"]),
    ],
)
def test_the_three_autoreset_modes_store_the_same_episodes(task, kwargs, clock, mode):
    run, episodes = collect(task, mode=mode, **kwargs)
    expected = {
        (length, number): (
            [[number, t] for t in range(length + 1)],
            np.arange(1, length + 1),
            number % 2 == 0,
            number % 2 == 1,
        )
        for length in (1, 2, 3)
        for number in range(4)
    }
    np.testing.assert_equal(described(episodes, clock), expected)
    assert sum(len(episode["reward"]) for episode in episodes) == run.summary["steps"] >= 90
    assert (run.summary["dropped_steps"], run.summary["eval_return"]) == (0, (1 + 3 + 6 + 1) / 4)


@pytest.mark.parametrize("mode", MODES)
def test_success_in_a_batch_belongs_to_the_episode_that_ended(mode):
    run, episodes = collect("Native", mode=mode)
    successes = [value for _, value in logged(run.dir, "train/success")]
    assert sum(successes) == sum(episode["terminated"] for episode in episodes)
    assert len(successes) == run.summary["episodes"]
    run, episodes = collect("synced", mode=mode, env_name="Succeeding")
    won = [e for e in episodes if len(e["reward"]) == 4 and e["obs"][0, EPISODE] % 4 == 0]
    assert sum(value for _, value in logged(run.dir, "train/success")) == len(won) > 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["nan_at", "raise_at"])
def test_a_fault_in_a_batch_is_dropped_and_no_episode_is_torn(mode, fault):
    run, episodes = collect("Native", mode=mode, **{fault: 1})
    assert run.summary["dropped_steps"] == (1 if (mode, fault) == ("Disabled", "nan_at") else 3)
    for episode in episodes:
        number, t = episode["obs"]["clock"].T
        assert (number == number[0]).all()
        assert t.tolist() == [0, *episode["reward"]] == list(range(len(t)))


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_resets_one_environment_of_a_batch_alone(mode):
    _, episodes = collect("synced", {"max_steps": 4}, mode=mode, lengths=[3, 9, 9])
    ended = [e for e in episodes if e["terminated"] or e["truncated"]]
    assert {(e["obs"][0, INDEX], len(e["reward"])) for e in ended} == {(0, 3), (1, 4), (2, 4)}
    assert all(e["obs"][0, TIME] == 0 for e in episodes)


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_a_batch_that_a_fault_has_broken_is_built_anew():
    run = train(task="tests.simulators:in_processes", steps=30, actors={"envs": 2})
    assert (run.summary["dropped_steps"], run.summary["actor_restarts"]) == (2, 0)


def test_a_batch_of_a_fixed_size_sets_actors_envs():
    run = train(task="tests.simulators:three", actors={}, eval={"episodes": 5})
    assert "  envs: 3\n" in (run.dir / "config.yaml").read_text()
    assert planfleet.resume(run.dir, steps=40).summary["steps"] >= 40


@pytest.mark.parametrize(
    ("task", "given", "message"),
    [
        ("three", {"actors": {"envs": 4}}, "actors.envs=4, but.*a batch of 3"),
        ("synced", {"env": {"action_repeat": 2}}, "env.action_repeat cannot be applied"),
        ("synced", {"env": {"subprocess": True}}, "env.subprocess cannot be applied"),
        ("synced", {"env": {"obs": "pixels"}}, "env.obs=pixels cannot be applied"),
        ("in_processes", {"env": {"kwargs": {"shared_memory": False}}}, "shared_memory=False"),
        ("Native", {"env": {"max_steps": 2}}, "env.max_steps cannot be applied"),
    ],
)
def test_what_a_batch_cannot_do_is_refused_by_name(task, given, message):
    with pytest.raises(planfleet.InputError, match=message):
        train(task=f"tests.simulators:{task}", **given)


def test_gymnasiums_own_native_batch_trains():
    run, episodes = collect("cart_poles")
    assert run.summary["episodes"]
    assert all((abs(e["obs"][0]) <= 0.05).all() and e["reward"].all() for e in episodes)


def test_a_dm_env_environment_trains_with_nested_specs_and_tells_its_endings_apart():
    run = train(task="tests.simulators:Corridor")
    first, second, *_ = planfleet.read_episodes(run.dir)
    assert run.summary["dropped_steps"] == 0
    assert first["obs"]["place"].tolist() == [0, 1, 2, 3]
    assert first["reward"].tolist() == [2, 2, 2]
    assert [(e["terminated"], e["truncated"]) for e in (first, second)] == [(1, 0), (0, 1)]
