import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms import planning
from planfleet.algorithms.tdmpc2 import planner
from planfleet.common.protocols import Compute, Inputs
from tests.fakes import make_spec

SPEC = make_spec(obs=(4,), actions=2)
ENVS = 4


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def make_policy(config, terminates=False, compute=Compute()):  # noqa: B008
    generator = torch.Generator().manual_seed(0)
    policy = config.make_policy(SPEC, compute)
    weights = {
        name: 0.3 * torch.randn(value.shape, generator=generator)
        for name, value in policy.model.named_parameters()
    }
    weights["task_terminates"] = torch.tensor(terminates)
    policy.load_weights(policy.model.state_dict() | weights)
    return policy


def make_call(policy, is_first=(False,) * ENVS):
    inputs = Inputs(
        {"state": torch.randn(ENVS, 1, 4)}, torch.tensor(is_first), torch.zeros(ENVS, 2)
    )
    state = {name: torch.rand_like(value) for name, value in policy.initial_state(ENVS).items()}
    return (
        inputs,
        state,
        {name: torch.randn(s) for name, s in policy.noise_shapes(ENVS, True).items()},
    )


def plain_plan(model, config, obs, previous, noise, env):
    """The method for one environment, with every head and no shared work."""
    z, proposed = model.encode({"state": obs}).repeat(config.candidates, 1), []
    rolled = z[: config.policy_candidates]
    for t in range(config.horizon):
        proposed.append(model.sample_action(rolled, noise["policy"][t, env]))
        rolled = model.dynamics(rolled, proposed[-1])
    mean, std = torch.cat([previous[1:], torch.zeros(1, 2)]), torch.full((3, 2), 2.0)
    for i in range(config.iterations):
        drawn = (mean[:, None] + std[:, None] * noise["candidates"][i, :, env]).clamp(-1, 1)
        actions, rolled, total, alive = torch.cat([torch.stack(proposed), drawn], 1), z, 0, 1
        for t in range(config.horizon):
            total += 0.99**t * alive * model.reward_bins.decode(model.reward(rolled, actions[t]))
            rolled = model.dynamics(rolled, actions[t])
            ends = model.termination(rolled)[:, 0].sigmoid() * model.task_terminates
            alive = alive * (ends <= 0.5 if config.survival == "threshold" else 1 - ends)
        last = model.sample_action(rolled, noise["last_action"][i, env])
        values = model.value_bins.decode(model.q(torch.cat([rolled, last], -1)))
        total += 0.99**3 * alive * values[noise["heads"][i].argsort()[-2:]].mean(0)
        best = total.argsort(descending=True)[: config.elites]
        weights = (0.5 * total[best]).softmax(0)
        mean = torch.einsum("k,tka->ta", weights, actions[:, best])
        spread = torch.einsum("k,tka->ta", weights, (actions[:, best] - mean[:, None]) ** 2)
        std = spread.sqrt().clamp(0.05, 2)
    chosen = torch.searchsorted(weights.cumsum(0), torch.special.ndtr(noise["elite"][env]))
    return (actions[0, best[chosen]] + std[0] * noise["explore"][env]).clamp(-1, 1), mean


@pytest.mark.parametrize(
    ("terminates", "survival"), [(False, "threshold"), (True, "threshold"), (True, "probability")]
)
def test_a_batched_plan_equals_the_plain_method_run_for_each_environment(
    config, terminates, survival
):
    config = config.model_copy(update={"survival": survival})
    policy = make_policy(config, terminates)
    inputs, state, noise = make_call(policy)
    decision = policy.act(inputs, state, noise, explore=True)
    for env in range(ENVS):
        plain = plain_plan(
            policy.model, config, inputs.obs["state"][env], state["mean"][env], noise, env
        )
        assert_close((decision.action[env], decision.state["mean"][env]), plain, atol=1e-4, rtol=0)


def test_only_an_environment_that_starts_an_episode_forgets_its_plan(config):
    policy = make_policy(config)
    inputs, state, noise = make_call(policy, is_first=(False, True, False, False))
    before = state["mean"].clone()
    warm = policy.act(inputs, state, noise, explore=False).state["mean"]
    cold = policy.act(inputs, policy.initial_state(ENVS), noise, explore=False).state["mean"]
    assert [torch.equal(*pair) for pair in zip(warm, cold, strict=True)] == inputs.is_first.tolist()
    assert torch.equal(state["mean"], before)


def test_elites_are_drawn_as_often_as_their_weights_say():
    weights = torch.tensor([0.6, 0.0, 0.3, 0.1]).expand(20_000, 4)
    options = torch.arange(4.0).expand(20_000, 4)[..., None]
    noise = torch.cat([torch.randn(19_998), torch.tensor([-40.0, 40.0])])
    drawn = planner.draw(options, weights, noise)
    assert_close(drawn[:, 0].long().bincount() / 20_000, weights[0], atol=0.012, rtol=0)


def test_a_score_that_is_nan_never_wins(config):
    scores = torch.full((2, 32), torch.nan)
    scores[0, 5] = -1e6
    candidates = torch.arange(32.0).expand(3, 2, 32)[..., None]
    elites, best = planning.choose_elites(candidates, scores, config.elites)
    weights = (config.temperature * best).softmax(-1)
    assert (elites[0, 0, 0], weights[0, 0]) == (5, 1)
    assert weights[1].sum() == pytest.approx(1)


def test_without_planning_the_policy_samples_to_explore_and_else_takes_its_mode(config):
    policy = make_policy(config.model_copy(update={"plan": False}))
    inputs, state, noise = make_call(policy)
    mean, log_std, _ = policy.model.prior(policy.model.encode(inputs.obs))
    assert_close(policy.act(inputs, state, noise, explore=False).action, mean.tanh())
    sample = (mean + log_std.exp() * noise["explore"]).tanh()
    assert_close(policy.act(inputs, state, noise, explore=True).action, sample)


@pytest.mark.parametrize(
    "change", [{"policy_candidates": 0}, {"policy_candidates": 32}, {"horizon": 1}]
)
def test_the_planners_extreme_settings_work(config, change, caplog):
    policy = make_policy(
        config.model_copy(update=change), compute=Compute(compile="auto", up_front=True)
    )
    action = policy.act(*make_call(policy), explore=True).action
    assert not caplog.messages
    assert action.shape == (ENVS, 2)
    assert (action.abs() <= 1).all()
