"""A tape and a CUDA graph against torch. Nothing falls back to the plain code here."""

import math
import random
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from planfleet.algorithms.acceleration.cuda import layout
from planfleet.algorithms.acceleration.cuda.graph import CudaGraph
from planfleet.algorithms.acceleration.recording import record
from planfleet.algorithms.acceleration.tape.tape import Tape
from tests.algorithms.acceleration.emulation import EmulatedGraph

UNARY = [
    *(torch.neg, torch.abs, torch.sign, torch.exp, torch.expm1, torch.tanh, torch.sigmoid),
    *(torch.erf, torch.relu, torch.square, functional.mish, functional.elu),
    *(functional.softplus, functional.leaky_relu, lambda x: x.clamp(-1, 2), lambda x: 3 - x),
]
OF_POSITIVES = [torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal]
BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum),
    lambda a, b: a.lerp(b, 0.3),
    lambda a, b: torch.addcmul(a, a, b, value=2),
    lambda a, b: torch.where((a > 0) & ~(b <= 0.5), a, b),
    lambda a, b: a.masked_fill((b < 0) | b.isnan(), 2),
]
ALONG = [
    *(torch.softmax, torch.log_softmax, torch.cumsum),
    lambda x, dim: x.sum(dim, keepdim=True),
    lambda x, dim: x - x.mean(dim, keepdim=True),
    lambda x, dim: x.amax(dim, keepdim=True),
    lambda x, dim: x * (x > 0).sum(dim, keepdim=True) / x.shape[dim],
    lambda x, dim: torch.cat(x.chunk(2, dim)[::-1], dim),
    lambda x, dim: torch.stack([x, 2 * x], dim).select(dim, -1),
    lambda x, dim: (x.transpose(0, dim).contiguous() + 1).transpose(0, dim),
    lambda x, dim: functional.layer_norm(
        x + torch.arange(x.shape[-1], device=x.device), x.shape[-1:]
    ),
    lambda x, dim: (x.mT @ x).mean(-2, keepdim=True) / x.shape[-2],
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def assert_replays(request, monkeypatch, caplog):
    device = "cuda" if request.param == "cuda" else "cpu"
    replayable = {"cpu": Tape, "emulated": EmulatedGraph, "cuda": partial(CudaGraph, device=device)}
    monkeypatch.setattr(layout, "_LEAST_PADDED", 1000)

    def check(function, *inputs, **tolerances):
        """It is recorded on other values than it is replayed on."""
        inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]
        own = [torch.rand_like(x).requires_grad_(x.requires_grad) for x in inputs]
        _, recording, obstacle = record(lambda: function(*own), own, device)
        assert obstacle is None
        fast = replayable[request.param](recording)
        with torch.no_grad():
            torch._foreach_copy_(own, inputs)
        fast.replay()
        assert_close(fast.result, function(*inputs), equal_nan=True, **tolerances)
        assert not caplog.messages

    return check


def with_gradients(results, inputs):
    loss = sum(
        (each * torch.linspace(-1, 2, each.numel(), device=each.device).view(each.shape)).sum()
        for each in results
    )
    return [*results, *torch.autograd.grad(loss, inputs, materialize_grads=True)]


def test_each_function_also_at_the_extremes(assert_replays):
    extremes = torch.tensor([0, 1e-30, 1e-4, 19, 21, 87, 100, 1e30, math.inf, math.nan])
    x = torch.cat([3 * torch.randn(200), extremes, -extremes])

    def function(x, y):
        return [f(x) for f in UNARY + OF_POSITIVES] + [f(x, y) for f in BINARY] + [x / y]

    assert_replays(function, x, torch.randn(len(x)), atol=1e-6, rtol=2e-6)


