import math

import pytest
import torch

from planfleet.algorithms.ppo.algorithm import PPO
from planfleet.algorithms.ppo.losses import (
    TERMS,
    advantages,
    ppo_loss,
    state_values,
    with_advantages,
)
from planfleet.common.protocols import FOLLOWED, Compute
from tests.algorithms.actor_critic.builders import HYBRID, SMALL, drawn, played, scrambled, steps_of


def test_gae_matches_values_worked_by_hand_across_windows_and_each_kind_of_end():
    """An episode of 3 steps terminates, one of 2 meets its time limit, and one of 1 goes on."""
    reward = torch.tensor([[1.0, 4, 1, 3], [2, 9, 1, 9]])
    values = torch.tensor([[2.0, 8, 2, 4], [4, 50, 4, 6], [8, 50, 10, 6]])
    terminated, mask = torch.tensor([[[0, 1, 0, 0], [0, 0, 0, 0]], [[1, 1, 1, 1], [1, 0, 1, 0]]])
    rollout = steps_of(reward, terminated, mask, **{FOLLOWED: torch.tensor([[1, 0, 0, 0]]).bool()})
    found = advantages(rollout, values, discount=0.5, gae_lambda=0.5)
    # The errors are 1, 2, -4; 1, 2; and 2.
    assert found.T.tolist() == [[1 + 1 / 4, 2 - 4 / 4], [-4, 0], [1 + 2 / 4, 2], [2, 0]]


def test_gae_over_a_long_episode_is_the_plain_recursion():
    reward, values = torch.randn(2, 1, 300, generator=torch.Generator().manual_seed(0))
    values, true = torch.cat([values, values.roll(-1)]), torch.ones(1, 300, dtype=torch.bool)
    found = advantages(steps_of(reward, ~true, true, **{FOLLOWED: true}), values, 0.99, 0.95)
    wanted = [0.0]
    for error in (reward[0] + 0.99 * values[1] - values[0]).flip(0).tolist():
        wanted.insert(0, error + 0.99 * 0.95 * wanted[0])
    torch.testing.assert_close(found[0], torch.tensor(wanted[:-1]))


def lesson(config, model, batch):
    with torch.no_grad():
        values = state_values(model.critic, batch, slice(None))
    return with_advantages(batch, model.critic, values, config, None)


def terms_of(model, batch, config, clip=0.2, entropy_weight=0.0):
    loss, terms = ppo_loss(model, batch, torch.tensor(clip), torch.tensor(entropy_weight), config)
    return {"loss": loss.item(), **dict(zip(TERMS, terms.tolist(), strict=True))}


def test_padding_has_no_part_in_the_advantages_statistics_or_the_loss():
    config = PPO(memory="gru", sequence_steps=5, **SMALL)
    model = drawn(config)
    batch = played(config, model)
    batch.mask[2:, ::2] = False
    one, other = (lesson(config, model, own) for own in (batch, scrambled(batch, ~batch.mask)))
    real = one.extras["advantage"][batch.mask]
    assert [real.mean(), real.std(correction=0)] == pytest.approx([0, 1], abs=1e-5)
    assert (one.extras["return"] - one.extras["value"])[batch.mask].std() != pytest.approx(1, 0.05)
    assert terms_of(model, one, config) == pytest.approx(terms_of(model, other, config), abs=1e-5)


def test_the_ratio_starts_at_one_also_for_clipped_and_masked_actions():
    config = PPO(**SMALL)
    model = drawn(config)
    batch = lesson(config, model, played(config, model, windows=50))
    assert batch.extras["sample"].abs().max() > 1
    terms = terms_of(model, batch, config, clip=1e-4)
    assert [terms["learner/clipped"], terms["learner/kl"]] == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("advantage", "clip", "wanted"),
    [(2, 0.2, -2.4), (2, 0.1, -2.2), (2, 0.5, -2.88), (-2, 0.2, 2.88)],
)
def test_the_ratio_is_of_the_whole_action_and_is_clipped_only_in_its_favour(
    advantage, clip, wanted
):
    config = PPO(**SMALL)
    model = drawn(config)
    batch = played(config, model)
    batch.extras["sample"] = batch.extras["mean"]
    batch.extras["log_std"] = batch.extras["log_std"] + math.log(1.2)  # Each value's ratio is 1.2.
    batch = lesson(config, model, batch)
    batch.extras["advantage"].fill_(advantage)
    assert terms_of(model, batch, config, clip)["loss/actor"] == pytest.approx(wanted, 1e-4)


@pytest.mark.parametrize(("clip_value", "wanted"), [(False, 1), (True, 1.8**2)])
def test_a_clipped_value_gains_nothing_beyond_epsilon(clip_value, wanted):
    config = PPO(clip_value=clip_value, entropy_weight=0.1, **SMALL)
    model = drawn(config)
    batch = lesson(config, model, played(config, model))
    value = batch.extras["value"]
    batch.extras.update({"value": value - 1, "return": value + 1})
    terms = terms_of(model, batch, config, entropy_weight=0.1)
    assert terms["loss/critic"] == pytest.approx(wanted)
    whole = terms["loss/actor"] + 0.5 * wanted - 0.1 * terms["learner/entropy"]
    assert terms["loss"] == pytest.approx(whole)


def test_a_decayed_epsilon_reaches_the_actors_loss():
    config = PPO(clip=10, clip_end=0, epochs=3, **SMALL)
    updaters = [config.make_updater(HYBRID, Compute(), 0) for _ in range(2)]
    batch = played(config, updaters[0].model)
    early, late = (u.update(batch._replace(progress=p)) for p, u in enumerate(updaters))
    assert early["learner/clipped"] == 0
    assert late["learner/clipped"] > 0.6


@pytest.mark.parametrize(("target", "wanted"), [(1e3, 1e-2), (1e-9, 1e-5)])
def test_the_learning_rate_adapts_to_the_divergence_within_its_bounds(target, wanted):
    config = PPO(target_kl=target, lr=1e-3, epochs=20, **SMALL)
    updater = config.make_updater(HYBRID, Compute(), 0)
    assert updater.update(played(config, updater.model))["learner/lr"] == pytest.approx(wanted)
