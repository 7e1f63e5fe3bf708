"""The fused kernels give what the plain formulas give, and so do their gradients."""

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms import bins
from planfleet.algorithms.activations import simnorm
from planfleet.algorithms.dense import Layers
from planfleet.algorithms.kernels import rows
from planfleet.algorithms.layers import MLP, Ensemble
from tests.algorithms.test_parts import randomized


@pytest.fixture(autouse=True, params=[1, 3], ids=["1 thread", "3 threads"])
def _seeded(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)
    monkeypatch.setattr(rows, "_NUMBERS_PER_THREAD", 1)


def check(function, leaves, **tolerance):
    """With gradients and without, which take different paths."""
    tolerance = tolerance or {"atol": 5e-5, "rtol": 5e-5}
    fused, plain = rows.with_kernels(function)(), function()
    assert_close(fused, plain, **tolerance)
    assert not torch.equal(fused, plain)
    upstream = torch.randn_like(plain)
    grads = [torch.autograd.grad(y, leaves, upstream, allow_unused=True) for y in (fused, plain)]
    assert_close(*grads, **tolerance)
    with torch.no_grad():
        assert_close(rows.with_kernels(function)(), plain, **tolerance)


def leaf(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


@pytest.mark.parametrize("last", [None, simnorm])
@pytest.mark.parametrize("width", [8, 24, 64])
def test_an_mlp(width, last):
    mlp, x, extra = randomized(MLP([7, width, width, 16], last)), leaf(2, 5, 4), leaf(2, 5, 3)
    check(lambda: mlp(x, extra), [x, extra, *mlp.parameters()])


@pytest.mark.parametrize("heads", [2, 5])
def test_an_ensemble_with_dropout_whole_and_as_a_frozen_pair(heads):
    ensemble, x, extra = randomized(Ensemble([7, 16, 16, 3], heads)), leaf(11, 4), leaf(11, 3)
    dropout, noise = 1.25 * (torch.rand(heads, 11, 16) > 0.2), torch.randn(heads)
    leaves = [x, extra, *ensemble.parameters()]
    check(lambda: ensemble(x, extra, dropout), leaves)
    check(lambda: ensemble.frozen_pair(x, extra, noise, dropout[:2]), leaves)


@pytest.mark.parametrize("last", [None, simnorm])
def test_activations_hold_where_exp_would_overflow(last):
    mlp, x = randomized(MLP([3, 32, 16], last)), leaf(50, 3)
    for layer in mlp.layers[: 2 if last else 1]:
        layer.norm.bias.data *= 200
    check(lambda: mlp(x), [x, *mlp.parameters()], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("count", [2, 8, 51, 101])
@pytest.mark.parametrize("scale", [1, 60])
def test_decoding_and_the_two_hot_loss(count, scale):
    logits = leaf(2, 3, 4, count, scale=scale)
    target = torch.tensor([0.0, 0.37, -5, 1234.5, 1e9, -1e9] * 2).view(3, 4)
    check(lambda: bins.decode(logits).asinh(), [logits])
    check(lambda: bins.cross_entropy(logits, target), [logits])


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_number_that_is_not_finite_spoils_its_own_row_and_no_other(bad):
    x = torch.randn(3, 16)
    x[1, 9] = bad
    networks = [randomized(MLP([16, 16, 1])), randomized(MLP([16, 8], simnorm))]
    for function in (*networks, bins.decode, lambda x: bins.cross_entropy(x, torch.ones(3))):
        found = rows.with_kernels(function)(x).reshape(3, -1)
        assert found.isnan().all(1).tolist() == [False, True, False]
    loss = rows.with_kernels(bins.cross_entropy)(torch.ones(1, 9), torch.tensor([torch.nan]))
    assert loss.isnan()


@pytest.mark.parametrize(("width", "last"), [(20, None), (16, torch.tanh)])
def test_an_odd_width_or_another_activation_takes_the_plain_path(width, last):
    mlp, x = randomized(MLP([3, width, 8], last)), torch.randn(5, 3)
    assert torch.equal(rows.with_kernels(mlp)(x), mlp(x))


def test_layers_after_a_frozen_one_still_learn():
    mlp, x = randomized(MLP([3, 16, 16, 2])), torch.randn(5, 3)
    mlp.layers[0].requires_grad_(False)
    check(lambda: mlp(x), [p for p in mlp.parameters() if p.requires_grad])


def test_a_target_that_broadcasts_gives_the_plain_loss():
    logits, target = torch.randn(3, 4, 9), torch.randn(3, 1)
    fused = rows.with_kernels(bins.cross_entropy)
    assert_close(fused(logits, target), bins.cross_entropy(logits, target))


def test_what_the_kernels_would_get_wrong_is_refused():
    ensemble, x = rows.with_kernels(randomized(Ensemble([3, 16, 2], heads=2))), leaf(5, 3)
    with pytest.raises(ValueError, match="dropout mask"):
        ensemble(x, None, torch.ones(1, 5, 16))
    for output in (ensemble(x, None), rows.with_kernels(bins.decode)(x)):
        with pytest.raises(RuntimeError, match="second derivative"):
            torch.autograd.grad(output.sum(), x, create_graph=True)


def test_arrays_may_start_anywhere_and_must_be_float32():
    x, grad, out = (torch.randn(49)[1:].view(3, 16) for _ in range(3))
    norm = rows.Norm("mish", *torch.randn(49)[1:].view(3, 16))
    aligned = x.clone(), rows.Norm("mish", *map(torch.clone, norm[1:])), None
    assert_close(rows.normed(x, norm, None, out), rows.normed(*aligned, x.clone()))
    assert_close(rows.normed_backward(x, norm, None, grad), rows.normed_backward(*aligned, grad))
    with pytest.raises(TypeError, match="float32"):
        rows.normed(x.double(), norm, None, out)


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize(
    ("count", "widths", "threads"),
    [(1, (3, 1), 1), (37, (5, 19, 70, 2), 1), (256, (4, 256, 256, 1), 2)],
)
def test_dense_layers_and_their_gradients_equal_the_plain_ones(activation, count, widths, threads):
    layers, generator = Layers(*widths, activation=activation), torch.Generator().manual_seed(0)
    for parameter in layers.parameters():
        torch.nn.init.normal_(parameter, 0, parameter.shape[-1] ** -0.5, generator)
    x = torch.randn(count, widths[0], generator=generator, requires_grad=True)
    slope = torch.randn(count, widths[-1], generator=generator)

    def results(run):
        return (y := run(x)), torch.autograd.grad(y, [x, *layers.parameters()], slope)

    torch.set_num_threads(threads)
    try:
        found = results(rows.with_kernels(layers))
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(found, results(layers), atol=1e-4, rtol=1e-4)
    frozen = rows.with_kernels(layers)(x, frozen=True)
    torch.testing.assert_close(torch.autograd.grad(frozen, x, slope), found[1][:1])
    assert rows.with_kernels(layers)(x * torch.nan).isnan().all()
