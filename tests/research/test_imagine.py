"""`Agent.imagine`, on trained models and on drawn ones."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import planfleet
from planfleet import InputError
from tests.commands.policies import drawn_policy
from tests.multitask.tasks import NAMES, WIDE
from tests.research.envs import QUICK

SEEN, ACTIONS = Box(-1, 1, (3,)), Box(0, 10, (2,))
OBS, PLAN = np.array([0.1, -0.2, 0.3]), np.linspace(1, 9, 8).reshape(4, 2)
for_both = pytest.mark.parametrize("algorithm", ["tdmpc2", "planet"])


def drawn(algorithm="tdmpc2", actions=ACTIONS, **settings):
    return planfleet.load(drawn_policy(SEEN, actions, spread=0.1, algorithm=algorithm, **settings))


def assert_same(one, other):
    for name in ("latents", "rewards", "values", "terminations"):
        torch.testing.assert_close(getattr(one, name), getattr(other, name), atol=1e-4, rtol=1e-4)


@for_both
def test_predictions_are_in_the_environments_units(algorithm):
    own = {"tdmpc2.plan": False, "tdmpc2.batch_size": 32} if algorithm == "tdmpc2" else {}
    run = planfleet.train(
        task="tests.research.envs:Paid",
        algorithm=algorithm,
        preset="tiny",
        runtime="inline",
        steps=1600,
        warmup_steps=1600,
        updates_per_step=0.4,
        env={"reward_scale": 0.01},
        eval={"episodes": 0},
        learner={"device": "cpu"},
        **own,
    )
    found = planfleet.load(run.dir).imagine([0.0], [[[2.0]], [[8.0]]])
    for predicted in (found.rewards, found.values):
        assert predicted[:, 0].tolist() == pytest.approx([20, 80], abs=12)
    assert (found.terminations > 0.9).all()


@for_both
def test_a_batch_is_its_sequences_one_by_one(algorithm):
    agent = drawn(algorithm)
    single = agent.imagine(OBS, PLAN)
    assert single.rewards.shape == single.values.shape == single.latents.shape[:1] == (4,)
    assert not single.terminations.any()
    plans, seen = np.stack([PLAN[::-1], PLAN]), np.stack([-OBS, OBS])
    for batch in (agent.imagine(OBS, plans), agent.imagine(seen, plans), agent.imagine(seen, PLAN)):
        assert_same(type(batch)(*(own[1] for own in batch[:4]), batch.discount), single)
        assert (batch.latents[0] != batch.latents[1]).any()


@for_both
def test_first_and_second_derivatives_match_differences(algorithm):
    agent, plan = drawn(algorithm), torch.tensor(PLAN)

    def outcome(actions):
        found = agent.imagine(OBS, actions)
        return found.rewards.sum() + found.values[-1] + found.latents.sin().square().sum()

    def gradient(actions):
        return torch.autograd.functional.jacobian(outcome, actions)

    step, hessian = torch.full_like(plan, 0.01), torch.autograd.functional.hessian(outcome, plan)
    change = outcome(plan + step) - outcome(plan - step)
    assert change.item() == pytest.approx(2 * (gradient(plan) * step).sum().item(), rel=0.1)
    bend = gradient(plan + step) - gradient(plan - step)
    assert (bend - 2 * (hessian * step).sum((2, 3))).norm() < 0.1 * bend.norm()


@pytest.mark.parametrize(("algorithm", "frames"), [("tdmpc2", 3), ("planet", 1)])
def test_it_remembers_the_episode_and_leaves_the_agent_as_it_was(algorithm, frames):
    agent, twin = (drawn(algorithm, **{"env.frame_stack": frames}) for _ in range(2))
    fresh = agent.imagine(OBS, PLAN)
    for own in (agent, twin):
        own.act(-OBS)
    before = agent.imagine(OBS, PLAN)
    assert not torch.allclose(before.latents, fresh.latents)
    np.testing.assert_array_equal(agent.act(OBS), twin.act(OBS))
    assert_same(agent.imagine(OBS, PLAN), before)
    agent.reset()
    assert_same(agent.imagine(OBS, PLAN), fresh)


def test_nested_and_discrete_actions_come_in_their_own_form():
    agent = drawn(actions=Dict(gear=Discrete(3, start=1), push=ACTIONS))
    push = torch.tensor(PLAN, requires_grad=True)
    low, high = (agent.imagine(OBS, {"gear": [gear] * 4, "push": push}) for gear in (1, 3))
    assert not torch.allclose(low.latents, high.latents)
    assert torch.autograd.grad(low.rewards.sum(), push)[0].all()
    with pytest.raises(InputError, match="outside its space"):
        agent.imagine(OBS, {"gear": [0] * 4, "push": push})


def test_a_policy_of_several_tasks_imagines_in_one_tasks_spaces():
    run = planfleet.train(task=NAMES, steps=24, **QUICK)
    obs = {"state": np.zeros((2, 3)), "gear": 1}
    assert planfleet.load(run.dir, task=WIDE).imagine(obs, np.ones((5, 3))).rewards.shape == (5,)
    assert planfleet.load(run.dir, task=NAMES[0]).imagine([0], [[1]]).rewards.shape == (1,)


@pytest.mark.parametrize(
    ("obs", "actions", "message"),
    [
        (OBS, PLAN[0], r"shape \(2,\), not \[steps, 2\] or \[batch, steps, 2\]"),
        (OBS, PLAN[:0], r"shape \(0, 2\)"),
        (OBS, PLAN * np.nan, "not finite"),
        (OBS, "text", "must be an array"),
        (OBS[:2], PLAN, "observation has shape"),
        ([OBS] * 3, [PLAN] * 2, "3 observations, but 2 sequences"),
    ],
)
def test_wrong_input_is_named(obs, actions, message):
    with pytest.raises(InputError, match=message):
        drawn().imagine(obs, actions)


@for_both
def test_the_horizon_can_change_on_loading(algorithm):
    agent = planfleet.load(
        drawn_policy(SEEN, ACTIONS, algorithm=algorithm), **{algorithm: {"horizon": 7}}
    )
    assert ACTIONS.contains(agent.act(OBS))
    assert agent._controller.state["mean"].shape == (1, 7, 2)
