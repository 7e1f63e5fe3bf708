"""A tape against the function that it recorded, with other values than it recorded them with."""

import math

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from planfleet.actors.envs.spaces import action_spec
from planfleet.algorithms.kernels import tape
from planfleet.algorithms.kernels.tape import Taped
from planfleet.algorithms.ppo.config import PPO
from planfleet.algorithms.sac.config import SAC
from planfleet.common.protocols import Compute, Inputs
from tests.algorithms.model_free.builders import HYBRID, drawn, played

aten = torch.ops.aten
ONE_BRANCH = HYBRID.model_copy(
    update={"action": action_spec(Dict(push=Box(-1, 1, (2,)), tool=Discrete(5)))}
)


@pytest.fixture(autouse=True)
def _soon_hot(monkeypatch):
    monkeypatch.setattr(tape, "HOT_CALLS", 1)


def every_operation(x, y, flags, scale):
    """`x` is [3, 1, 4], and the others are [5, 4]."""
    z, count = x * y, flags.sum(0)
    constant = torch.tensor([1.0, 2, 3, 4]).add_(y[0])
    return [
        *(
            z.clone(),
            flags.float(),
            y.long(),
            y.double().float(),
            flags.byte().float(),
            y.sum(0, dtype=torch.int64),
            (count + 2**25).clamp(min=1).amax(),
            z[..., count.clamp(max=3)],
            aten.softplus_backward(y, y, 2, 1),
            constant,
            torch.zeros(2),
            torch.zeros_like(y),
        ),
        *(y.new_zeros(2), y.clone().zero_(), torch.ones_like(y), y.new_ones(3)),
        *(torch.full_like(y, -1e-9), y.new_full([2], math.inf), torch.where(flags, x, -2.0)),
        *(
            torch.add(x, y, alpha=-2),
            x - y,
            3 - y,
            x / y,
            flags / count.clamp(min=1),
            -z,
            y * scale,
        ),
        *(torch.addcmul(x, y, z, value=0.5), y.square(), y.exp(), y.log(), y.tanh()),
        *(aten.tanh_backward(z, z.tanh()), torch.nn.functional.softplus(100 * y)),
        *(aten.softplus_backward(y, 100 * y, 1, 20), torch.minimum(x, y), torch.maximum(y, x)),
        *(y.clamp(max=0.1), y.clamp(-scale, scale), y.masked_fill(flags, 7)),
        *(x == y, x != y, x < y, x <= 0, x > y, y >= 0, ~flags, ~count, flags & (y > 0)),
        *(flags.logical_and(y), flags.logical_or(y > 0), z.sum(), z.sum((0, -1)), z.amax(1, True)),
        *(torch.cat([y.T, flags.T], -1), torch.stack([y, flags], 1), y[0] @ y[1], y @ x[:, 0].T),
        *(z.log_softmax(1), aten._log_softmax_backward_data(z, z.log_softmax(1), 1, z.dtype)),
        *(aten.slice_backward(y, [5, 9], 1, 1, 9, 2), aten.select_backward(y, [5, 2, 4], 1, 1)),
        *(
            y.T.reshape(-1),
            y[1:, 2],
            y.mean(),
            z.argmax(-1),
            flags.float().argmax(-1),
            z[..., torch.tensor([[3, 0], [-1, 1]])],
            torch.special.ndtr(y),
            z.mean(1, True),
        ),
    ]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_operation_is_replayed_as_torch_does_it_also_with_nan_and_strided_inputs(mode):
    taped, generator = Taped(mode()(every_operation)), torch.Generator().manual_seed(0)
    for scale in (0.5, 0.25, 2.0):
        x, y = torch.randn(3, 1, 4, generator=generator), torch.randn(4, 5, generator=generator).T
        x[0, 0, 0] = math.nan if scale > 1 else y[0, 0]
        args = x, y, torch.rand(5, 4, generator=generator) > 0.5, scale
        torch.testing.assert_close(taped(*args), every_operation(*args), equal_nan=True)
    assert len(taped.tapes) == 1


