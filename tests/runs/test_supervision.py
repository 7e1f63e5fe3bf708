"""Roles that fail, come and go while a run goes on."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import planfleet
from planfleet.commands.status import describe
from planfleet.deploy.store.policy_file import read_policy
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.deploy.store.requests import ask_to_scale
from tests.envs import INDEX
from tests.fakes import UNIT
from tests.runs.folders import assert_sound, logged, role, summary, wait_until

RUN = Path("run")
only_on_ray = pytest.mark.parametrize("runtime", ["ray"], indirect=True)
only_inline = pytest.mark.parametrize("runtime", ["inline"], indirect=True)


def train_while(steer, train, **settings):
    """Trains until `steer`, in another thread, has returned."""

    def steer_and_stop():
        try:
            steer()
        finally:
            if summary(RUN)["status"] == "running":
                os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor() as pool:
        steering = pool.submit(steer_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(run_dir=RUN, steps=10**9, warmup_steps=100, **settings)
        steering.result()


def until(condition):
    def is_running():
        assert not (RUN / "summary.json").exists() or summary(RUN)["status"] == "running"

    return wait_until(RUN, condition, is_running)


@only_on_ray
def test_a_hung_actor_is_named_and_replaced_by_one_with_the_weights_and_new_seeds(train, capsys):
    fault = {"how": "hang", "at": 700, "pause_at": 500}
    run = train(
        task="tests.envs:Faulty",
        env={"kwargs": fault},
        actors={"envs": 1, "timeout_seconds": 3},
        warmup_steps=50,
    )
    assert "Actor 0 failed: it was silent for" in capsys.readouterr().err
    assert (run.summary["actor_restarts"], run.summary["updates"]) == (1, 1000)
    episodes = assert_sound(run.dir)
    [before, after] = [n for n, episode in enumerate(episodes) if episode["obs"][0, 1] == 0]
    assert episodes[after]["action"][0, 0] / UNIT > 500 > before


@only_on_ray
def test_roles_are_killed_in_turn_and_the_run_goes_on_soundly(train, capsys):
    def kill(name, found):
        os.kill(role(found, name)["pid"], signal.SIGKILL)

    def steer():
        until(lambda s: s["updates"] and role(s, "evaluator")["pid"])
        found = until(lambda s: s["checkpoint_steps"] and s["actors"] == 2)
        other = role(found, "actor 1")["pid"]
        kill("actor 0", found)
        kill("evaluator", found)
        found = until(lambda s: s["actor_restarts"] == 1 and s["actors"] == 2)
        assert role(found, "actor 1")["pid"] == other
        assert role(found, "actor 0")["restarts"] == 1
        found = until(lambda s: s["eval_steps"] and s["eval_steps"] > found["steps"])
        kill("replay server", found)  # `test_cluster.py` kills the learner.
        until(lambda s: s["restores"] and s["phase"] == "training" and s["steps"] > found["steps"])

    train_while(
        steer,
        train,
        actors={"count": 2, "envs": 2},
        env={"kwargs": {"delay": 0.002}},
        eval={"episodes": 1, "every": 200},
        checkpoint={"every_seconds": 1},
    )
    notes = capsys.readouterr().err
    for name in ("Actor 0", "The evaluator", "The replay server"):
        assert notes.count(f"{name} failed: its process or its node was lost.") == 1
    assert_sound(RUN)
    report = summary(RUN)
    assert latest_checkpoint(RUN).learner_state()["version"] == report["updates"]
    assert 0 <= report["steps"] - report["updates"] <= 3 * 4 * 32


@only_inline
def test_an_environment_that_kills_its_own_process_costs_only_its_actor(train):
    fault = {"how": "exit", "at": 600}
    env = {"kwargs": fault, "subprocess": True}
    run = train(task="tests.envs:Faulty", env=env, actors={"envs": 1}, steps=1300)
    assert (run.summary["actor_restarts"], run.summary["steps"]) == (2, 1300)
    assert_sound(run.dir)


@pytest.mark.slow
def test_scaling_up_and_down_loses_no_finished_episode_and_keeps_the_ratio(train, runtime):
    def steer():
        until(lambda s: s["updates"])
        for count in (6, 1):
            ask_to_scale(RUN, count)
            found = until(
                lambda s, count=count: (s["actors"], len(s["roles"])) == (count, count + 2)
            )
            until(lambda s, old=found: s["steps"] > old["steps"] + 1000)
        lines = describe(RUN).splitlines()
        assert lines[0] == "run: running (training)"
        assert lines[-4].split() == ["role", "phase", "node", "pid", "lag", "restarts"]
        assert lines[-1].split()[:3] == ["actor", "0", "working"]
        with pytest.raises(planfleet.InputError, match="at least 1"):
            ask_to_scale(RUN, 0)

    log = Path("ended").absolute()
    # The learner reports once a second, so a second's steps must fit in the ratio's bound below.
    env = {"kwargs": {"delay": 0.01, "log": log}}
    train_while(steer, train, actors={"count": 2, "envs": 2}, env=env, updates_per_step=0.25)
    episodes = assert_sound(RUN)
    assert {episode["obs"][0, INDEX] for episode in episodes} == set(range(1, 13))
    stored = {(*e["obs"][0, :2], len(e["reward"])) for e in episodes}
    ended = {tuple(map(float, line.split())) for line in log.read_text().splitlines()}
    assert {episode for episode in ended if episode[0]} <= stored
    assert summary(RUN)["actor_restarts"] == 0
    for step, ratio in logged(RUN, "speed/updates_per_step"):
        assert abs(ratio / 0.25 - 1) * step <= 3 * 12 * 32
    assert "\n  count: 1\n" in (RUN / "config.yaml").read_text()
    with pytest.raises(planfleet.InputError, match="is not running"):
        ask_to_scale(RUN, 2)


@only_inline
def test_a_learner_that_raises_once_is_restored_and_no_step_is_lost(train, capsys):
    fake = {"raise_at": 700, "once": Path("once").absolute()}
    run = train(fake=fake, checkpoint={"every_seconds": 0.01})
    assert "ZeroDivisionError: the loss blew up. Restoring" in capsys.readouterr().err
    assert (run.summary["restores"], run.summary["updates"]) == (1, 1000)
    assert latest_checkpoint(run.dir).learner_state()["version"] == 1000
    assert_sound(run.dir)


def test_a_learner_that_keeps_raising_ends_the_run_with_the_root_cause(train):
    message = r"(?s)The learner failed 2 times in a row.*fakes\.py.*the loss blew up"
    with pytest.raises(planfleet.RunError, match=message):
        train(run_dir=RUN, fake={"raise_at": 300})
    assert summary(RUN)["status"] == "failed"
    assert assert_sound(RUN)


@only_inline
@pytest.mark.parametrize("role", ["env", "eval"])
def test_an_environment_that_keeps_raising_ends_the_run_with_the_root_cause(train, role):
    settings = {"env": {"kwargs": {"at": -1}}, "eval": {"episodes": 1}}
    settings[role]["kwargs"] = {"always": True, "at": 100 if role == "env" else 1}
    settings["eval"] |= {"every": 8}
    name = "Actor 0" if role == "env" else "The evaluator"
    with pytest.raises(
        planfleet.RunError, match=rf"(?s){name} failed 2 times.*the physics blew up"
    ):
        train(run_dir=RUN, task="tests.envs:Faulty", **settings)
    assert assert_sound(RUN)


@only_inline
def test_weights_that_are_not_finite_reach_no_actor_and_no_file(train):
    with pytest.raises(planfleet.RunError, match="diverged"):
        train(run_dir=RUN, steps=10**6, fake={"nan_at": 700}, checkpoint={"every_seconds": 0.01})
    assert read_policy(RUN).weights.arrays["version"] <= 700
    assert latest_checkpoint(RUN).manifest.updates <= 700
    assert summary(RUN)["dropped_steps"] == 0
    assert summary(RUN)["steps"] >= 700
