"""What the networks are given of a team, and what POCA makes of it."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import planfleet
from planfleet.algorithms.acceleration.trees import mapped
from planfleet.algorithms.actor_critic.networks import Networks
from planfleet.algorithms.poca.losses import by_team, estimates, with_advantages
from planfleet.algorithms.poca.model import TeamCritic
from planfleet.algorithms.ppo.losses import advantages
from planfleet.algorithms.ppo.updater import PPOUpdater
from planfleet.common.protocols import Compute
from planfleet.common.specs import ALIVE
from planfleet.methods import POCA
from tests.fakes import make_spec

SPEC = make_spec((3,), 1).model_copy(update={"team_size": 5})
SMALL = {"actor_widths": [8], "critic_widths": [8]}


@pytest.fixture
def critic():
    torch.manual_seed(0)
    critic = TeamCritic(POCA(embedding_width=8, **SMALL), SPEC).requires_grad_(False)
    for parameter in critic.parameters():
        parameter.normal_(0, 0.5)
    return critic


def moment():
    """Two teams, in which agents 3 and 4 are absent."""
    return torch.randn(1, 2, 5, 3), torch.randn(1, 2, 5, 1), (torch.arange(5) < 3).expand(1, 2, 5)


def judged(critic, features, action, alive):
    return critic.team_values(features, alive), critic.baselines(features, action, alive)


def test_the_critic_does_not_depend_on_the_agents_order(critic):
    given, order = moment(), [4, 2, 0, 3, 1]
    value, baselines = judged(critic, *given)
    assert_close(
        judged(critic, *(own[:, :, order] for own in given)), (value, baselines[:, :, order])
    )


def test_absent_agents_change_nothing_and_present_ones_do(critic):
    features, action, alive = moment()
    value, baselines = judged(critic, features, action, alive)
    features[:, :, 3:], action[:, :, 3:] = 1e3, -7
    found = judged(critic, features, action, alive)
    assert_close((found[0], found[1][:, :, :3]), (value, baselines[:, :, :3]), atol=0, rtol=0)
    features[:, :, 2] += 1
    assert (judged(critic, features, action, alive)[0] != value).all()


def test_an_agents_baseline_sees_the_others_actions_and_not_its_own(critic):
    features, action, alive = moment()
    before = critic.baselines(features, action, alive)
    action[:, :, 1] += 1
    has_changed = critic.baselines(features, action, alive) != before
    assert has_changed[0, :, :3, 0].tolist() == [[True, False, True]] * 2


@pytest.fixture
def rollout(monkeypatch):
    """What the updater is given of one episode of `Shifts`, and its metrics."""

    def play(algorithm="poca", own=(), **settings):
        found, update = [], PPOUpdater.update
        with monkeypatch.context() as patch:
            patch.setattr(
                PPOUpdater, "update", lambda u, b: found.append((b, update(u, b))) or found[-1][1]
            )
            usual = {"task": "tests.teams.envs:Shifts", "runtime": "inline", "compile": False}
            usual |= {
                "steps": 6,
                "actors.envs": 1,
                "eval.episodes": 0,
                "learner.device": "cpu",
                "env.normalize": False,
            }
            usual[algorithm] = {"rollout_steps": 6, "batch_size": 6, "epochs": 1, **dict(own)}
            planfleet.train(algorithm=algorithm, **usual | settings)
        return found[0]

    return play


def test_on_its_own_an_agent_has_its_reward_and_the_groups_until_it_leaves(rollout):
    batch, _ = rollout("ppo")
    assert batch.reward.view(5, 6).tolist() == [
        [1, 2, 0, 0, 0, 0],
        [11, 12, 13, 14, 115, 16],
        [0, 0, 0, 24, 125, 26],
        [0, 32, 33, 34, 0, 0],
        [0] * 6,
    ]
    assert torch.equal(batch.mask, batch.reward > 0)
    assert batch.terminated.view(5, 6).nonzero().tolist() == [[0, 1]]
    values = torch.full((2, 30), 1000.0)
    returns = (advantages(batch, values, 1.0, 1.0) + 1000).view(5, 6)
    assert [returns[0, 0], returns[3, 1], returns[2, 3]] == [3, 99 + 1000, 175 + 1000]


def test_rewards_are_clipped_before_they_are_shared_so_that_leaving_costs_nothing(rollout):
    batch, _ = rollout(**{"env.reward_clip": 12})
    assert batch.reward.view(5, 6).sum(0).tolist() == [12, 26, 24, 36, 36, 24]


@pytest.mark.parametrize(("all_terminate", "last_value"), [(False, 1000), (True, 0)])
def test_an_agent_that_leaves_is_paid_what_its_team_earns_later(
    rollout, critic, all_terminate, last_value
):
    batch, _ = rollout(env={"kwargs": {"all_terminate": all_terminate}})
    config = POCA(gae_lambda=1.0)
    critic.values[0].discount, values = 1.0, torch.full((2, 6, 1), 1000.0)
    baselines = torch.arange(5.0).expand(1, 6, 5)[..., None]
    extras = with_advantages(by_team(batch, 5), critic, values, baselines, config, None).extras
    earned = np.array([12, 46, 46, 72, 140, 42]) / 5
    wanted = earned[::-1].cumsum()[::-1] + last_value
    np.testing.assert_allclose(extras["return"][0, :, 0, 0], wanted, rtol=1e-5)
    gaps = (
        extras["advantage"][0, 1, [0, 1, 3]].diff().tolist()
    )  # Those of the baselines, standardised.
    assert gaps[0] < 0
    assert gaps[1] == pytest.approx(2 * gaps[0], 0.01)


@pytest.mark.parametrize("memory", ["lstm", "transformer"])
@pytest.mark.parametrize("algorithm", ["poca", "ppo"])
def test_the_learner_sees_each_agent_as_its_actor_did_also_one_that_joins(
    rollout, algorithm, memory, monkeypatch
):
    """Before its first step, the policy is the one that acted."""
    initialize = Networks.initialize

    def decided(model, *arguments):
        initialize(model, *arguments)
        model.actor.head.layers[-1].weight.data *= 300

    monkeypatch.setattr(Networks, "initialize", decided)
    own = {"memory": memory, "sequence_steps": 2, "batch_size": 6}
    batch, metrics = rollout(algorithm, own, **{"env.frame_stack": 3})
    assert batch.extras["mean"][batch.mask].std() > 0.1
    assert metrics["learner/kl"] == pytest.approx(0, abs=1e-6)
    late = batch.obs["state"][1, 2 * 3 + 1]  # Its first observation, at t = 3.
    assert late[:, :2].tolist() == [[2, 3]] * 3


@pytest.mark.parametrize("memory", [None, "gru"])
def test_what_absent_agents_hold_has_no_part_in_an_update(rollout, memory):
    own = {"memory": memory, "sequence_steps": 2} if memory else {}
    batch, _ = rollout(own=own)
    absent = ~batch.extras[ALIVE][..., None, None]
    other = batch._replace(obs={"state": batch.obs["state"] + 5 * absent})
    other = other._replace(action=batch.action + ~batch.mask[..., None])
    config = POCA(epochs=2, batch_size=2, **own)
    updaters = [config.make_updater(SPEC, Compute(), 0) for _ in range(2)]
    assert_close(updaters[0].update(batch), updaters[1].update(other))
    assert_close(*(estimates(u.model.critic, by_team(batch, 5), slice(None)) for u in updaters))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "own", [{}, pytest.param({"memory": "gru", "sequence_steps": 2}, marks=pytest.mark.slow)]
)
def test_replays_equal_plain_updates(rollout, own, device, caplog):
    batch = mapped(torch.Tensor, lambda tensor: tensor.to(device), rollout(own=own)[0])
    config = POCA(epochs=1, batch_size=6, embedding_width=8, **SMALL, **own)
    fast, plain = (config.make_updater(SPEC, Compute(device, on), 0) for on in (True, False))
    for _ in range(8):
        assert_close(fast.update(batch), plain.update(batch), atol=1e-3, rtol=2e-3)
    assert "uncaptured" not in caplog.text
