"""TD-MPC2 through the public functions, on the inline runtime."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import planfleet
from planfleet import InputError
from planfleet.algorithms import bins
from tests.runs.folders import logged, summary

QUICK = {
    "runtime": "inline",
    "preset": "tiny",
    "learner.device": "cpu",
    "tdmpc2.batch_size": 32,
    "tdmpc2.candidates": 32,
    "eval.episodes": 2,
}


def train(**settings):
    return planfleet.train(**QUICK | settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a rün"
    return train(task="tests.envs:Target", steps=1200, run_dir=folder)


@pytest.fixture
def copied(run):
    return Path(shutil.copytree(run.dir, "copy"))


def test_a_loaded_agent_has_learned_the_task_in_the_environments_units(run):
    agent = planfleet.load(run.dir)
    for target in (-0.75, 0.0, 0.75):
        agent.reset()
        action = agent.act([target])
        assert (action.shape, action.dtype) == ((1,), np.float32)
        assert action[0] == pytest.approx(5 + 4 * target, abs=1.2)
    assert run.summary["eval_return"] > 8.5


def plan_of(agent):
    agent.act([0.5])
    return agent._controller._state["mean"].tolist()


def test_an_agent_repeats_under_its_seed_and_reset_forgets_the_plan(run):
    first, second = planfleet.load(run.dir), planfleet.load(run.dir / "policy.safetensors")
    assert first.act([0.5]) == second.act([0.5])
    assert plan_of(first) == plan_of(second)
    second.reset()
    assert plan_of(first) != plan_of(second)


@pytest.mark.parametrize(
    ("obs", "message"), [([1, 2], r"shape \(2,\), not \(1,\)"), ([np.nan], "finite")]
)
def test_an_agent_refuses_a_wrong_observation(run, obs, message):
    with pytest.raises(InputError, match=message):
        planfleet.load(run.dir).act(obs)


def test_loading_and_inline_training_need_neither_ray_nor_dm_control(run):
    code = f"""
import sys
sys.modules.update(ray=None, dm_control=None, mujoco=None)
import planfleet
planfleet.train(task="Pendulum-v1", steps=16, **{QUICK | {"eval.episodes": 0}})
sys.modules["tests.envs"] = None
print(planfleet.load({str(run.dir)!r}).act([0.0]).shape)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.endswith("(1,)\n"), done.stderr


def test_the_summary_has_the_documented_keys(run):
    expected = {
        "status": "finished",
        "steps": 1200,
        "frames": 1200,
        "updates": 600,
        "episodes": 120,
    }
    expected |= {"actors": 0, "actor_restarts": 0, "dropped_steps": 0, "version": 1}
    assert summary(run.dir).items() >= expected.items()
    assert summary(run.dir).items() >= run.summary.items()
    assert run.summary["steps_per_second"] == pytest.approx(1200 / run.summary["seconds"], rel=0.01)


def test_an_inline_run_repeats_bit_for_bit_from_its_own_config():
    first = train(task="InvertedPendulum-v5", steps=300, seed=3, **{"eval.every": 100})
    second, other = (planfleet.train(first.dir / "config.yaml", seed=seed) for seed in (3, 4))
    policies = [(r.dir / "policy.safetensors").read_bytes() for r in (first, second, other)]
    assert policies[0] == policies[1] != policies[2]
    for tag in ("train/return", "eval/return", "loss/termination"):
        assert logged(first.dir, tag) == logged(second.dir, tag) != []


@pytest.mark.parametrize(("terminate", "value"), [(False, 1 / (1 - 0.8)), (True, 1.0)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminate, value):
    kwargs = {"length": 1 if terminate else 5, "last": 0, "terminate": terminate}
    method = {"discount": 0.8, "tau": 0.3, "lr": 3e-3, "plan": False, "batch_size": 16}
    run = planfleet.train(
        task="tests.envs:Constant",
        runtime="inline",
        preset="tiny",
        steps=1000,
        env={"kwargs": kwargs},
        learner={"device": "cpu"},
        tdmpc2=method,
    )
    model = planfleet.load(run.dir)._controller._policy.model
    z = model.encode({"state": torch.zeros(1, 1, 1)})
    learned = bins.decode(model.q(torch.cat([z, torch.zeros(1, 1)], -1)))
    assert learned.mean().item() == pytest.approx(value, rel=0.1)


def test_the_published_model_runs():
    run = planfleet.train(
        task="walker-walk",
        preset="5m",
        runtime="inline",
        steps=4,
        actors={"envs": 1},
        eval={"episodes": 0},
    )
    assert (run.summary["updates"], run.summary["frames"]) == (4, 8)
    assert np.isfinite(logged(run.dir, "loss/model")[-1][1])


def test_a_run_is_never_overwritten(copied):
    before = (copied / "policy.safetensors").read_bytes()
    with pytest.raises(InputError, match="already holds a run"):
        train(task="Pendulum-v1", run_dir=copied)
    assert (copied / "policy.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "No task was given"),
        ({"task": print}, "task=.* is not valid"),
        ({"task": "Pendulum-v1", "run_dir": "/dev/null/run"}, "not a writable folder"),
        ({"task": "humanoid_CMU-run", "replay.capacity": 2e9}, "needs .* GB"),
        ({"task": "tests.envs:Constant", "eval.kwargs.high": [2]}, "eval.kwargs gives"),
    ],
)
def test_bad_input_leaves_nothing_behind(settings, message):
    with pytest.raises(InputError, match=message):
        train(**settings)
    assert not list(Path().iterdir())


def test_few_episodes_for_each_environment_earn_a_warning(capsys):
    train(task="Pendulum-v1", steps=64, **{"actors.envs": 16, "eval.episodes": 0})
    assert "each of the 16 environments only 0.0 episodes" in capsys.readouterr().err


def test_a_damaged_foreign_or_newer_policy_is_refused(copied):
    path = copied / "policy.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        planfleet.load(copied)
    safetensors.numpy.save_file({"x": np.ones(1)}, path)
    with pytest.raises(InputError, match="not a planfleet policy"):
        planfleet.load(copied)
    header = json.dumps({"format": "planfleet-policy", "version": 2})
    safetensors.numpy.save_file({"x": np.ones(1)}, path, {"planfleet": header})
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        planfleet.load(copied)
    with pytest.raises(InputError, match="does not exist"):
        planfleet.load("nowhere")


def test_damaged_or_missing_episodes_are_refused(copied):
    [path] = copied.glob("checkpoints/replay/*")
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        planfleet.read_episodes(copied)
    with pytest.raises(InputError, match="not a run folder"):
        planfleet.read_episodes("nowhere")
