import math

import pytest
import torch

from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.sac.algorithm import SAC
from planfleet.algorithms.sac.losses import actor_loss, critic_loss, n_step_returns, soft_value
from planfleet.common.protocols import FIRST, Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from tests.algorithms.actor_critic.builders import HYBRID, SMALL, column, drawn, played, steps_of
from tests.fakes import make_batch, make_spec

TEMPERATURES = torch.tensor([0.3, 0.5, 0.7])


@pytest.mark.parametrize(
    ("terminated", "mask", "wanted"),
    [
        ((0, 0, 0, 0), (1, 1, 1, 1), [1 + 1 + 1 + 300 / 8, 2 + 2 + 2 + 400 / 8]),
        ((0, 0, 0, 1), (1, 1, 1, 1), [1 + 1 + 1 + 300 / 8, 2 + 2 + 2]),
        ((0, 1, 0, 0), (1, 1, 0, 0), [1 + 1, 2]),
        ((0, 0, 0, 0), (1, 1, 0, 0), [1 + 1 + 200 / 4, 2 + 200 / 2]),  # A time limit.
    ],
)
def test_three_step_returns_match_values_worked_by_hand(terminated, mask, wanted):
    batch = steps_of(column(1.0, 2, 4, 8), column(*terminated), column(*mask))
    found = n_step_returns(batch, column(100.0, 200, 300, 400), discount=0.5, n=3)
    assert found[:, 0].tolist() == wanted


def test_the_hybrid_value_takes_the_lower_twin_and_adds_every_entropy():
    config = SAC(**SMALL)
    model = drawn(config)
    batch, noise = played(config, model, windows=40), torch.ones(1, 40, 2)
    distribution = windows.action_distributions(model.actor, batch, slice(1))
    features = windows.features(model.critic, batch, slice(1))
    [q], bonus, _ = soft_value(
        model.actor, model.critic, distribution, features, TEMPERATURES, noise
    )
    found = q + bonus

    values, entropy = distribution.gaussian.squashed(noise)
    probs = distribution.log_probs.exp()
    twins = torch.stack([(q * probs).sum(-1) / 2 for q in model.critic(features, values)])
    one, other = (torch.special.entr(own).sum(-1) for own in probs.split([2, 3], -1))
    wanted = twins.amin(0) + 0.3 * entropy + (0.5 * one + 0.7 * other) / 2
    torch.testing.assert_close(found, wanted)
    assert len(twins.argmin(0).unique()) == 2


def test_a_return_that_a_time_limit_cuts_short_ends_at_the_stack_that_was_seen_there():
    config, spec = SAC(return_steps=3, **SMALL), make_spec((2,), 1, frame_stack=2)
    model, batch = drawn(config, spec), make_batch(spec, windows=4)
    batch.mask[1:] = False

    def target():
        features = windows.features(model.critic, batch, slice(1))
        noise, temperatures = torch.zeros(1, 4, 1), TEMPERATURES[:1]
        return critic_loss(model, model.critic, batch, features, temperatures, noise, config)[1][0]

    before = target()
    batch.obs["state"][2:] += 1
    assert torch.equal(target(), before)
    batch.obs["state"][1] += 1
    assert (target() != before).all()


def test_a_temperature_follows_its_entropy_and_counts_only_legal_choices():
    config = SAC(**SMALL)
    model = config.make_updater(HYBRID, Compute(), 0).model
    batch, logs = played(config, model), torch.zeros(3, requires_grad=True)
    batch.legal[:] = torch.tensor([True, False, True, True, True])
    features = windows.features(model.critic, batch, slice(1)).detach()
    loss, terms = actor_loss(model, batch, features, logs, torch.zeros(1, 6, 2), config)
    wanted = [terms["learner/entropy"].item() + 2, 0, 0.8 * math.log(3)]
    assert torch.autograd.grad(loss, logs)[0].tolist() == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("memory", [None, "gru"])
def test_a_target_is_its_own_rewards_and_the_value_where_they_end(memory):
    config = SAC(memory=memory, sequence_steps=2, burn_in=0, return_steps=3, discount=0.5, **SMALL)
    model = drawn(config)
    batch = played(config, model, skip=2)
    rows = len(batch.reward) + 1
    distribution = windows.action_distributions(model.actor, batch, slice(None))
    features = windows.features(model.critic, batch, slice(None))
    noise = torch.zeros(rows, 6, 2)
    [q], bonus, _ = soft_value(
        model.actor, model.critic, distribution, features, TEMPERATURES, noise
    )
    value = q + bonus
    r = batch.reward
    wanted = r[:-2] + r[1:-1] / 2 + r[2:] / 4 + value[3:] / 8
    noise = noise if memory else noise[:1]
    *_, terms = critic_loss(model, model.critic, batch, features[:-3], TEMPERATURES, noise, config)
    torch.testing.assert_close(terms["learner/value"], wanted.mean())


