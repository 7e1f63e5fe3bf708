"""Whole runs of SAC and PPO, in what sets them apart from the other algorithms."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import planfleet
from planfleet import InputError
from planfleet.commands.datasets.collect import collect
from planfleet.deploy.store.policy_file import read_policy
from tests.algorithms.actor_critic.builders import MEMORIES, SMALL
from tests.commands.policies import drawn_policy
from tests.commands.test_export import exported, names
from tests.runs.folders import assert_sound, logged, role, wait_until

TARGET, RUN = "tests.envs:Target", Path("run")
only_on_ray = pytest.mark.parametrize("runtime", ["ray"], indirect=True)


def train(algorithm, file=None, **settings):
    usual = {"preset": "tiny", "runtime": "inline", "eval": {"episodes": 0}}
    return planfleet.train(file, algorithm=algorithm, **usual | settings)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("sac", {"steps": 800, "sac": {"discount": 0.5}}),
        ("ppo", {"steps": 3072, "ppo": {"discount": 0.5, "rollout_steps": 256, "lr": 0.01}}),
    ],
)
def test_it_learns_a_task_and_a_clone_learns_it_from_ten_episodes(algorithm, settings, monkeypatch):
    run = train(algorithm, task=TARGET, eval={"episodes": 10}, **settings)
    assert run.summary["eval_return"] > 9
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    collect(run.dir, "demos-v0", ["runtime=inline", "episodes=10"])
    use = {"steps": 16, "data": {"path": "demos-v0", "first_updates": 100}}
    if algorithm == "sac":
        use = {"updates": 100, "data": {"path": "demos-v0", "offline": True}}
    use[algorithm] = {"cloning_weight": 10, "batch_size": 32}
    Path("shared.yaml").write_text("updates_per_step: free")
    clone = train(algorithm, "shared.yaml", task=TARGET, eval={"episodes": 10}, **use)
    assert clone.summary["eval_return"] > 8.5


@only_on_ray
def test_ppo_keeps_its_lag_and_goes_on_while_a_killed_actor_is_missing(runtime):
    def kill():
        try:
            before = wait_until(RUN, lambda summary: summary["updates"] > 2)
            os.kill(role(before, "actor 1")["pid"], signal.SIGKILL)
            lost = wait_until(RUN, lambda summary: summary["actor_restarts"])
            return wait_until(RUN, lambda summary: summary["updates"] > lost["updates"] + 3)
        finally:
            signal.raise_signal(signal.SIGINT)

    settings = {
        "task": "tests.envs:SlowToReplace",
        "env": {"kwargs": {"folder": Path.cwd()}},
        "actors": {"count": 2, "envs": 2},
        "ppo": {"rollout_steps": 128, "epochs": 1, "max_policy_lag": 1},
    }
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        with pytest.raises(KeyboardInterrupt):
            train("ppo", runtime=runtime, run_dir=RUN, steps=10**8, **settings)
        assert killing.result()["actors"] == 1
    assert max(lag for _, lag in logged(RUN, "replay/rollout_lag")) <= 1


def test_small_rollouts_of_many_actors_keep_their_earlier_frames():
    settings = {"env": {"frame_stack": 3, "normalize": True}, "actors": {"count": 10}}
    run = train(
        "ppo", task="Pendulum-v1", steps=1280, ppo={"rollout_steps": 64, "epochs": 1}, **settings
    )
    assert read_policy(run.dir).weights.arrays["normalizer/state/count"] == 1280


def test_fine_tuning_can_narrow_the_spread_and_warns_of_another_activation(capsys):
    first = train("ppo", task=TARGET, steps=32, ppo={"activation": "relu", "lr": 1e-9})
    changes = {"activation": "tanh", "initial_std": 0.1, "lr": 1e-9}
    run = train("ppo", init_from=first.dir, steps=32, ppo=changes)
    assert "trained with ppo.activation=relu" in capsys.readouterr().err
    [(_, wide)], [(_, narrow)] = (logged(own.dir, "learner/entropy") for own in (first, run))
    assert wide - narrow == pytest.approx(np.log(10))


def test_ppo_learns_from_each_step_once_also_across_a_resume(runtime):
    settings = {"task": "tests.envs:Counting", "env": {"normalize": True}, "actors": {"envs": 4}}
    own = {
        "rollout_steps": 64,
        "epochs": 1,
        "memory": "gru",
        "sequence_steps": 8,
        "max_policy_lag": 0,
    }
    run = train("ppo", runtime=runtime, steps=200, ppo=own, **settings)
    run = planfleet.resume(run.dir, steps=330)
    assert (run.summary["steps"], run.summary["updates"]) == (332, 5)
    seen = np.concatenate([episode["obs"][:-1] for episode in assert_sound(run.dir)])
    weights = read_policy(run.dir).weights.arrays
    assert weights["normalizer/state/count"] == 332
    np.testing.assert_allclose(weights["normalizer/state/mean"], seen.mean(0))
    assert {lag for _, lag in logged(run.dir, "replay/rollout_lag")} == {0}


@pytest.mark.parametrize(
    ("algorithm", "memory"), [*zip(["sac", "ppo", "sac"], MEMORIES, strict=True)]
)
def test_an_exported_memory_acts_as_the_agent_does_and_takes_no_privileged_input(algorithm, memory):
    seen = Dict(arm=Box(99, 101, (3,)), secret=Box(-1, 1, (2,)), seed=0)
    actions = Dict(push=Box(0, 10, (2,)), tool=Discrete(3))
    env = {"privileged_keys": "secret", "frame_stack": 2, "normalize": "fixed"}
    own = {algorithm: {key: SMALL[key] for key in ("actor_widths", "memory_width")}}
    own[algorithm] |= {"memory": memory} | (
        {"attention_steps": 4} if memory == "transformer" else {}
    )
    path = drawn_policy(seen, actions, masked=True, algorithm=algorithm, env=env, **own)
    file, agent, pushes = exported(path), planfleet.load(path), []
    ports = ["obs.arm", "action_mask", "is_first", "state.frames.arm", "state.actor"]
    assert names(file, "inputs") == ports
    for step in range(16):
        if step % 8 == 0:
            agent.reset(), file.reset()
        obs, mask = {"arm": seen["arm"].sample()}, np.arange(3) != step % 3
        action = agent.act(obs, mask)
        np.testing.assert_allclose(
            file.act(obs, mask), [*action["push"], action["tool"]], atol=1e-4
        )
        pushes.append(action["push"])
    assert 0 <= np.min(pushes) < np.max(pushes) - 2 <= 8


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_an_actor_that_trained_beside_a_privileged_critic_acts_without_its_parts(algorithm):
    settings = {algorithm: {"critic_keys": "bad", "batch_size": 8, "memory": "lstm"}}
    env = {"keys": "offsets", "privileged_keys": "bad", "normalize": True}
    run = train(algorithm, task="examples.courier:Courier", steps=32, env=env, **settings)
    assert next(planfleet.read_episodes(run.dir))["obs"].keys() == {"offsets", "bad"}
    action = planfleet.load(run.dir).act({"offsets": np.zeros(3)}, np.array([0, 0, 1, 0]))
    assert action["pick"] == 1


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("tdmpc2", {"env": {"privileged_keys": "state"}}, "needs algorithm=sac or ppo"),
        ("sac", {"env": {"privileged_keys": "state"}}, "leaves the actor nothing"),
        ("sac", {"env": {"privileged_keys": "stat"}}, "names stat.* Did you mean state"),
        ("sac", {"sac": {"critic_keys": "stat"}}, r"sac\.critic_keys names stat"),
        ("sac", {"sac": {"burn_in": 4}}, r"no effect with sac\.memory=null"),
        ("sac", {"sac": {"memory": "gru"}, "replay": {"symmetry": True}}, "cannot mirror"),
        ("ppo", {"replay": {"symmetry": True}}, "cannot mirror"),
        ("ppo", {"updates_per_step": 2}, "no effect with algorithm=ppo"),
        ("ppo", {"ppo": {"target_kl": 0.01, "lr_end": 0}}, r"no effect with ppo\.target_kl"),
        (
            "ppo",
            {"ppo": {"cloning_weight": 0}, "data": {"path": "a-v0"}},
            "data.path has no effect",
        ),
        ("sac", {"sac": {"choice_entropy_share": 0.1}}, "a task without discrete actions"),
        ("ppo", {"ppo": {"image_width": 8}}, "no effect with a task without images"),
        ("ppo", {"replay": {"capacity": 1000}}, "may not hold a rollout"),
    ],
)
def test_settings_that_cannot_work_are_refused(algorithm, settings, message):
    with pytest.raises(InputError, match=message):
        train(algorithm, task="Pendulum-v1", **settings)
