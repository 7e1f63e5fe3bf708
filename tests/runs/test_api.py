"""TD-MPC2 through the public functions, on the inline runtime."""

import json
import pickle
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
from planfleet.actors import evaluator
from planfleet.commands.evaluate import evaluate
from planfleet.deploy.settings.sources import from_command_line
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


def test_a_policy_evaluated_in_int8_scores_nearly_the_same(run):
    exact, rounded = (
        evaluate(run.dir, from_command_line([f"actors.precision={name}"])).evaluation.mean_return
        for name in ("float32", "int8")
    )
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.1)


def test_an_agent_acts_the_same_when_pickled_and_under_the_callers_autocast(run):
    agent = planfleet.load(run.dir)
    copy = pickle.loads(pickle.dumps(agent))
    with torch.autocast("cpu"):
        found = copy.act([0.5])
    assert found == agent.act([0.5])


def test_an_agent_that_has_acted_in_inference_mode_goes_on_outside_it_and_can_be_pickled(run):
    agent, obs = planfleet.load(run.dir), np.array([0.5])
    with torch.inference_mode():
        agent.act(obs)
    copy = pickle.loads(pickle.dumps(agent))
    np.testing.assert_allclose(copy.act(obs), agent.act(obs), atol=1e-3)


def test_an_agent_repeats_under_its_seed():
    folder = train(task="Pendulum-v1", steps=8, **{"eval.episodes": 0}).dir
    agents = [planfleet.load(folder / "policy.safetensors", seed=seed) for seed in (1, 1, 2)]
    first, again, other = ([agent.act([1, 0, 0])[0] for _ in range(5)] for agent in agents)
    assert first == again != other


@pytest.mark.usefixtures("fake_algorithm")
def test_an_agent_carries_its_state_until_it_is_reset():
    run = planfleet.train(task="tests.envs:Counting", algorithm="fake", runtime="inline", steps=8)
    agent, clocks = planfleet.load(run.dir), []
    for step in range(5):
        if step == 3:
            agent.reset()
        agent.act(np.zeros(5))
        clocks.append(agent._controller.state["t"].item())
    assert clocks == [0, 1, 2, 0, 1]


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
    model = planfleet.load(run.dir)._controller.policy.model
    z = model.encode({"state": torch.zeros(1, 1, 1)})
    learned = model.value_bins.decode(model.q(torch.cat([z, torch.zeros(1, 1)], -1)))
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


def test_an_evaluation_that_faults_cut_short_cannot_stop_the_run(capsys, monkeypatch):
    monkeypatch.setattr(evaluator, "_RETRIES", 0)
    settings = {"env.kwargs.every": 2, "eval.every": 8, "eval.envs": 1, "stop_at_return": 1}
    run = train(task="tests.untidy:Crashing", steps=64, **settings)
    assert (run.summary["reason"], run.summary["eval_return"]) == ("steps", (5 + 2) / 2)
    assert "skews" in capsys.readouterr().err


def test_typed_keywords_win_over_those_that_the_run_evaluated_with():
    kwargs = {"env.kwargs": {"length": 2}, "eval.kwargs": {"length": 3}}
    run = train(task="tests.envs:Constant", steps=8, **kwargs)
    for words, length in [([], 3), (["env.kwargs.length=4"], 4), (["eval.kwargs.length=6"], 6)]:
        assert evaluate(run.dir, from_command_line(words)).evaluation.lengths == [length] * 2


def test_a_run_is_never_overwritten(copied):
    before = (copied / "policy.safetensors").read_bytes()
    with pytest.raises(InputError, match="already holds a run"):
        train(task="Pendulum-v1", run_dir=copied)
    assert (copied / "policy.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "No task was given"),
        ({"task": 3}, "task=3 is not valid"),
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
    path = min(copied.glob("checkpoints/replay/*"))
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        planfleet.read_episodes(copied)
    with pytest.raises(InputError, match="not a run folder"):
        planfleet.read_episodes("nowhere")
