"""Each stream against numbers worked out by hand, with networks of one known layer."""

import math

import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiDiscrete
from torch import nn

from planfleet.actors.envs.spaces import action_spec
from planfleet.algorithms.rewards.curiosity import Curiosity
from planfleet.algorithms.rewards.gail import GAIL, Bottleneck
from planfleet.algorithms.rewards.model import Steps
from planfleet.algorithms.rewards.rnd import RND
from tests.fakes import make_spec

SPEC = make_spec((2,), 1)


def steps(obs, next_obs=None, action=None, terminated=False):
    before, after = ({"state": torch.tensor(own)[:, None]} for own in (obs, next_obs or obs))
    action = torch.tensor(action or [[0.0]] * len(obs))
    return Steps(before, action, after, torch.full((len(obs),), terminated))


def linear(*rows, bias=0.0):
    layer = nn.Linear(len(rows[0]), len(rows))
    layer.weight.data, layer.bias.data = torch.tensor(rows), torch.full((len(rows),), bias)
    return layer


def test_rnd_pays_the_squared_error_at_the_next_state_in_units_of_the_usual_one():
    model = RND(SPEC, [2])
    model.target.dense = linear([1.0, 0.0], [0.0, 2.0]).requires_grad_(False)
    model.predictor.dense = linear([0.0, 0.0], [0.0, 1.0])
    given = steps([[9.0, 9.0]] * 2, [[1.0, 0.0], [2.0, math.sqrt(3)]])  # Errors of 1 and 7.
    assert model.reward(given).tolist() == [0, 0]
    assert model.loss(given, None, None).item() == pytest.approx(4)
    assert model.reward(given).tolist() == pytest.approx([1 / 5, 7 / 5])
    assert model.reward(steps([[100.0, 0.0]])).item() == 10


def test_curiosity_pays_half_the_squared_error_up_to_a_limit_and_learns_the_action_too():
    space = Dict(push=Box(-1, 1, (1,)), tools=MultiDiscrete([2, 3]))
    model = Curiosity(SPEC.model_copy(update={"action": action_spec(space)}), [1], most=3.0)
    model.encoder.dense = linear([1.0, 1.0])
    model.forward_model = linear([1.0, 2.0, *[0.0] * 5])  # The feature, plus twice the push.
    model.inverse_model = linear([-1.0, 1.0], *[[0.0, 0.0]] * 5)  # The change, and even odds.
    choices = [1.0, 0.0, 0.0, 0.0, 1.0]
    given = steps([[1.0, 0.0]] * 2, [[1.0, 2.0], [3.0, 3.0]], [[0.5, *choices]] * 2)
    assert model.reward(given).tolist() == [0, 0]
    forward = (1**2 / 2 + 4**2 / 2) / 2
    inverse = (1.5**2 + 4.5**2) / 2 + math.log(2) + math.log(3)
    assert model.loss(given, None, None).item() == pytest.approx(2 * forward + 8 * inverse)
    assert model.reward(given).tolist() == [0.5, 3]


def test_gail_has_the_cross_entropy_of_both_kinds_and_the_penalty_of_its_slope():
    model = GAIL(SPEC, [1], sees_actions=False, penalty_weight=10, has_bottleneck=False)
    model.discriminator.dense = layer = linear([3.0, 4.0])
    own, shown = steps([[0.0, 0.0]]), steps([[math.log(3) / 3, 0.0]])  # D is 1/2 and 3/4.
    loss = model.loss(own, shown, torch.Generator())
    assert loss.item() == pytest.approx(-math.log(1 / 2) - math.log(3 / 4) + 10 * (5 - 1) ** 2)
    loss.backward()  # The penalty's own gradient is 2 · 10 · (5 - 1) · (3, 4) / 5.
    assert layer.weight.grad[0].tolist() == pytest.approx([48 - math.log(3) / 12, 64])
    assert [model.reward(x).item() for x in (own, shown)] == pytest.approx([0.6931, 1.3863], 1e-4)
    assert model.reward(steps([[99.0, 0.0]])).item() == pytest.approx(-math.log(1e-7), 0.02)


def test_gail_with_actions_sees_those_and_terminations():
    model = GAIL(SPEC, [1], sees_actions=True, penalty_weight=0, has_bottleneck=False)
    model.discriminator.dense = linear([0.0, 0.0, math.log(2), math.log(3.5)])
    given = steps([[5.0, 5.0]], action=[[1.0]], terminated=True)  # The odds are 7 to 1.
    assert model.loss(given, given, None).item() == pytest.approx(math.log(8) + math.log(8 / 7))
    assert model.reward(given).item() == pytest.approx(math.log(8))


def test_the_bottlenecks_weight_follows_the_information_above_half_a_nat_and_stays_positive():
    bottleneck, mean = Bottleneck(), torch.zeros(2, 128)
    mean[:, 0], bottleneck.log_std.data[1] = torch.tensor([2.0, 4.0]), math.log(2)
    excess = (2 + 8) / 2 + (4 - 1) / 2 - math.log(2) - 0.5
    assert bottleneck.loss(mean).item() == pytest.approx(excess)
    assert bottleneck.weight.item() == pytest.approx(1 + 5e-4 * excess)
    bottleneck.log_std.data[1], bottleneck.weight[...] = 0, 1e-4
    bottleneck.loss(0 * mean)
    assert bottleneck.weight == 0
    assert not torch.equal(bottleneck(mean, torch.Generator()), bottleneck(mean, None))
