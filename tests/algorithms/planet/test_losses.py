"""What an update learns from, and the known ways to get that wrong."""

import pytest
import torch
from torch.testing import assert_close

from planfleet import InputError
from planfleet.algorithms.planet.losses import model_loss, sarsa_target
from planfleet.common.protocols import Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from tests.algorithms.planet.test_model import picture_task
from tests.fakes import make_batch, make_spec

SPEC = make_spec((4,), 2)


def losses(config, batch, spec=SPEC, change=lambda model: None, **settings):
    """The model, its loss and its terms, with no noise."""
    config = config.model_copy(update=settings)
    updater = config.make_updater(spec, Compute(), 0)
    with torch.no_grad():
        change(updater.model)
    noise = torch.zeros(len(batch.action) + 1, batch.action.shape[1], config.state_width)
    loss, metrics = model_loss(updater.model, updater.target_value, batch, noise, {}, config)
    return updater.model, loss, {tag.removeprefix("loss/"): own for tag, own in metrics.items()}


def silence(*layers):
    for layer in layers:
        for parameter in layer.parameters():
            parameter.zero_()


def test_each_observation_is_reconstructed_from_its_own_encoding_the_first_and_last_too(config):
    batch = make_batch(SPEC)
    seen = batch.obs["state"].clone().requires_grad_()
    only = {"kl_weight": 0.0, "reward_weight": 0.0, "value": False}
    _, loss, _ = losses(config, batch._replace(augmented={"state": seen}), **only)
    assert (torch.autograd.grad(loss, seen)[0].flatten(1).abs().sum(1) > 0).all()


def test_errors_are_halved_summed_over_pixels_and_taken_against_the_clean_image(config):
    spec, batch = picture_task((16, 16, 3))
    white = torch.full_like(batch.obs["state"], 255)
    batch = batch._replace(obs={"state": white}, augmented={"state": white // 2})
    _, _, terms = losses(
        config, batch, spec, lambda model: silence(model.decoder, model.reward), bit_depth=None
    )
    assert_close(terms["image"], torch.tensor(16 * 16 * 3 * 0.5**2 / 2))
    assert_close(terms["reward"], batch.reward[batch.mask].square().mean() / 2)


def test_a_batchs_terms_are_the_means_of_its_windows_own(config):
    """A [windows, 1] against a [windows] would compare each window with all the others."""
    batch = make_batch(SPEC, windows=2)._replace(task_terminates=True)
    halves = [
        batch._replace(
            obs={"state": batch.obs["state"][:, [i]]},
            **{k: getattr(batch, k)[:, [i]] for k in ("action", "reward", "terminated", "mask")},
        )
        for i in range(2)
    ]
    whole, one, other = (losses(config, each)[2] for each in (batch, *halves))
    assert_close(whole, {name: (one[name] + other[name]) / 2 for name in one})


def test_padding_after_a_short_episode_changes_nothing(config):
    batch = make_batch(SPEC, windows=2)._replace(task_terminates=True)
    batch.mask[1:, 0] = False
    before = losses(config, batch)[2]
    batch.obs["state"][2:, 0], batch.action[1:, 0], batch.reward[1:, 0] = 9, -1, 50
    assert_close(losses(config, batch)[2], before)


def test_free_nats_apply_to_each_step_and_the_rest_trains_prior_and_posterior(config):
    only = {"vector_weight": 0.0, "reward_weight": 0.0, "value": False}
    batch = make_batch(SPEC)
    mean = float(losses(config, batch, **only)[2]["kl"])
    model, loss, _ = losses(config, batch, free_nats=mean, **only)
    assert loss > 1.05 * mean
    heads = [head.layers[-1].weight for head in (model.rssm.prior, model.rssm.posterior)]
    assert all(grad.any() for grad in torch.autograd.grad(loss, heads, retain_graph=True))
    model, loss, _ = losses(config, batch, free_nats=100.0, **only)
    assert not torch.autograd.grad(loss, model.rssm.prior.layers[-1].weight)[0].any()


def test_the_value_target_takes_the_stored_next_action_and_keeps_a_terminal_reward():
    batch = make_batch(make_spec(), windows=3)._replace(
        action=torch.tensor([[1.0] * 3, [2] * 3, [3] * 3])[..., None],
        reward=torch.full((3, 3), 10.0),
        # The first window goes on, the second terminates, and the third meets a time limit.
        terminated=torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 0]]).bool(),
        mask=torch.tensor([[1, 1, 1], [1, 1, 1], [1, 0, 0]]).bool(),
    )
    target, known = sarsa_target(lambda x: x[..., -1:], torch.zeros(4, 3, 2), batch, 0.5)
    assert known.T.tolist() == [[True, True, False], [True, True, False], [True, False, False]]
    assert target.T[known.T].tolist() == [6, 6.5, 6, 5, 6]


def test_a_steady_reward_has_a_fixed_point_and_no_discount_of_1_is_taken(config):
    config = config.model_copy(update={"discount": 0.8, "tau": 0.5, "lr": 0.01})
    updater = config.make_updater(SPEC, Compute(), 0)
    batch = make_batch(SPEC)._replace(reward=torch.full((3, 16), 2.0))
    for _ in range(200):
        updater.update(batch)
    values = []
    updater.model.value.register_forward_hook(lambda _, given, made: values.append(made))
    updater.update(batch)
    assert values[0].mean().item() / (1 - 0.8) == pytest.approx(10, abs=0.5)
    with pytest.raises(InputError, match="less than 1"):
        resolve(from_command_line(["algorithm=planet", "planet.discount=1"]))


def test_a_value_head_is_refused_where_no_step_has_a_next_action():
    with pytest.raises(InputError, match="window_steps of 2 or more"):
        resolve(from_command_line(["algorithm=planet", "planet.window_steps=1"]))


@pytest.mark.parametrize("shapes", [False, True])
def test_the_value_trains_the_state_only_if_told_to(config, shapes):
    others = dict.fromkeys(["vector_weight", "reward_weight", "kl_weight"], 0.0)
    model, loss, _ = losses(config, make_batch(SPEC), value_trains_model=shapes, **others)
    assert torch.autograd.grad(loss, model.rssm.entry.weight)[0].any() == shapes