def test_neither_padding_nor_a_burn_in_has_a_loss_but_an_episodes_first_steps_have():
    config = SAC(memory="lstm", sequence_steps=3, burn_in=2, **SMALL)
    model = drawn(config)
    batch = played(config, model, skip=3)
    batch.mask[4:], noise = False, torch.ones(6, 6, 2)

    features = windows.features(model.critic, batch, slice(5))

    def loss(step):
        reward = batch.reward + 100 * (torch.arange(5)[:, None] == step)
        changed = batch._replace(reward=reward)
        return critic_loss(model, model.critic, changed, features, TEMPERATURES, noise, config)[0]

    assert [bool(loss(step) != loss(-1)) for step in range(5)] == [False, False, True, True, False]
    batch.extras[FIRST][:] = True
    assert [bool(loss(step) != loss(-1)) for step in range(5)] == [True] * 4 + [False]


def test_the_target_follows_by_tau():
    config = SAC(tau=0.25, lr=0.1, **SMALL)
    updater = config.make_updater(HYBRID, Compute(), 0)
    before = [parameter.clone() for parameter in updater.target.parameters()]
    updater.update(played(config, updater.model))
    pairs = zip(before, updater.model.critic.parameters(), strict=True)
    wanted = [0.75 * old + 0.25 * new for old, new in pairs]
    torch.testing.assert_close(list(updater.target.parameters()), wanted)


@pytest.mark.parametrize(("terminated", "value"), [(False, 2), (True, 1)])
def test_a_constant_reward_is_worth_its_discounted_sum_unless_it_terminates(terminated, value):
    spec = make_spec()
    config = SAC(discount=0.5, lr=0.01, tau=0.2, initial_temperature=1e-6, **SMALL)
    updater, batch = config.make_updater(spec, Compute(), 0), make_batch(spec, 64, steps=1)
    batch = batch._replace(reward=torch.ones(1, 64), terminated=batch.mask & terminated)
    *_, last = (updater.update(batch) for _ in range(150))
    assert last["learner/value"] == pytest.approx(value, abs=0.1)
    assert last["loss/critic"] < 0.01


@pytest.mark.parametrize("reward", [0.01, -3000.0])
def test_critics_with_bins_learn_a_reward_of_any_size_for_each_choice(reward):
    config = SAC(layer_norm=True, bins=21, discount=0.5, lr=0.02, tau=0.5, **SMALL)
    updater = config.make_updater(HYBRID, Compute(), 0)
    batch = played(config, updater.model, windows=32)
    chosen = batch.action[..., 2]
    batch = batch._replace(reward=reward * chosen, terminated=batch.mask)
    for _ in range(150):
        updater.update(batch)
    critic = updater.model.critic
    q = critic(windows.features(critic, batch, slice(1)), batch.action[..., :2])[0]
    of_first_branch = (q * batch.action[..., 2:])[..., :2].sum(-1)
    assert 0 < chosen.mean() < 1
    torch.testing.assert_close(of_first_branch / reward, chosen, atol=0.15, rtol=0)
    torch.testing.assert_close(critic.heads[0].layers[0].weight.norm(dim=1), torch.ones(16))
    assert updater.target.bins.state_dict() == critic.bins.state_dict()


def test_bins_span_a_reward_that_comes_only_after_the_burn_in():
    config = SAC(memory="gru", sequence_steps=3, burn_in=2, bins=21, **SMALL)
    updater = config.make_updater(HYBRID, Compute(), 0)
    batch = played(config, updater.model, skip=3)
    reward = torch.tensor([-50.0, 0, 0, 0, 7])[:, None].expand_as(batch.reward)
    batch = batch._replace(reward=reward, terminated=batch.mask)
    for _ in range(200):
        updater.update(batch)
    bins = updater.model.critic.bins
    assert [bins.low, bins.high] == pytest.approx([0, 7], abs=0.5)


def test_replayed_updates_repeat_exactly():
    config = SAC(lr=0.01, **SMALL)
    batch, states = played(config, drawn(config)), []
    for _ in range(2):
        updater = config.make_updater(HYBRID, Compute(compile=True), 0)
        for _ in range(8):
            updater.update(batch)
        states.append(updater.weights())
    torch.testing.assert_close(states[0], states[1], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("given", "bins"),
    [
        ({}, 51),
        ({"preset": "published"}, None),
        ({"sac.bins": None}, None),
        ({"sac.memory": "lstm"}, None),
        ({"sac.memory": "lstm", "sac.bins": 21}, 21),
    ],
)
def test_our_presets_have_bins_unless_a_memory_has_to_learn_from_them(given, bins):
    config = resolve(from_mapping({"algorithm": "sac", **given}), spec=make_spec())
    assert config.method.bins == bins
