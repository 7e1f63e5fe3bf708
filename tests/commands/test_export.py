"""Exported files under onnxruntime, played by the example's loop."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.spaces.utils import flatten

import planfleet
from examples.control_loop import Policy, make_env
from planfleet import InputError, RunError
from planfleet.commands.export import graph, ports
from planfleet.commands.export.command import export
from planfleet.common.tensor_actions import TensorActions
from planfleet.deploy.settings.sources import from_mapping
from tests.commands.policies import drawn_policy
from tests.conftest import ROOT
from tests.runs.commands import planfleet as command

FILE = Path("policy.onnx")
BARE = {"tdmpc2.plan": False}
VECTOR, PUSH = Box(-1, 1, (3,)), Box(-1, 1, (2,))


def exported(path, near_ties=0, **settings):
    agreeing, tried = re.search(
        r"(\d+) of (\d+)", export(path, FILE, from_mapping(settings))
    ).groups()
    assert int(tried) - int(agreeing) <= near_ties
    onnx.checker.check_model(FILE, full_check=True)
    return Policy(str(FILE), seed=0)


def with_the_files_noise(agent):
    """It then draws what `Policy(seed=0)` draws."""
    controller, rng = agent._controller, np.random.default_rng(0)
    layout, act = ports.NoiseLayout(controller.policy), controller.act

    def act_with_noise(obs, is_first, explore):
        noise = torch.tensor(rng.standard_normal((1, layout.width), np.float32))
        return act(obs, is_first, explore, layout.split(noise))

    controller.act = act_with_noise
    return agent


def names(policy, side):
    return [port["name"] for port in policy.about[side]]


@pytest.mark.slow
def test_a_planner_for_observations_near_100_and_actions_up_to_10_matches_over_whole_episodes():
    seen, env = Box(99, 101, (3,), np.float64, seed=0), {"normalize": "fixed", "frame_stack": 3}
    path = drawn_policy(seen, Box(0, 10, (2,)), env=env, **{"tdmpc2.q_heads": 4})
    policy = exported(path, **{"tdmpc2.iterations": 2})
    agent = with_the_files_noise(planfleet.load(path, tdmpc2={"iterations": 2}))
    found, wanted = [], []
    for step in range(60):
        if step % 30 == 0:
            agent.reset(), policy.reset()
        found.append(policy.act(obs := seen.sample()))
        wanted.append(agent.act(obs))
    np.testing.assert_allclose(found, wanted, atol=5e-3)
    assert 0 <= np.min(found) < 2 < 8 < np.max(found) <= 10

    assert names(policy, "inputs") == [
        "obs",
        "is_first",
        "noise",
        "state.frames.state",
        "state.mean",
    ]
    assert names(policy, "outputs") == [
        "action",
        "next_state.frames.state",
        "next_state.mean",
        "valid",
    ]
    session = onnxruntime.InferenceSession(FILE)
    for port, own in zip(
        [*session.get_inputs(), *session.get_outputs()],
        policy.about["inputs"] + policy.about["outputs"],
        strict=True,
    ):
        assert (port.name, port.shape) == (own["name"], own["shape"])
    assert str(ROOT).encode() not in FILE.read_bytes()
    with pytest.raises(ValueError, match=r"obs needs \(3,\), not \(1,\)"):
        policy.act([100.0])


@pytest.mark.slow
def test_a_planner_of_one_step_with_a_skip_connection_matches_as_for_a_dog():
    own = {"tdmpc2.horizon": 1, "tdmpc2.skip_connection": True, "tdmpc2.discount_warmup": 100}
    path = drawn_policy(seen := Box(-1, 1, (60,), seed=0), PUSH, spread=0.1, **own)
    policy, agent = exported(path), with_the_files_noise(planfleet.load(path))
    for _ in range(10):
        np.testing.assert_allclose(policy.act(obs := seen.sample()), agent.act(obs), atol=1e-3)


@pytest.mark.slow
def test_a_planner_for_images_in_a_dictionary_and_masked_hybrid_actions_matches():
    seen = Dict(camera=Box(0, 255, (34, 34, 3), np.uint8), arm=Dict(at=VECTOR, gear=Discrete(3)))
    actions = Dict(grip=Discrete(3, start=-1), push=PUSH, tools=MultiDiscrete([2, 3]))
    path = drawn_policy(seen, actions, masked=True, spread=0.1, env={"frame_stack": 2})
    policy, agent = exported(path), with_the_files_noise(planfleet.load(path))
    seen.seed(0)
    for mask in np.random.default_rng(0).random((20, 8)) < 0.4:  # Some branches have no choice.
        flat, wanted = policy.act(obs := seen.sample(), mask), agent.act(obs, mask)
        found = {key: policy.arrays[f"action.{key}"][0] for key in actions}
        assert actions.contains(found)
        np.testing.assert_allclose(flatten(actions, found), flatten(actions, wanted), atol=1e-3)
        np.testing.assert_allclose(flat, np.hstack(list(found.values())), atol=1e-6)


@pytest.mark.parametrize(
    ("seen", "actions", "settings"),
    [
        (Discrete(5, start=2), Discrete(4, start=1), {}),
        (Box(0, 255, (3, 64, 64), np.uint8), Box(-3, 4, (2, 2), np.int16), {}),
        (
            Tuple([MultiBinary(3), Box(-9, 9, (), np.int16), Box(0, 1, (2,), np.float16)]),
            MultiBinary(2),
            {"env": {"frame_stack": 2, "normalize": True}},
        ),
    ],
)
def test_the_bare_policy_matches_and_needs_no_noise(seen, actions, settings):
    path = drawn_policy(seen, actions, spread=0.1, **settings)
    policy, agent = exported(path, **BARE), planfleet.load(path, **BARE)
    seen.seed(0)
    for _ in range(10):
        found, wanted = policy.act(obs := seen.sample()), agent.act(obs)
        assert (found.dtype, found.tolist()) == (wanted.dtype, wanted.tolist())
    assert settings or (names(policy, "inputs"), names(policy, "outputs")) == (["obs"], ["action"])


@pytest.mark.slow
def test_an_untrained_planner_whose_candidates_all_tie_exports():
    path = drawn_policy(VECTOR, PUSH, spread=0, **{"tdmpc2.policy_candidates": 0})
    assert PUSH.contains(exported(path).act(np.zeros(3)))


def test_a_file_that_acts_otherwise_is_not_written(monkeypatch):
    execute = TensorActions.execute
    monkeypatch.setattr(
        TensorActions, "execute", lambda own, raw_action, legal: execute(own, -raw_action, legal)
    )
    FILE.write_text("an earlier file")
    with pytest.raises(RunError, match=r"agrees with the agent in only 0 of"):
        exported(drawn_policy(VECTOR, PUSH), **BARE)
    assert FILE.read_text() == "an earlier file"


def test_a_file_that_errs_only_where_episodes_start_is_not_written(monkeypatch):
    stack = graph.Decide._stack
    monkeypatch.setattr(
        graph.Decide,
        "_stack",
        lambda own, given: stack(own, given | {"is_first": given["is_first"] & False}),
    )
    with pytest.raises(RunError, match="Nothing was written"):
        exported(drawn_policy(VECTOR, PUSH, env={"frame_stack": 2}), **BARE)


@pytest.mark.parametrize("task", ["swimmer-swimmer6", "Pendulum-v1"])
def test_the_example_lifts_a_tasks_time_limit_as_training_did(task):
    env = make_env({"task": task, "env": {"kwargs": {}, "obs": "state", "max_steps": 5000}})
    env.reset(seed=0)
    assert not any(env.step(np.zeros(1 if "v1" in task else 5))[3] for _ in range(1001))


@pytest.mark.parametrize(
    ("out", "settings", "message"),
    [
        ("drawn.safetensors", {}, r"must name an \.onnx file"),
        ("nowhere/a.onnx", {}, "cannot be written"),
        ("a.onnx", {"steps": 5}, "steps has no effect on export"),
        ("a.onnx", BARE | {"tdmpc2.elites": 2}, r"no effect with tdmpc2\.plan=false"),
    ],
)
def test_bad_input_is_named(out, settings, message):
    with pytest.raises(InputError, match=message):
        export(drawn_policy(VECTOR, PUSH), Path(out), from_mapping(settings))


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"needs onnxscript.*pip install '\.\[export\]'"):
        export(Path("unread"), FILE)


def test_the_example_plays_a_runs_file_without_torch_or_ray():
    quick = {"runtime": "inline", "preset": "tiny", "steps": 8, "eval": {"episodes": 0}}
    run = planfleet.train(task="cup-catch", env={"max_steps": 20}, **quick)
    done = command("export", run.dir, FILE, "tdmpc2.plan=false")
    assert (done.returncode, done.stderr) == (0, "")
    about = Policy(str(FILE)).about
    assert (about["version"], about["action_repeat"], about["control_seconds"]) == (1, 2, 0.04)

    code = (
        "import runpy, sys; sys.modules.update(torch=None, ray=None, gymnasium=None);"
        f"runpy.run_path({str(ROOT / 'examples/control_loop.py')!r}, run_name='__main__')"
    )
    played = subprocess.check_output([sys.executable, "-c", code, FILE, "--episodes", "2"])
    assert len(json.loads(played)["returns"]) == 2


def test_an_observation_that_is_not_finite_is_flagged_and_spoils_nothing():
    exported(drawn_policy(VECTOR, PUSH, **{"env.frame_stack": 2}), **BARE)
    session, obs = onnxruntime.InferenceSession(FILE), np.zeros((3, 3), np.float32)
    obs[1, 0], obs[2, 2] = np.nan, -np.inf
    feeds = {
        "obs": obs,
        "is_first": np.ones(3, bool),
        "state.frames.state": np.zeros((3, 1, 3), "f"),
    }
    *others, valid = session.run(None, feeds)
    assert valid.tolist() == [True, False, False]
    assert all(np.isfinite(own).all() for own in others)
    with pytest.raises(ValueError, match="obs is not finite"):
        planfleet.ExportedPolicy(FILE).act(obs[1])
