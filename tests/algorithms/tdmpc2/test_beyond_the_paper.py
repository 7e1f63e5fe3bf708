"""What planfleet's own presets change in the method."""

import pytest
import torch
from torch.testing import assert_close

from planfleet import InputError
from planfleet.algorithms.tdmpc2 import losses
from planfleet.common.multitask import join
from planfleet.common.protocols import Compute
from planfleet.common.specs import ObsSpec
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from tests.algorithms.tdmpc2.test_planner import ENVS, SPEC, make_call, make_policy
from tests.algorithms.tdmpc2.test_updater import trained
from tests.fakes import make_batch, make_spec
from tests.mixed import mixed_spec

SIZES = {"encoder_width": 16, "hidden_width": 24, "latent_width": 16}


def small(spec=SPEC, preset="small", normalized=True, **changes):
    spec = spec.model_copy(update={"running_statistics": normalized})
    return resolve(from_mapping({"preset": preset, "tdmpc2": SIZES | changes}), spec=spec).method


def one_of(states):
    part = ObsSpec(kind="discrete", shape=(), dtype="int64", low=(0,), high=(states - 1,))
    return SPEC.model_copy(update={"obs": {"state": part}})


@pytest.mark.parametrize(
    ("terminated", "mask", "rewards", "weights"),
    [
        ((0, 0, 0), (1, 1, 1), [3, 4, 4], [1 / 8, 1 / 4, 1 / 2]),
        ((0, 0, 1), (1, 1, 1), [3, 4, 4], [0, 0, 0]),
        ((0, 1, 0), (1, 1, 0), [2, 2], [0, 0]),
        ((0, 0, 0), (1, 1, 0), [2, 2], [1 / 4, 1 / 2]),  # A time limit.
    ],
)
def test_multistep_targets_match_values_worked_by_hand(terminated, mask, rewards, weights):
    model = trained(small(discount=0.5)).model
    batch = make_batch(SPEC, windows=1)._replace(
        reward=torch.tensor([[1.0], [2], [4]]),
        terminated=torch.tensor(terminated)[:, None].bool(),
        mask=torch.tensor(mask)[:, None].bool(),
    )
    last = model.encode({"state": batch.obs["state"][-1:]})
    noise = {"action": torch.zeros(3, 1, 2), "heads": torch.zeros(2)}
    value = model.two_values(last, model.prior(last)[0].tanh(), noise).min()
    found = losses.td_target(model, model.q, last, batch, noise)[: len(rewards), 0]
    assert value != 0
    assert_close(
        (found - torch.tensor(rewards)) / value, torch.tensor(weights).float(), atol=0.01, rtol=0
    )


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("reward", [0.01, -3000.0])
def test_a_constant_reward_of_any_size_is_worth_its_discounted_sum(horizon, reward):
    updater = trained(small(discount=0.5, horizon=horizon, lr=0.01, tau=0.5), updates=0)
    batch = make_batch(SPEC)._replace(reward=torch.full((3, 16), reward))
    batch.obs["state"].zero_()
    for _ in range(100):
        updater.update(batch)
    model, action = updater.model, batch.action[0]
    z = model.encode({"state": batch.obs["state"][0]})
    found = (
        model.value_bins.decode(model.q(z, action)),
        model.reward_bins.decode(model.reward(z, action)),
    )
    assert [own.mean().item() / reward for own in found] == pytest.approx([2, 1], rel=0.1)


def test_the_state_holds_the_observation_and_the_dynamics_learn_its_change():
    updater, batch = trained(small(lr=0.01), updates=0), make_batch(SPEC, windows=64)
    for t in range(3):
        batch.obs["state"][t + 1] = batch.obs["state"][t] + batch.action[t, :, None].repeat(1, 1, 2)
    first, *_, last = (updater.update(batch)["loss/observation"] for _ in range(60))
    assert last < first / 10
    z = updater.model.encode({"state": batch.obs["state"][0]})
    assert_close(z[:, 16:], batch.obs["state"][0, :, 0])


def test_hidden_rows_keep_a_length_of_1_and_output_layers_are_free():
    model = trained(small()).model
    for weight in (model.encoder.layers[0].weight, model.q.layers[1].weight):
        assert_close(weight.norm(dim=-1), torch.ones(weight.shape[:-1]))
    assert model.q.layers[2].weight.norm(dim=-1).max() < 0.1


@pytest.mark.parametrize(("target", "rises"), [(-3.0, False), (0.69, True)])
def test_the_entropys_weight_moves_towards_the_target(target, rises):
    config = small(target_entropy=target)
    weight = trained(config).update(make_batch(SPEC))["learner/entropy_weight"]
    assert (weight / config.entropy_weight).log() == pytest.approx(0.005 if rises else -0.005, 0.1)


def test_the_weights_that_act_are_a_moving_average_which_survives_a_checkpoint():
    config, name = small(average_rate=0.75), "q.2.weight"
    updater, restored = trained(config), trained(config, updates=0, seed=1)
    before = updater.weights()[name].clone()
    restored.load_state({key: value.clone() for key, value in updater.state().items()})
    for each in (updater, restored):
        each.update(make_batch(SPEC, terminates=True))
    assert_close(updater.weights()[name], 0.25 * before + 0.75 * updater.model.q.layers[2].weight)
    assert_close(restored.state(), updater.state(), atol=0, rtol=0)


