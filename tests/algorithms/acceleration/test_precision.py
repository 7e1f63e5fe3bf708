import pytest
import torch

from planfleet.algorithms.acceleration.capture import captured_policy
from planfleet.algorithms.networks.layers import MLP, Ensemble
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.common.protocols import Compute
from tests.algorithms.networks.test_parts import randomized
from tests.algorithms.tdmpc2.test_planner import make_call, make_policy
from tests.fakes import make_batch, make_spec

for_acting = pytest.mark.parametrize("precision", ["int8", "bfloat16"])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def error(found, exact):
    return (found - exact).norm() / exact.norm()


@for_acting
@torch.no_grad()
def test_networks_stay_close_and_follow_new_weights(precision):
    mlp, ensemble = MLP([38, 64, 64, 9]), Ensemble([38, 64, 64, 9], heads=5)
    z, action, noise = torch.rand(3, 40, 32), torch.randn(3, 40, 6), torch.randn(5)

    def outputs():
        pair = ensemble.random_pair(z, action, noise)
        return mlp(z, action), mlp(z[:, :1], action), ensemble(z, action), pair

    for _ in range(2):
        for network in (mlp, ensemble):
            randomized(network).approximate(precision)
        approximate = outputs()
        for network in (mlp, ensemble):
            network.approximate("float32")
        assert all(0 < error(*pair) < 0.04 for pair in zip(approximate, outputs(), strict=True))


@pytest.mark.parametrize("value", [0.0, -1.0, torch.nan])
@for_acting
def test_inputs_without_a_range_are_no_error(precision, value):
    mlp, x = randomized(MLP([8, 16, 2])), torch.full((3, 8), value)
    exact = mlp(x)
    mlp.approximate(precision)
    torch.testing.assert_close(mlp(x), exact, atol=0.1, rtol=0, equal_nan=True)


@pytest.mark.parametrize("proposals", [0, 4])
@for_acting
def test_a_policy_plans_in_it_and_keeps_its_encoder_exact(precision, proposals, caplog):
    sizes = {"encoder_width": 16, "hidden_width": 32, "latent_width": 16, "iterations": 1}
    config = TDMPC2(**sizes, candidates=16, elites=16, policy_candidates=proposals, temperature=0.1)
    exact, reduced = (
        make_policy(config, compute=Compute("cpu", True, name, up_front=True))
        for name in ("float32", precision)
    )
    for _ in range(2):
        call = make_call(exact)
        found, expected = (p.act(*call, explore=True).state["mean"] for p in (reduced, exact))
        assert 0 < error(found, expected) < 0.02
        weights = {name: -own for name, own in exact.model.named_parameters()}
        for policy in (exact, reduced):
            policy.load_weights(weights | {"task_terminates": torch.tensor(False)})
    assert "uncaptured" not in caplog.text
    assert torch.equal(reduced.model.encode(call[0].obs), exact.model.encode(call[0].obs))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_learner_in_bfloat16_stays_close_and_its_replays_are_in_bfloat16_too(device, caplog):
    config, spec = TDMPC2(encoder_width=64, hidden_width=64, latent_width=64), make_spec()
    computes = [(False, "float32"), (False, "bfloat16"), (True, "bfloat16")]
    losses = []
    for updater in (config.make_updater(spec, Compute(device, *own), 0) for own in computes):
        metrics = [updater.update(make_batch(spec, 64, seed=n, device=device)) for n in range(7)]
        losses.append(torch.stack([each["loss/consistency"] for each in metrics[-3:]]))
        assert all(own.dtype == torch.float32 for own in updater.model.parameters())
    exact, plain, replayed = losses
    assert 1e-5 < error(plain, exact) < 0.02
    assert error(replayed, plain) < error(replayed, exact)
    assert "uncaptured" not in caplog.text


@pytest.mark.parametrize(("precision", "name"), [("tf32", "tf32"), ("float32", "ieee")])
def test_a_gpus_precision_is_set_only_within_a_step(precision, name):
    def names():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    before = names()
    assert captured_policy(names, Compute("cuda", False, precision))() == (name, name)
    assert names() == before


@pytest.mark.gpu
def test_a_replay_on_a_gpu_is_checked_in_float32_and_then_made_in_tf32(caplog):
    x, weight = torch.randn(2, 256, 256, device="cuda")
    multiply = captured_policy(lambda x: x @ weight, Compute("cuda", True, "tf32"))
    errors = [error(multiply(x), x.double() @ weight.double()) for _ in range(5)]
    assert max(errors[:3]) < 1e-5 < min(errors[3:])
    assert not caplog.messages
