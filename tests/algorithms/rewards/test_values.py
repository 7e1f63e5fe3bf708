"""What each algorithm makes of several streams."""

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.networks.bins import AdaptiveBins, SymlogBins, scaled_sum
from planfleet.algorithms.ppo.losses import with_advantages
from planfleet.common.protocols import FOLLOWED, Compute, Inputs
from planfleet.common.specs import StreamSpec
from planfleet.methods import PPO, SAC, TDMPC2, PlaNet
from tests.algorithms.actor_critic.builders import HYBRID, SMALL, column, drawn, played, steps_of
from tests.fakes import make_batch, make_spec

STREAMS = StreamSpec(), StreamSpec(name="new", strength=2.0, discount=0.5, is_novelty=True)
SPEC = make_spec((2,), 1).model_copy(update={"streams": STREAMS})
TD = {"encoder_width": 16, "hidden_width": 32, "latent_width": 16, "q_heads": 2, "tau": 0.3}
PLANET = {"belief_width": 16, "state_width": 4, "hidden_width": 32, "value": True, "tau": 0.3}
PLANS = {"lr": 0.01, "discount": 0.8, "horizon": 2, "candidates": 64, "elites": 8, "iterations": 3}
PLANNERS = {
    "tdmpc2": TDMPC2(adaptive_bins=True, policy_candidates=2, act_by_mean=True, **TD, **PLANS),
    "planet": PlaNet(sample_states=False, explore_std=0, **PLANET, **PLANS),
}


def test_ppo_averages_advantages_that_each_have_their_own_discount_and_end():
    config = PPO(discount=0.9, gae_lambda=1.0, **SMALL)
    critic = drawn(config, SPEC).critic
    batch = steps_of(None, column(0, 1), column(1, 1), sample=torch.zeros(2, 1, 1))
    batch.extras.update(dict.fromkeys(["mean", "log_std"], batch.extras["sample"]))
    batch.extras[FOLLOWED] = column(False)
    batch = batch._replace(streams={"extrinsic": column(0.0, 10.0), "new": column(1.0, 3.0)})
    values = torch.tensor([[0.0, 0.0], [0.0, 0.0], [100.0, 8.0]])[:, None]
    extras = with_advantages(batch, critic, values, config, None).extras
    assert_close(
        extras["return"][:, 0], torch.tensor([[9.0, 1 + 3 / 2 + 8 / 4], [10.0, 3 + 8 / 2]])
    )
    assert extras["advantage"][:, 0].tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    "config", [SAC(initial_temperature=1e-6, tau=0.3, lr=0.01, **SMALL), *PLANNERS.values()]
)
def test_each_value_has_its_own_discount_and_only_noveltys_outlasts_a_termination(config):
    updater = config.make_updater(SPEC, Compute(), 0)
    for seed in range(120):
        batch = make_batch(SPEC, steps=config.data_needs(SPEC).window_steps % 49 or 3, seed=seed)
        ones = torch.ones_like(batch.reward)
        ended = batch._replace(terminated=batch.mask, task_terminates=True)
        metrics = updater.update(ended._replace(streams={"extrinsic": ones, "new": 2 * ones}))
    assert metrics["rewards/extrinsic/value"].item() == pytest.approx(1, 0.01)
    assert metrics["rewards/new/value"].item() == pytest.approx(2 / (1 - 0.5), 0.1)


@pytest.mark.parametrize("name", PLANNERS)
def test_a_planner_seeks_novelty_only_while_it_explores_unless_it_is_told_to(name):
    """The task pays for pushing left, and novelty thrice as much for pushing right."""
    config = PLANNERS[name]
    updater = config.make_updater(SPEC, Compute(), 0)
    for seed in range(150):
        batch = make_batch(SPEC, 32, steps=2, seed=seed)
        push = batch.action[..., 0]
        updater.update(batch._replace(streams={"extrinsic": -push, "new": 3 * push + 3}))

    def push(explore, **changes):
        policy = config.model_copy(update=changes).make_policy(SPEC, Compute())
        policy.load_weights(updater.weights())
        inputs = Inputs({"state": batch.obs["state"][0]}, batch.mask[0], batch.action[0])
        torch.manual_seed(0)
        noise = {key: torch.randn(shape) for key, shape in policy.noise_shapes(32, explore).items()}
        return policy.act(inputs, policy.initial_state(32), noise, explore).action.mean()

    assert push(False) < -0.5 < 0.5 < min(push(True), push(False, evaluate_with_novelty=True))


def test_sacs_actor_follows_the_sum_of_the_streams():
    config = SAC(lr=0.01, initial_temperature=1e-3, **SMALL)
    updater = config.make_updater(SPEC, Compute(), 0)
    for seed in range(100):
        batch = make_batch(SPEC, 32, steps=1, seed=seed)
        push = batch.action[..., 0]
        updater.update(batch._replace(streams={"extrinsic": -push, "new": 3 * push}))
    assert updater.model.actor(batch.obs, None, None)[0].gaussian.mean.tanh().mean() > 0.5


def test_a_sum_of_values_is_in_percent_of_all_their_ranges():
    one, other = AdaptiveBins(), AdaptiveBins()
    one.high.fill_(30), other.low.fill_(-15), other.high.fill_(5)
    assert scaled_sum([one, other], torch.tensor(10.0)) == 20
    assert scaled_sum([SymlogBins(), SymlogBins()], torch.tensor(10.0)) == 10


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
@pytest.mark.parametrize("name", ["tdmpc2", "planet", "sac", "ppo"])
def test_updates_with_streams_are_captured(name, device, caplog):
    config = PLANNERS.get(name) or {"sac": SAC(bins=11, **SMALL), "ppo": PPO(**SMALL)}[name]
    config = config.model_copy(update={"lr": 1e-3})
    spec = SPEC if name in PLANNERS else HYBRID.model_copy(update={"streams": STREAMS})
    batch = (
        make_batch(spec, steps=2)
        if spec is SPEC
        else played(config, drawn(config, spec), spec=spec)
    )
    batch = batch._replace(streams={"extrinsic": batch.reward, "new": batch.reward.square()})
    batch = torch.utils._pytree.tree_map_only(torch.Tensor, lambda own: own.to(device), batch)
    fast, plain = (config.make_updater(spec, Compute(device, on), 0) for on in (True, False))
    for _ in range(7):
        assert_close(fast.update(batch), plain.update(batch), atol=1e-3, rtol=1e-2)
    assert not caplog.messages