def test_each_gradient(assert_replays):
    def function(x, y):
        results = [f(x) for f in UNARY] + [f(y.abs() + 1) for f in OF_POSITIVES]
        return with_gradients(results + [f(x, y) for f in BINARY], [x, y])

    x, y = (own.requires_grad_() for own in 3 * torch.randn(2, 7, 21))
    assert_replays(function, x, y, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_products_of_any_size_and_layout(threads, assert_replays):
    torch.set_num_threads(threads)
    sizes = [(1, 1, 1), (5, 1, 7), (7, 9, 1), (25, 17, 33), (64, 300, 101), (128, 64, 600)]

    def function(a, b):
        results = []
        for rows, depth, columns in sizes:
            for left in (a[:, :rows, :depth], a[:, :depth, :rows].mT):
                for right in (b[:, :depth, :columns], b[:, :columns, :depth].mT):
                    results += [
                        left @ right,
                        left[0] @ right[1],
                        (left[1] @ right[1]).T.contiguous(),
                    ]
        return results

    assert_replays(function, torch.randn(2, 320, 320), torch.randn(2, 600, 600), atol=1e-4, rtol=0)


def test_rows_and_sums_that_are_longer_than_a_block_of_threads(assert_replays):
    def function(x, y):
        tall, wide = x.view(-1, 6), x[: 3 * 1500].view(3, -1)
        sums = x.sum(), y.sum(), tall.sum(0), tall.amax(0), tall.view(8, -1, 6).mean((0, 2))
        return *sums, x.tanh(), y + 1, tall * sums[2] / 100, wide.softmax(-1)

    assert_replays(function, torch.randn(6 * 4608), torch.randn(4099), atol=1e-3, rtol=1e-5)


def test_an_updates_large_product_is_the_same_whichever_thread_takes_its_second_half():
    a, b, kept = torch.randn(255, 256), torch.randn(256, 256), torch.zeros(255, 256)
    tape, found = Tape(record(lambda: kept.copy_(a @ b), [], "cpu")[1]), []
    for sign in (-1, 1) * 20:
        a.neg_()
        tape.replay()
        found.append(sign * kept)
    assert_close(found[0], a @ b, atol=1e-4, rtol=0)
    assert all(torch.equal(each, found[0]) for each in found)


def test_a_number_that_is_not_finite_spoils_its_own_row_and_no_other(assert_replays):
    def function(x, weight):
        h = functional.mish(functional.layer_norm(x @ weight, [24]))
        return h.unflatten(-1, (-1, 8)).softmax(-1), h.log_softmax(-1)

    x = torch.randn(9, 5)
    x[2, 0], x[4, 1] = math.nan, math.inf
    assert_replays(function, x, torch.randn(5, 24))


def random_program(seed, steps=14):
    """Of operations, views and changes in place, on operands that broadcast to one shape."""
    draw = random.Random(seed)
    shape = [draw.choice(sizes) for sizes in ([1, 2, 3, 7], [1, 6, 130], [1, 5, 8, 16, 51, 96])]
    shapes = [shape, *([size if draw.random() < 0.6 else 1 for size in shape] for _ in range(2))]

    def function(*inputs):
        draw, values = random.Random(seed), list(inputs)
        for _ in range(steps):
            a, b, kind = draw.choice(values[-3:]), draw.choice(values), draw.random()
            if kind < 0.2:
                value = draw.choice(UNARY)(a.clamp(-3, 3))
            elif kind < 0.5:
                value = draw.choice(BINARY[:3] + BINARY[5:7])(a, b)
            elif kind < 0.9:
                value = draw.choice(ALONG)(a, draw.randrange(3))
            else:
                value = a + b
                value[..., ::2] *= 0.5
                value[:, :1] += 1
            values.append(value)
        return with_gradients(values[-4:], inputs)

    return function, [torch.randn(own, requires_grad=True) for own in shapes]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
def test_a_random_program_and_its_gradients(seed, assert_replays):
    torch.set_num_threads(1 + seed % 2)
    function, inputs = random_program(seed)

    def scaled(*inputs):
        return [each / (1 + each.abs().amax()) for each in function(*inputs)]

    assert_replays(scaled, *inputs, atol=2e-3, rtol=0)
