import pytest
import torch

from planfleet.algorithms.networks.bins import AdaptiveBins, SymlogBins


def best_logits(bins, value, count):
    """The gradient at zero is uniform probabilities, less those of the target."""
    logits = torch.zeros(count, requires_grad=True)
    bins.cross_entropy(logits, torch.tensor(value)).backward()
    return (1 / count - logits.grad).clamp(min=0).log()


def follow(bins, *targets):
    bins.follow(torch.tensor(targets), rewards=torch.tensor(targets))


def following(*targets, updates=500):
    bins = AdaptiveBins()
    for _ in range(updates):
        follow(bins, *targets)
    return bins


@pytest.mark.parametrize("value", [0.0, 0.37, -5.0, 1234.5, 1e9, -1e9])
def test_symlog_bins_split_a_target_in_two_and_decode_to_it(value):
    logits = best_logits(SymlogBins(), value, 101)
    assert (logits.exp() > 1e-4).sum() <= 2
    wanted = min(max(value, -22025), 22025)
    assert SymlogBins().decode(logits) == pytest.approx(wanted, 1e-3, 1e-5)


@pytest.mark.parametrize("scale", [0.1, 1.0, 1e6, -50.0])
@pytest.mark.parametrize("share", [0.0, 0.503, 1.0])
def test_adaptive_bins_decode_to_the_target_at_any_scale(scale, share):
    bins = following(scale / 2, scale)
    found = bins.decode(best_logits(bins, share * scale, 51))
    assert found == pytest.approx(share * scale, abs=1e-3 * abs(scale))
    from_zero = bins.scaled(found) - bins.scaled(torch.tensor(0.0))
    assert abs(from_zero) == pytest.approx(100 * share, abs=0.2)


def test_a_reward_in_one_batch_of_ten_stays_within_the_bins():
    bins = AdaptiveBins()
    for update in range(3000):
        follow(bins, 0.0, 100.0 * (update % 10 == 0))
    assert bins.decode(best_logits(bins, 100.0, 51)) == pytest.approx(100, rel=0.01)


def test_the_range_comes_back_from_an_outlier_and_ignores_what_is_not_finite():
    bins = following(-1.0, 1.0)
    follow(bins, -1.0, 101.0)
    assert bins.high == pytest.approx(3, abs=0.01)
    for _ in range(3500):
        follow(bins, -1.0, 1.0)
    for bad in (torch.nan, torch.inf, -torch.inf):
        follow(bins, -1.0, 1.0, bad)
    assert (bins.low, bins.high) == pytest.approx((-1, 2), abs=0.02)


def test_targets_that_are_all_zero_leave_a_range():
    bins = following(0.0)
    assert bins.high - bins.low >= 1e-3


def test_tiny_values_get_bins_of_their_own_until_rewards_grow():
    def bins_between(low, high):
        return best_logits(bins, high, 51).argmax() - best_logits(bins, low, 51).argmax()

    bins = following(1.0, *[1e-12] * 20)
    assert bins_between(1e-5, 1e-4) >= 5
    assert bins.decode(best_logits(bins, 1e-4, 51)) == pytest.approx(1e-4, rel=0.02)
    for _ in range(8000):
        follow(bins, 1.0, 0.5)
    assert bins_between(1e-5, 1e-4) == 0
    assert bins.scaled(torch.tensor(0.5)) == pytest.approx(50, abs=2)


def test_sparse_rewards_keep_even_bins():
    bins = following(1.0, *[0.0] * 100)
    assert bins.scaled(torch.tensor(0.5)) == pytest.approx(50, abs=0.2)
