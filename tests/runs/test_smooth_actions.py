"""The change of actions from step to step: its measure, its price in a plan, and its limit."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import planfleet
from planfleet import InputError
from planfleet.commands.evaluate import evaluate
from planfleet.commands.export.command import export
from planfleet.deploy.settings.sources import from_mapping
from tests.commands.policies import drawn_policy
from tests.envs import Target
from tests.fakes import FakePolicy
from tests.multitask.tasks import NAMES
from tests.runs.folders import logged

QUICK = {"runtime": "inline", "preset": "tiny", "learner.device": "cpu", "compile": False}
SEEN, ACTIONS = Box(-1, 1, (3,)), Box(np.float32([0, -1]), np.float32([10, 1]))


def played(agent, steps=30):
    """One episode's actions, for observations that jump about."""
    agent.reset()
    return [agent.act(obs) for obs in np.random.default_rng(0).uniform(-3, 3, (steps, 3))]


def changes(actions):
    return np.abs(np.diff(actions, axis=0))


@pytest.mark.parametrize("algorithm", ["tdmpc2", "planet", "sac", "ppo"])
def test_no_stored_step_exceeds_the_limit_and_the_change_is_logged(algorithm):
    limited = {"env.max_action_change": 0.5, "eval.episodes": 2, "actors.envs": 1}
    run = planfleet.train(task=Target, algorithm=algorithm, steps=96, **QUICK | limited)
    episodes = [episode["action"] for episode in planfleet.read_episodes(run.dir)]
    assert np.concatenate(list(map(changes, episodes))).max() == pytest.approx(0.5, abs=1e-5)
    assert np.ptp([actions[0] for actions in episodes]) > 2
    for tag in ("actors/action_change", "eval/action_change"):
        assert 0 <= logged(run.dir, tag)[-1][1] <= 0.50001


@pytest.mark.usefixtures("fake_algorithm")
def test_eval_reports_the_mean_change_within_episodes_in_the_environments_units(monkeypatch):
    def alternate(self, inputs, state, noise, explore):
        decision = act(self, inputs, state, noise, explore)
        return decision._replace(action=decision.state["t"][:, None] % 2 - 0.5)

    act = FakePolicy.act
    run = planfleet.train(task=Target, algorithm="fake", runtime="inline", steps=4, warmup_steps=9)
    monkeypatch.setattr(FakePolicy, "act", alternate)
    result = evaluate(run.dir, [])
    assert result.as_json()["action_change"] == 5
    assert "action change 5 a step" in str(result)


@pytest.mark.parametrize("algorithm", ["tdmpc2", "planet"])
def test_a_price_on_changes_makes_plans_smoother(algorithm):
    path, key = (
        drawn_policy(SEEN, ACTIONS, algorithm=algorithm),
        f"{algorithm}.action_change_weight",
    )
    free, priced = (changes(played(planfleet.load(path, **{key: w}))).mean() for w in (0, 1000))
    assert priced < 0.7 * free


def test_the_plans_mean_is_steadier_than_one_of_its_elites():
    path = drawn_policy(SEEN, ACTIONS, spread=0, **{"tdmpc2.follow_policy": False})
    one, mean = (played(planfleet.load(path, tdmpc2={"act_by_mean": own})) for own in (False, True))
    assert changes(mean).mean() < 0.7 * changes(one).mean()


def test_an_agent_keeps_each_values_limit_and_leaves_choices_alone():
    path = drawn_policy(SEEN, Dict(gear=Discrete(3), push=ACTIONS))
    actions = played(planfleet.load(path, env={"max_action_change": [2, 0.1]}))
    np.testing.assert_allclose(changes([own["push"] for own in actions]).max(0), [2, 0.1], 1e-4)
    assert len({own["gear"] for own in actions}) > 1
    with pytest.raises(InputError, match="does not suit 2 continuous"):
        planfleet.load(path, env={"max_action_change": [1, 1, 1]})


def test_tasks_with_other_ranges_cannot_share_a_limit_but_each_may_be_given_one():
    with pytest.raises(InputError, match="the same ranges"):
        planfleet.train(task=NAMES, **QUICK | {"env.max_action_change": 1})
    run = planfleet.train(task=NAMES, steps=24, **QUICK | {"eval.episodes": 0})
    agent = planfleet.load(run.dir, task=NAMES[0], env={"max_action_change": 0.01})
    assert changes([agent.act([(-1) ** step]) for step in range(9)]).max() < 0.0101


@pytest.mark.parametrize("plan", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_exported_file_keeps_the_limit_from_each_episodes_second_step(plan, tmp_path):
    priced = {"action_change_weight": 0.01, "act_by_mean": True} if plan else {"plan": False}
    settings = {"env.max_action_change": 0.1, "tdmpc2": priced}
    export(path := drawn_policy(SEEN, ACTIONS), tmp_path / "smooth.onnx", from_mapping(settings))
    found = played(planfleet.ExportedPolicy(tmp_path / "smooth.onnx"))
    assert changes(found).max() == pytest.approx(0.1, abs=1e-5)
    if not plan:
        np.testing.assert_allclose(found, played(planfleet.load(path, **settings)), atol=1e-4)


def test_tasks_with_the_same_ranges_share_a_limit_whatever_their_numbers_of_actions():
    quick = {"preset": "tiny", "runtime": "inline", "steps": 80, "updates_per_step": 0.05}
    quick |= {"eval.episodes": 0, "env.max_action_change": 0.1}
    run = planfleet.train(task="cartpole-swingup,reacher-easy", **quick)
    changes = [np.abs(np.diff(e["action"], axis=0)).max() for e in planfleet.read_episodes(run.dir)]
    assert changes == pytest.approx([0.1] * 4, abs=1e-6)
