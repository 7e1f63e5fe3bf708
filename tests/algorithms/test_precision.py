import pytest
import torch

from planfleet.algorithms.layers import MLP, Ensemble
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.common.protocols import Compute
from tests.algorithms.tdmpc2.test_planner import make_call, make_policy
from tests.algorithms.test_parts import randomized

pytestmark = pytest.mark.parametrize("precision", ["int8", "bfloat16"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(found, exact):
    return (found - exact).norm() / exact.norm()


def test_networks_stay_close_and_follow_new_weights(precision):
    mlp, ensemble = MLP([38, 64, 64, 9]), Ensemble([38, 64, 64, 9], heads=5)
    z, action, noise = torch.rand(3, 40, 32), torch.randn(3, 40, 6), torch.randn(5)

    def outputs():
        pair = ensemble.frozen_pair(z, action, noise)
        return mlp(z, action), mlp(z[:, :1], action), ensemble(z, action), pair

    for _ in range(2):
        for network in (mlp, ensemble):
            randomized(network).approximate(precision)
        approximate = outputs()
        for network in (mlp, ensemble):
            network.approximate("float32")
        assert all(0 < error(*pair) < 0.04 for pair in zip(approximate, outputs(), strict=True))


@pytest.mark.parametrize("value", [0.0, -1.0, torch.nan])
def test_inputs_without_a_range_are_no_error(precision, value):
    mlp, x = randomized(MLP([8, 16, 2])), torch.full((3, 8), value)
    exact = mlp(x)
    mlp.approximate(precision)
    torch.testing.assert_close(mlp(x), exact, atol=0.1, rtol=0, equal_nan=True)


@pytest.mark.parametrize("proposals", [0, 4])
def test_a_policy_plans_in_it_and_keeps_its_encoder_exact(precision, proposals):
    sizes = {"encoder_width": 16, "hidden_width": 32, "latent_width": 16, "iterations": 1}
    config = TDMPC2(**sizes, candidates=16, elites=16, policy_candidates=proposals, temperature=0.1)
    exact, reduced = (
        make_policy(config, compute=Compute("cpu", True, name)) for name in ("float32", precision)
    )
    call = make_call(exact)
    found, expected = (policy.act(*call, explore=True).state["mean"] for policy in (reduced, exact))
    assert 0 < error(found, expected) < 0.02
    assert torch.equal(reduced.model.encode(call[0].obs), exact.model.encode(call[0].obs))
