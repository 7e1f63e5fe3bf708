"""Each fast path equals its plain formula."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from planfleet.algorithms.networks.activations import mish, simnorm
from planfleet.algorithms.networks.layers import MLP, Ensemble


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def randomized(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def test_mish_and_its_gradient_equal_torchs_even_where_exp_overflows():
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-200.0, -90, 90, 200])])
    assert_close(mish(x), functional.mish(x), atol=2e-6, rtol=1e-6)
    x.requires_grad_()
    upstream = torch.randn_like(x)
    assert_close(mish(x), functional.mish(x), atol=2e-6, rtol=1e-6)
    ours, theirs = (torch.autograd.grad(f(x), x, upstream) for f in (mish, functional.mish))
    assert_close(ours, theirs, atol=5e-6, rtol=1e-5)


def test_simnorm_is_a_softmax_over_each_eight_neighbours():
    x = torch.randn(3, 24)
    assert_close(simnorm(x), torch.cat([part.softmax(-1) for part in x.split(8, -1)], -1))


def test_a_broadcast_input_gives_what_a_repeated_one_does():
    mlp = randomized(MLP([7, 16, 16, 4]))
    z, action = torch.randn(3, 1, 5), torch.randn(3, 9, 2)
    assert_close(mlp(z, action), mlp(torch.cat([z.expand(3, 9, 5), action], -1)))


def test_an_ensemble_equals_its_members_run_alone():
    ensemble, x = randomized(Ensemble([5, 16, 16, 4], heads=3)), torch.randn(2, 6, 5)
    for head in range(3):
        member = MLP([5, 16, 16, 4])
        member.load_state_dict({key: value[head] for key, value in ensemble.state_dict().items()})
        assert_close(ensemble(x)[head], member(x))


def test_a_random_pair_is_two_of_the_heads():
    ensemble, x = randomized(Ensemble([5, 16, 4], heads=5)), torch.randn(6, 5)
    pair = ensemble.random_pair(x, None, torch.tensor([0.0, 2.0, -1.0, 3.0, 1.0]))
    assert_close(pair, ensemble(x)[[3, 1]])


def test_dropout_acts_between_the_first_product_and_its_norm():
    ensemble, x = randomized(Ensemble([5, 16, 4], heads=2)), torch.randn(6, 5)
    assert_close(ensemble(x, None, torch.full((2, 6, 16), 3.0)), ensemble(x), atol=1e-3, rtol=1e-3)
    all_dropped = ensemble(x, None, torch.zeros(2, 6, 16))
    assert_close(all_dropped, all_dropped[:, :1].expand_as(all_dropped))
