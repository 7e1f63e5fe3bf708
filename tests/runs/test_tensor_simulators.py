"""Batched simulators of tensors, through stand-ins. `test_real_simulators.py` has the real ones."""

import sys
from pathlib import Path

import numpy as np
import pytest

import planfleet
from planfleet import InputError
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.startup.preflight import resolve_here
from planfleet.deploy.store.policy_file import read_policy
from tests.runs.folders import logged
from tests.tensor_simulators import IsaacLab, Mjlab, TorchVectorEnv, mani_skill

QUICK = {"runtime": "inline", "preset": "tiny", "learner.device": "cpu", "compile": False}
QUICK |= {"env.action_bounds": 3, "actors.envs": 3, "eval.episodes": 3, "algorithm": "sac"}


def train(task, **settings):
    return planfleet.train(task=task, **QUICK | {"steps": 60} | settings)


def ended(folder):
    """Each of the first episodes' clocks, rewards and flags, by environment and number."""
    return {
        (env, number): (clock[:, 2], e["reward"], e["terminated"], e["truncated"])
        for e in planfleet.read_episodes(folder)
        for clock in [e["obs"]["policy"]]
        for env, number in [clock[0, :2].astype(int).tolist()]
        if number < 3 and (clock[:, :2] == clock[0, :2]).all()
    }


@pytest.mark.parametrize("task", [IsaacLab, Mjlab, TorchVectorEnv])
def test_each_kind_of_reset_stores_the_simulators_own_episodes(task, runtime, capsys):
    run = train(task, runtime=runtime)
    expected = {
        (env, number): (range(env + 3), range(1, env + 3), number % 2 == 0, number % 2 == 1)
        for env, number in np.ndindex(3, 3)
    }
    np.testing.assert_equal(ended(run.dir), expected)
    assert (run.summary["dropped_steps"], run.summary["eval_return"]) == (0, (3 + 6 + 10) / 3)
    successes = [value for _, value in logged(run.dir, "train/success")]
    assert sum(successes) == sum(e["terminated"] for e in planfleet.read_episodes(run.dir))
    assert logged(run.dir, "env/Episode_Reward/alive")[-1][1] == 7
    assert "final_obs" not in capsys.readouterr().err


def test_a_lost_last_observation_is_never_bootstrapped_from_and_the_run_says_so_once(capsys):
    run = train(IsaacLab, **{"env.kwargs.is_new": False})
    found = ended(run.dir)
    np.testing.assert_equal(found[1, 0], ([0, 1, 2, 2], [1, 2, 3], True, False))
    np.testing.assert_equal(found[1, 1], ([0, 1, 2], [1, 2], False, True))
    assert len(found) == 9
    assert (run.summary["dropped_steps"], run.summary["eval_return"]) == (0, (3 + 6 + 10) / 3)
    assert capsys.readouterr().err.count("gives no info") == 1


@pytest.mark.parametrize(
    ("settings", "privileged"),
    [
        ({}, {"policy": False, "critic": True}),
        ({"algorithm": "tdmpc2"}, {"policy": False}),
        ({"env.keys": "critic"}, {"critic": False}),
    ],
)
def test_the_critics_group_is_privileged_or_left_out_unless_keys_are_given(settings, privileged):
    spec = read_policy(train(Mjlab, steps=6, **settings).dir).spec
    assert {name: part.privileged for name, part in spec.obs.items()} == privileged
    assert (spec.episode_steps, spec.control_seconds) == (99, 0.02)


def test_bounds_narrow_a_space_and_one_without_any_says_what_to_set():
    bounds = {"env.action_bounds": [[-1, 0], 2]}
    action = read_policy(train(IsaacLab, steps=6, **bounds).dir).spec.action
    assert (action.low, action.high) == ((-1, 0), (2, 2))
    for given, message in [(None, "such as env.action_bounds"), ([1, 0], "leaves nothing")]:
        with pytest.raises(InputError, match=message):
            train(IsaacLab, **{"env.action_bounds": given})


def test_with_hundreds_of_environments_the_same_updates_are_spread_over_more_steps():
    def resolved(envs, **settings):
        given = {"task": IsaacLab, "env.action_bounds": 1, "actors.envs": envs, "preset": "small"}
        return resolve_here(from_mapping(given | {"learner.device": "cpu"} | settings))

    few, many, most = resolved(64), resolved(256), resolved(1024)
    assert few.updates == many.updates == most.updates
    assert (few.steps, most.steps, most.warmup_steps) == (50_000, 1_600_000, 50 * 1024)
    assert [own.method.batch_size for own in (few, many)] == [128, 256]
    assert (many.method.candidates, many.method.elites, most.method.plan) == (16, 2, False)
    given = resolved(1024, updates_per_step=0.1, tdmpc2={"candidates": 32})
    assert (given.updates_per_step, given.method.plan, given.method.candidates) == (0.1, True, 32)


def test_a_module_of_ones_own_wins_over_a_simulators_name_and_a_missing_one_is_named(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "mani_skill", None)
    with pytest.raises(InputError, match=r"needs mani_skill.*pip install"):
        train("maniskill:PickCube-v1")
    Path("maniskill.py").write_text("from tests.tensor_simulators import Mjlab as make")
    try:
        assert train("maniskill:make", steps=6).summary["steps"] >= 6
    finally:
        del sys.modules["maniskill"]


def test_a_batch_of_one_mani_skill_environment_is_still_a_batch():
    assert train(mani_skill, **{"eval.episodes": 1}).summary["eval_return"] == 3
