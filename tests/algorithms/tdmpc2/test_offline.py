"""What TD-MPC2 adds for learning from a data set."""

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.tdmpc2 import losses, planner
from planfleet.algorithms.tdmpc2.tasks import TaskInfo
from planfleet.common.protocols import STORED, Compute
from tests.fakes import make_batch, make_spec

SPEC = make_spec(obs=(4,), actions=2)


def test_the_cloning_loss_of_a_value_and_a_choice_is_the_one_worked_by_hand():
    action = torch.tensor([[[0.5, 0, 1], [-1, 1, 0]]])
    batch = make_batch(SPEC, windows=2, steps=1)
    batch = batch._replace(action=action, extras={STORED: torch.tensor([[True, False]])})
    probs = torch.tensor([0.75, 0.25]).expand(2, 2, 2)
    found = losses.cloning_loss(torch.zeros(2, 2, 1), probs.log(), batch, rho=0.5)
    assert found == pytest.approx(0.25 + 1.386294)


def test_cloning_draws_the_policy_to_the_stored_actions_and_not_to_the_runs_own(config):
    config = config.model_copy(update={"cloning_weight": 10.0, "lr": 1e-2})
    updater, batch = config.make_updater(SPEC, Compute(), 0), make_batch(SPEC)
    stored = (torch.arange(16) < 4).expand(3, -1)
    action = torch.where(stored, 0.6, -0.9)[..., None].expand(-1, -1, 2)
    batch = batch._replace(action=action, extras={STORED: stored})
    for _ in range(100):
        updater.update(batch)
    mean, *_ = updater.model.prior(updater.model.encode({"state": batch.obs["state"][0]}))
    assert_close(mean.tanh().mean(), torch.tensor(0.6), atol=0.1, rtol=0)


@torch.no_grad()
def test_a_disagreement_weight_of_1_scores_a_plan_by_the_lower_q_head(config):
    model, generator = config.make_updater(SPEC, Compute(), 0).model, torch.Generator()
    model.q.layers[-1].weight.normal_(std=0.3, generator=generator.manual_seed(0))
    z, raw_actions = model.encode({"state": torch.ones(1, 1, 4)})[:, None], torch.zeros(1, 1, 1, 2)
    noise = {"last_action": torch.zeros(1, 1, 2), "heads": torch.arange(3.0)}
    wary = config.model_copy(update={"disagreement_weight": 1.0})
    found, _ = planner.score(
        model, z, None, TaskInfo(config.discount), raw_actions, noise, wary, False
    )

    z = model.dynamics(z, raw_actions[0])
    values = model.two_values(z, model.sample_action(z, noise["last_action"]), noise)
    assert (values[0] - values[1]).abs() > 0.01
    assert_close(found, config.discount * values.amin(0), atol=1e-5, rtol=1e-4)
