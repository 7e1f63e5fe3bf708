"""Whole runs of teams."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import planfleet
from planfleet import InputError
from planfleet.commands.datasets.export import export_replay
from planfleet.commands.export.command import export
from planfleet.common import teams
from planfleet.deploy.store.policy_file import read_policy
from planfleet.deploy.store.run_folder import read_summary
from planfleet.exported import ExportedPolicy
from planfleet.methods import POCA
from tests.runs.conftest import runtime  # noqa: F401
from tests.runs.folders import wait_until
from tests.teams.envs import LIVES, LateMask, Motley, Shifts

SPREAD = "mpe2.simple_spread_v4:parallel_env"
MEMORY = {"memory": "gru", "sequence_steps": 2}
ROLLOUTS = {"rollout_steps": 12, "batch_size": 6, "epochs": 1}
OWN = {"poca": ROLLOUTS, "ppo": ROLLOUTS, "sac": {"batch_size": 4}}


def train(task="tests.teams.envs:Shifts", algorithm="poca", own=(), **settings):
    usual = {"runtime": "inline", "compile": False, "preset": "tiny", "learner.device": "cpu"}
    usual |= {
        "steps": 24,
        "actors.envs": 2,
        "eval.episodes": 0,
        algorithm: OWN[algorithm] | dict(own),
    }
    return planfleet.train(task=task, algorithm=algorithm, **usual | settings)


def logged(run, tag):
    lines = map(json.loads, (run.dir / "metrics.jsonl").read_text().splitlines())
    return [line[tag] for line in lines if tag in line]


def test_stored_episodes_equal_the_environments_while_agents_join_and_leave(runtime):  # noqa: F811
    run = train(runtime=runtime, **{"eval.episodes": 1})
    episodes = list(planfleet.read_episodes(run.dir))
    assert len(episodes) == 4
    for episode in episodes:
        env = Shifts()
        obs, _ = env.reset()
        for t in range(6):
            assert {own for own in LIVES if episode["alive"][own][t]} == set(env.agents)
            assert all((episode["obs"][own][t] == seen).all() for own, seen in obs.items())
            obs, rewards, *_, infos = env.step(
                {own: episode["action"][own][t] for own in env.agents}
            )
            assert {own: episode["reward"][own][t] for own in LIVES} == dict.fromkeys(
                LIVES, 0
            ) | rewards
            assert episode["group_reward"][t] == infos["group_reward"]
        assert all((episode["obs"][own][6] == seen).all() for own, seen in obs.items())
        assert (episode["terminated"], episode["truncated"]) == (False, True)
    mean = (3 + 81 + 75 + 99) / 4 + 100
    assert [*logged(run, "train/return"), run.summary["eval_return"]] == pytest.approx([mean] * 5)
    assert logged(run, "eval/env/number") == pytest.approx([(0.5 + 4 / 3 + 2 + 2 + 1.5 + 1.5) / 6])


def play(agent, env, files=None):
    """One episode. The files, each of one agent, must act as the agent does."""
    (obs, infos), _ = env.reset(seed=0), agent.reset()
    while env.agents:
        actions = agent.act({own: obs[own] for own in env.agents}, infos)
        for own in env.agents if files else ():
            found = files[own].act(obs[own], infos.get(own, {}).get("action_mask"))
            wanted = (
                np.hstack([*actions[own].values()])
                if isinstance(actions[own], dict)
                else actions[own]
            )
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        obs, *_, infos = env.step(actions)


@pytest.mark.parametrize("algorithm", OWN)
def test_agents_with_other_spaces_masks_images_and_memories_train_resume_and_act(algorithm):
    settings = {"env.normalize": True, "env.frame_stack": 2, "eval.episodes": 1}
    settings |= {"rewards.curiosity": {"strength": 0.1, "widths": [8], "batch_size": 8}}
    run = planfleet.resume(train(Motley, algorithm, MEMORY, **settings).dir, steps=36)
    assert [run.summary[key] for key in ("steps", "dropped_steps", "skipped_updates")] == [36, 0, 0]
    assert logged(run, "rewards/curiosity/value")
    assert "eval/video" in EventAccumulator(str(run.dir)).Reload().Tags()["images"]
    episode = next(iter(planfleet.read_episodes(run.dir)))
    assert episode["obs"]["late"]["own"][3].tolist() == [2, 3, 1, 2]
    assert set(episode["action"]["whole"]) <= {5, 6, 7}
    play(agent := planfleet.load(run.dir), agent.make_env())
    with pytest.raises(InputError, match="whole has no action_mask"):
        agent.act(Motley().reset()[0])


def test_masks_may_come_with_one_agent_alone_and_only_when_it_joins():
    run = train(LateMask)
    assert (run.summary["steps"], run.summary["dropped_steps"]) == (24, 0)
    play(agent := planfleet.load(run.dir), LateMask())
    with pytest.raises(InputError, match="dictionaries by agent"):
        agent.act({"whole": np.zeros(3)}, np.ones(2))
    spec = read_policy(run.dir).spec
    assert [teams.alone(spec, own).masked for own in ("whole", "late", None)] == [False, True, True]


def test_each_agent_keeps_a_memory_of_its_own():
    agent, seen = planfleet.load(train(own=MEMORY).dir), np.float32([1, 2, 3])
    first = agent.act({"early": seen})["early"]
    second = agent.act({"early": seen, "late": seen})
    assert second["late"] == first != second["early"]
    assert agent.act({"late": seen, "cut": -seen})["late"] == second["early"]
    agent.reset()
    assert agent.act({"late": seen})["late"] == first
    with pytest.raises(InputError, match="'nobody' is not among the possible agents"):
        agent.act({"nobody": seen})


@pytest.mark.slow
def test_each_kind_of_agent_is_exported_in_its_own_spaces():
    run = train(Motley, own=MEMORY, **{"env.normalize": True, "env.frame_stack": 2})
    with pytest.raises(InputError, match="agent=early"):
        export(run.dir, Path("any.onnx"))
    for name in ("early", "whole", "late"):
        export(run.dir, Path(f"{name}.onnx"), agent=name)
    files = {
        own: ExportedPolicy(f"{'early' if own in ('cut', 'never') else own}.onnx") for own in LIVES
    }
    play(planfleet.load(run.dir), Motley(), files)


@pytest.mark.slow
def test_a_run_is_killed_scaled_and_resumed_and_its_exported_actor_plays_as_the_agent_does():
    words = [f"task={SPREAD}", "poca.memory=gru", "poca.rollout_steps=128", "poca.epochs=1"]
    words += ["preset=tiny", "actors.envs=4", "eval.episodes=0", "checkpoint.every_seconds=1"]
    command, folder = [sys.executable, "-m", "planfleet"], Path("run")
    with subprocess.Popen([*command, "train", *words, "steps=1M", "run_dir=run"]) as process:
        try:
            wait_until(folder, lambda summary: summary["updates"])
            subprocess.run([*command, "scale", "run", "2"], check=True)
            wait_until(
                folder, lambda now: now["actors"] == 2 and (now["checkpoint_steps"] or 0) > 500
            )
        finally:
            process.send_signal(signal.SIGKILL)
    before = read_summary(folder)["checkpoint_steps"]
    run = planfleet.resume(folder, steps=before + 1000, runtime="inline")
    assert run.summary["steps"] >= before + 1000
    export(folder, Path("actor.onnx"))
    env = (agent := planfleet.load(folder)).make_env()
    play(agent, env, {own: ExportedPolicy("actor.onnx") for own in env.possible_agents})


@pytest.mark.parametrize(
    "task", [SPREAD, "mpe2.simple_spread_v4:env", "mpe2.simple_speaker_listener_v4:parallel_env"]
)
def test_pettingzoos_own_environments_get_poca_by_default_and_a_video(task):
    settings = {
        "steps": 50,
        "actors.envs": 1,
        "eval": {"episodes": 1, "video": True, "max_steps": 3},
    }
    run = planfleet.train(task=task, runtime="inline", compile=False, **settings)
    assert "algorithm: poca" in (run.dir / "config.yaml").read_text()
    assert logged(run, "train/length") == [25, 25]
    assert "eval/video" in EventAccumulator(str(run.dir)).Reload().Tags()["images"]


def test_the_environments_are_built_by_pocas_preset_also_where_it_is_not_named(monkeypatch):
    monkeypatch.setitem(POCA.presets["small"], "env.frame_stack", 2)
    run = planfleet.train(task=Shifts, steps=6, runtime="inline", eval={"episodes": 0})
    assert read_policy(run.dir).spec.frame_stack == 2


def test_a_team_imitates_its_own_data_set(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    export_replay(train("tests.teams.envs:Motley").dir, "team-v0")
    gail = {"strength": 1, "widths": [8], "batch_size": 8}
    run = train("tests.teams.envs:Motley", **{"data.path": "team-v0", "rewards.gail": gail})
    assert logged(run, "loss/cloning")
    assert logged(run, "rewards/gail/value")


class Bolder(POCA):
    entropy_weight: float = 0.1


def test_a_subclass_trains_a_team_and_a_callback_reaches_its_environment():
    def raise_the_pay(run):
        run.set_env(bonus=1000)

    settings = {"poca": ROLLOUTS, "actors.envs": 2, "steps": 96, "eval.episodes": 0}
    run = planfleet.train(
        task=Shifts, algorithm=Bolder, runtime="inline", callbacks=[raise_the_pay], **settings
    )
    assert logged(run, "train/return")[-1] > 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "tdmpc2"}, "algorithm=tdmpc2 cannot train. Use sac or ppo or poca"),
        ({"algorithm": "planet"}, "algorithm=planet cannot train"),
        ({"algorithm": "poca", "task": "Pendulum-v1"}, "this task has one agent"),
        ({"task": "tests.teams.envs:in_strict_turns"}, "is_parallelizable"),
        ({"task": [SPREAD, "Pendulum-v1"]}, "must be a run's only task"),
        ({"env.action_repeat": 2}, "cannot be applied to a team"),
        ({"env.kwargs.fault": "shape"}, r"for early, the observation has shape \(2,\)"),
        ({"env.kwargs.fault": "old"}, "must return dictionaries by agent"),
        ({"env.kwargs.fault": "groups"}, "group_reward.* differ"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_reason(settings, message):
    with pytest.raises(InputError, match=message):
        planfleet.train(**{"task": "tests.teams.envs:Shifts", "runtime": "inline"} | settings)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_poca_learns_that_one_must_give_itself_up():
    settings = {"task": "examples.sacrifice:Sacrifice", "runtime": "inline", "seed": 1}
    run = planfleet.train(steps=20_000, stop_at_return=0.9, **settings)
    assert logged(run, "eval/success")[-1] >= 0.9
