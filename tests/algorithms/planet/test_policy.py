"""The belief that a policy carries, and its plans."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from planfleet.actors.controller import Controller
from planfleet.common.messages import Weights
from planfleet.common.protocols import Compute, Inputs
from planfleet.common.tensors import to_arrays
from tests.algorithms.planet.test_model import picture_task
from tests.fakes import make_spec

SPEC, ENVS = make_spec((4,), 2), 3


def drawn(config, terminates=False, spec=SPEC):
    policy = config.make_policy(spec, Compute())
    weights = config.make_updater(spec, Compute(), 0).weights()
    policy.load_weights(weights | {"task_terminates": torch.tensor(terminates)})
    return policy


def make_call(policy, is_first=(False,) * ENVS):
    torch.manual_seed(0)
    inputs = Inputs({"state": torch.randn(ENVS, 1, 4)}, torch.tensor(is_first), torch.rand(ENVS, 2))
    state = {name: torch.rand_like(value) for name, value in policy.initial_state(ENVS).items()}
    return inputs, state, {n: torch.randn(s) for n, s in policy.noise_shapes(ENVS, True).items()}


def plain_plan(model, config, h, s, noise, env):
    """The paper's method, for one environment."""
    mean, std = torch.zeros(config.horizon, 1, 2), torch.ones(config.horizon, 1, 2)
    discount = config.discount if config.value else 1
    for i in range(config.iterations):
        actions = (mean + std * noise["candidates"][i, :, env]).clamp(-1, 1)
        own, total, alive = (h.repeat(config.candidates, 1), s.repeat(config.candidates, 1)), 0, 1
        for t in range(config.horizon):
            if config.value and t == config.horizon - 1:
                gain = model.value(torch.cat([*own, actions[t]], -1)) / (1 - discount)
            else:
                own = model.rssm.imagine(*own, actions[t], noise["states"][i, t, env])
                gain = model.reward(torch.cat(own, -1))
            total = total + discount**t * alive * gain
            if model.task_terminates:
                alive = alive * model.continuation(torch.cat(own, -1)).sigmoid()
        best = actions[:, total[:, 0].argsort(descending=True)[: config.elites]]
        mean, std = best.mean(1, True), (best.var(1, False, True) + 1e-6).sqrt()
    return (mean[0, 0] + 0.3 * noise["explore"][env]).clamp(-1, 1)


@pytest.mark.parametrize(
    ("value", "horizon", "terminates"),
    [(False, 3, False), (False, 3, True), (True, 3, True), (True, 1, False)],
)
def test_a_batched_plan_equals_the_plain_method_run_for_each_environment(
    config, value, horizon, terminates
):
    config = config.model_copy(update={"value": value, "horizon": horizon})
    policy = drawn(config, terminates)
    action, state, _ = policy.act(*(call := make_call(policy)), explore=True)
    for env in range(ENVS):
        h, s = state["h"][env], state["s"][env]
        assert_close(action[env], plain_plan(policy.model, config, h, s, call[2], env))


def test_planning_leaves_the_belief_as_the_filter_made_it(config):
    policy = drawn(config)
    inputs, state, noise = make_call(policy)
    before = {name: value.clone() for name, value in state.items()}
    found = policy.act(inputs, state, noise, explore=True).state
    features = policy.model.encoder(inputs.obs, {})
    h, s, _ = policy.model.rssm.observe(
        before["h"], before["s"], inputs.previous_action, features, noise["posterior"]
    )
    assert_close((state, found), (before, {"h": h, "s": s}))


def test_an_episode_starts_from_zeros_and_its_first_observation_in_that_environment_alone(config):
    policy = drawn(config.model_copy(update={"warm_start": True}))
    inputs, state, noise = make_call(policy, (True, False, False))
    stale, fresh = (
        policy.act(inputs, own, noise, False) for own in (state, policy.initial_state(3))
    )
    assert [torch.equal(*pair) for pair in zip(stale.action, fresh.action, strict=True)] == [
        1,
        0,
        0,
    ]
    other = policy.act(inputs._replace(obs={"state": -inputs.obs["state"]}), state, noise, False)
    assert not torch.allclose(other.state["s"][0], stale.state["s"][0])


def test_the_belief_is_given_the_action_as_executed_with_its_noise_and_clipped(config):
    config = config.model_copy(update={"explore_std": 5.0})
    controller = Controller(config, SPEC, ENVS, Compute())
    controller.load(Weights(0, to_arrays(drawn(config).model.state_dict())))
    obs = {"state": np.zeros((ENVS, 4), np.float32)}
    executed, _ = controller.act(obs, np.ones(ENVS, bool), explore=True)
    controller.act(obs, np.zeros(ENVS, bool), explore=True)
    assert np.abs(executed).max() == 1
    np.testing.assert_array_equal(controller.moment.inputs.previous_action, executed)


def test_a_prediction_sees_its_context_and_the_actions_but_no_later_image(config):
    spec, batch = picture_task((16, 16, 3))
    policy = drawn(config.model_copy(update={"bit_depth": None}), spec=spec)
    frames, actions = batch.obs["state"][:, 0], torch.ones(4, 1)
    changed = torch.cat([frames[:2], 255 - frames[2:]])
    (seen, predicted), (seen_too, blind), (_, steered) = (
        [own["state"] for own in policy.imagine(Inputs({"state": obs}, torch.ones(4), given), 2)]
        for obs, given in [
            (frames, actions),
            (changed, actions),
            (frames, actions * torch.tensor([[1], [1], [-1], [-1]])),
        ]
    )
    assert torch.equal(predicted, blind)
    assert torch.equal(predicted[:2], seen[:2])
    assert not torch.equal(seen[2:], seen_too[2:])
    assert not torch.equal(predicted[2:], steered[2:])
