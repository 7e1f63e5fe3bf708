import copy

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.optimizing import ClippedAdam


@pytest.fixture
def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 1))


@pytest.fixture
def adam(network):
    groups = [dict(layer.named_parameters(str(n))) for n, layer in enumerate(network)]
    groups = list(zip(groups, (0.02, 0.06), strict=True))
    return ClippedAdam(groups, eps=1e-5, max_norm=2.0)


def test_it_follows_torchs_adam_with_clipping(network, adam):
    plain = copy.deepcopy(network)
    groups = [{"params": plain[0].parameters(), "lr": 0.01}, {"params": plain[1].parameters()}]
    theirs, norms = torch.optim.Adam(groups, lr=0.03, eps=1e-5), []
    for scale in (0.1, 30, 0.01, 5) * 3:
        x = torch.randn(8, 3)
        norms.append(adam.minimize(scale * network(x).square().mean(), rate=0.5))
        (scale * plain(x).square().mean()).backward()
        assert_close(norms[-1], torch.nn.utils.clip_grad_norm_(plain.parameters(), 2.0))
        theirs.step()
        theirs.zero_grad()
    assert min(norms) < 2 < max(norms)
    assert_close(network.state_dict(), plain.state_dict())


def test_a_loss_that_is_not_finite_changes_nothing(network, adam):
    adam.minimize(network(torch.ones(3)).sum())
    before = copy.deepcopy((network.state_dict(), adam.state()))
    adam.minimize(network(torch.ones(3)).sum() + torch.inf)
    adam.minimize(network(torch.ones(3)).sum() * torch.nan)
    assert_close((network.state_dict(), adam.state()), before, atol=0, rtol=0)


def test_rates_fall_with_the_root_of_the_steps_after_so_many():
    weight, moves = torch.nn.Parameter(torch.zeros(())), []
    adam = ClippedAdam([({"weight": weight}, 0.1)], 1e-8, 10.0, decay_after=4)
    for _ in range(16):
        before = weight.item()
        adam.minimize(1.0 * weight)
        moves.append(before - weight.item())
    assert [moves[step - 1] for step in (1, 4, 16)] == pytest.approx([0.1, 0.1, 0.05], rel=1e-4)