def test_a_short_runs_average_is_near_its_last_weights():
    first, last = (trained(small(), updates) for updates in (0, 30))
    start, end = (updater.model.q.layers[1].weight for updater in (first, last))
    assert 0 < (last.weights()["q.1.weight"] - end).norm() < 0.2 * (start - end).norm()


def test_an_average_starts_from_the_weights_of_a_run_that_had_none():
    plain, config = trained(small(average_rate=1)), small()
    resumed, tuned = (config.make_updater(SPEC, Compute(), 1) for _ in range(2))
    resumed.load_state(plain.state())
    tuned.load_weights(plain.weights())
    for updater in (resumed, tuned):
        assert_close(updater.weights(), plain.weights(), atol=0, rtol=0)


@pytest.mark.parametrize("policy_candidates", [0, 8, 48])
def test_the_greater_the_deviation_weight_the_nearer_a_plan_stays_to_the_policy(policy_candidates):
    gaps = []
    for weight in (0, 1e6):
        torch.manual_seed(0)
        changes = {"max_std": 0.3, "deviation_weight": weight, "adaptive_bins": False}
        policy = make_policy(small(policy_candidates=policy_candidates, **changes))
        inputs, _, noise = make_call(policy)
        action = policy.act(inputs, policy.initial_state(ENVS), noise, explore=False).action
        mode = policy.model.prior(policy.model.encode(inputs.obs))[0].tanh()
        gaps.append((action - mode).norm())
    assert gaps[1] < (1e-4 if policy_candidates else gaps[0])
    assert gaps[0] > 1e-3


@pytest.mark.parametrize("explore", [False, True])
def test_exploring_has_a_deviation_weight_of_its_own(explore):
    def action(**changes):
        torch.manual_seed(0)
        policy = make_policy(small(**changes))
        inputs, _, noise = make_call(policy)
        return policy.act(inputs, policy.initial_state(ENVS), noise, explore).action

    assert torch.equal(action(deviation_weight=5), action()) == explore
    assert torch.equal(action(exploring_deviation_weight=5), action()) != explore


@pytest.mark.parametrize("explore", [False, True])
def test_the_policy_network_explores_its_share_of_the_environments_alone(explore):
    torch.manual_seed(0)
    policy = make_policy(small(policy_share=1.5 / ENVS))
    inputs, _, noise = make_call(policy)
    action = policy.act(inputs, policy.initial_state(ENVS), noise, explore).action
    moves = noise["explore"] if explore else torch.zeros_like(action)
    own = policy.model.sample_action(policy.model.encode(inputs.obs), moves)
    assert (action == own).all(-1).tolist() == [explore] + [False] * (ENVS - 1)


@pytest.mark.parametrize(
    ("spec", "changes", "skip", "horizon"),
    [
        (make_spec((24,)), {}, True, 3),
        (make_spec((223,)), {}, True, 1),
        (make_spec((223,)), {"preset": "large"}, True, 3),
        (make_spec((223,)), {"preset": "5m"}, False, 3),
        (make_spec((223,)), {"skip_connection": False}, False, 3),
        (make_spec((223,)), {"normalized": False}, False, 3),
        (make_spec((600,)), {}, False, 3),
        (one_of(16), {}, True, 3),
        (one_of(600), {}, False, 3),
        (mixed_spec(3), {}, False, 3),
    ],
)
def test_the_model_follows_the_task(spec, changes, skip, horizon):
    config = small(spec, **changes)
    assert (config.skip_connection, config.horizon) == (skip, horizon)


@pytest.mark.parametrize(("counts", "weight"), [([2], 0), ([3], 0.02), ([6, 1], 0), ([6, 3], 0.02)])
def test_a_task_with_few_actions_is_explored_without_a_penalty(counts, weight):
    specs = {f"task-{count}": make_spec(actions=count) for count in counts}
    spec = join(specs) if len(specs) > 1 else make_spec(actions=counts[0])
    assert small(spec).exploring_deviation_weight == weight


def test_a_given_discount_applies_from_the_start():
    assert (small().discount_warmup, small(discount=0.99).discount_warmup) == (60_000, 0)


def test_the_observations_weight_is_refused_without_a_skip_connection():
    assert small(observation_weight=1).observation_weight == 1
    with pytest.raises(InputError, match="observation_weight has no effect"):
        small(mixed_spec(3), observation_weight=1)


@pytest.mark.parametrize(
    ("discount", "updates", "wanted"),
    [(0.995, 0, 0.985), (0.995, 4, 0.99), (0.995, 12, 0.995), (0.98, 0, 0.97), (0.9, 0, 0.9)],
)
def test_the_discount_rises_with_the_updates_and_reaches_the_actors(discount, updates, wanted):
    config = small(discount=discount, discount_warmup=10, average_rate=1)
    policy = make_policy(config)
    policy.load_weights(trained(config, updates=updates).weights())
    assert policy.model.task_info({}).discount == pytest.approx(wanted)


def test_a_skip_connection_is_refused_for_images():
    with pytest.raises(InputError, match="needs an observation without images"):
        small(mixed_spec(3), skip_connection=True)