def test_a_gradient_through_an_argument_is_never_a_stale_one():
    weight = torch.nn.Parameter(torch.ones(2))
    taped = Taped(lambda features: torch.autograd.grad(features.sum(), weight)[0])
    for scale in (1, 2):
        assert taped(weight * scale).tolist() == [scale] * 2


def test_other_shapes_and_flags_get_tapes_of_their_own():
    taped = Taped(lambda parts, doubled: parts["x"] * (1 + doubled))
    for size, doubled in [(2, False), (2, True), (3, True), (2, False)]:
        assert taped({"x": torch.ones(size)}, doubled).tolist() == [1 + doubled] * size
    assert len(taped.tapes) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x,
        lambda x: x + x.tolist()[0],
        lambda x: x + torch.from_numpy(x.numpy() * 2),
        lambda x: x.cumsum(0),
        lambda x: torch.autograd.grad(
            (own := x.clone().requires_grad_()).unfold(0, 2, 1).sum(), own
        )[0],
        lambda x: x[x > 0],
        lambda x: torch.tensor([x[0], 1]),
        lambda x: torch.cat([torch.empty(0), x[None]]),
        lambda x: x.double() / 3,
        lambda x: x.div(2, rounding_mode="floor"),
        lambda x: x.expand(2**17, 2) + 1,
    ],
    ids=[
        "branch",
        "list",
        "numpy",
        "unknown",
        "unknown gradient",
        "mask",
        "packed",
        "empty part",
        "double",
        "rounding",
        "large",
    ],
)
def test_what_a_tape_cannot_hold_runs_as_it_is(function):
    taped = Taped(function)
    for x in (torch.ones(2), -torch.ones(2)):
        assert torch.equal(taped(x), function(x))
    assert not taped.tapes


@pytest.mark.parametrize(
    ("config", "taped"),
    [
        (SAC(return_steps=3, lr=1e-3), ["_critic_slopes", "_actor_slopes"]),
        (PPO(batch_size=6, epochs=2, clip_value=True, entropy_weight=0.1, clip_end=0), ["_slopes"]),
    ],
    ids=["sac", "ppo"],
)
def test_updates_on_tape_are_the_plain_ones(config, taped):
    config = config.model_copy(update={"actor_widths": [16], "critic_widths": [16]})
    spec = ONE_BRANCH
    ours, plain = (config.make_updater(spec, Compute(compile=on), 0) for on in (True, False))
    model = drawn(config, spec)
    for updater in (ours, plain):
        updater.load_weights(model.state_dict())
    for seed in range(3):
        batch = played(config, model, seed=seed, spec=spec)._replace(progress=seed / 4)
        batch.terminated[-1, seed] = True
        torch.testing.assert_close(ours.update(batch), plain.update(batch), rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(ours.weights(), plain.weights(), rtol=0, atol=1e-5)
    assert all(len(getattr(ours, name).tapes) == 1 for name in taped)


@pytest.mark.parametrize("config", [SAC(), PPO()], ids=["sac", "ppo"])
def test_exploring_on_tape_is_plain_exploring_also_with_new_weights(config):
    ours, plain = (config.make_policy(ONE_BRANCH, Compute(compile=on)) for on in (True, False))
    model, generator = drawn(config, ONE_BRANCH), torch.Generator().manual_seed(0)
    batch = played(config, model, steps=3, spec=ONE_BRANCH)
    for t in range(3):
        obs = {name: own[t] for name, own in batch.obs.items()}
        inputs = Inputs(obs, batch.terminated[t], batch.action[t], batch.legal[t])
        shapes = ours.noise_shapes(6, explore=True)
        noise = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
        for policy in (ours, plain):
            policy.load_weights({name: own / (4 + t) for name, own in model.state_dict().items()})
        found = [policy.act(inputs, {}, noise, explore=True) for policy in (ours, plain)]
        torch.testing.assert_close(*found)
    assert len(ours._explore.tapes) == 1
