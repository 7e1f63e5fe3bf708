"""Each algorithm's replayed updates and plans against its plain ones, on a CPU and on a GPU."""

import copy
import re
from operator import itemgetter

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.acceleration import proving
from planfleet.algorithms.acceleration.trees import mapped
from planfleet.algorithms.networks import bins, dense, layers
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.algorithms.planet.algorithm import PlaNet
from planfleet.algorithms.planet.rssm import RSSM
from planfleet.algorithms.ppo.algorithm import PPO
from planfleet.algorithms.sac.algorithm import SAC
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.common.protocols import STORED, Compute
from tests.algorithms.acceleration.emulation import EmulatedGraph
from tests.algorithms.actor_critic.builders import HYBRID, SMALL, drawn, played
from tests.fakes import make_batch, make_spec
from tests.mixed import mixed_batch, mixed_call, mixed_spec

VECTORS, MIXED = make_spec((4,), 2), mixed_spec(3)
PLANS = {"iterations": 2, "candidates": 24, "elites": 6, "convolutions": "light", "lr": 1e-3}
TD = TDMPC2(
    encoder_width=16, hidden_width=32, latent_width=16, q_heads=3, policy_candidates=4, **PLANS
)
PLANET = PlaNet(belief_width=16, state_width=5, hidden_width=12, horizon=3, value=True, **PLANS)
FALLING = SMALL | {"lr": 3e-3, "lr_end": 1e-4, "sequence_steps": 2}
ON_POLICY = FALLING | {"epochs": 1, "batch_size": 6, "clip_end": 0.05}
OURS = dict.fromkeys(["skip_connection", "adaptive_bins", "unit_weights", "follow_policy"], True)
OURS |= {"return_steps": 3, "horizon": 2, "target_entropy": -0.5, "average_rate": 0.5}
TD_OURS = TD.model_copy(update=OURS)
CASES = {
    "tdmpc2": (TD, VECTORS),
    "planet": (PLANET, VECTORS),
    "sac": (SAC(**FALLING), HYBRID),
    "ppo": (PPO(**ON_POLICY), HYBRID),
    "tdmpc2-mixed": (TD, MIXED),
    "tdmpc2-ours": (TD_OURS, VECTORS),
    "tdmpc2-ours-mixed": (TD_OURS.model_copy(update={"skip_connection": False}), MIXED),
    "sac-ours": (SAC(layer_norm=True, bins=11, average_rate=0.5, **FALLING), HYBRID),
    "planet-mixed": (PLANET, MIXED),
    "sac-gru": (SAC(memory="gru", burn_in=1, **FALLING), HYBRID),
    "sac-transformer": (SAC(memory="transformer", burn_in=1, **FALLING), HYBRID),
    "ppo-lstm": (PPO(memory="lstm", target_kl=0.01, **ON_POLICY | {"lr_end": None}), HYBRID),
}
BASIC = [name for name in CASES if "-" not in name]
ALL = [name if name in BASIC else pytest.param(name, marks=pytest.mark.slow) for name in CASES]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return request.param


@pytest.fixture(autouse=True)
def _nothing_falls_back(caplog):
    """A step that reads a value on the host would, with a warning."""
    yield
    assert not caplog.get_records("call")


@pytest.fixture
def python_steps(monkeypatch):
    """The optimisers that Python has stepped, which a replay does not."""
    found, step = [], ClippedAdam.step
    monkeypatch.setattr(ClippedAdam, "step", lambda *args: found.append(args[0]) or step(*args))
    return found


def batch_for(name, seed, device, terminates=False):
    config, spec = CASES[name]
    if spec is HYBRID:
        batch = played(config, drawn(config), seed=seed)
        batch = batch._replace(terminated=(batch.reward > 1) & terminates)
    else:
        batch = make_batch(VECTORS, 4, terminates=terminates, seed=seed)
    if spec is MIXED:
        batch = mixed_batch(spec)._replace(reward=batch.reward, terminated=batch.terminated)
    batch = batch._replace(progress=seed / 40, task_terminates=terminates)
    return mapped(torch.Tensor, lambda tensor: tensor.to(device), batch)


def updaters(name, device):
    config, spec = CASES[name]
    return [config.make_updater(spec, Compute(device, flag), seed=0) for flag in (True, False)]


def assert_in_step(fast, plain, batches, python_steps):
    """Over these updates, of which at least the last five are replays."""
    replays = []
    for batch in batches:
        python_steps.clear()
        replays.append((fast.update(batch), not python_steps, plain.update(batch)))
    assert all(is_replay for _, is_replay, _ in replays[-5:])
    for found, _, expected in replays:
        assert_close(found, expected, atol=2e-4, rtol=2e-3)
    for key, expected in plain.weights().items():
        # Standardising or a softmax cancels these, so Adam makes its steps of mere rounding.
        if not re.fullmatch(r"encoder\.images\..*\.(bias|mean)|.*key_value\.bias", key):
            assert_close(fast.weights()[key], expected, atol=3e-4, rtol=0)
    assert torch.equal(fast.state()["generator"], plain.state()["generator"])


@pytest.mark.parametrize("name", ALL)
def test_replays_equal_plain_updates_also_after_a_resume_and_a_termination(
    name, device, python_steps
):
    """SAC's and PPO's learning rates fall from each update to the next."""
    fast, plain = updaters(name, device)
    batches = [batch_for(name, seed, device) for seed in range(14)]
    assert_in_step(fast, plain, batches[:9], python_steps)
    checkpoint = copy.deepcopy(plain.state())
    assert_in_step(fast, plain, batches[9:], python_steps)

    for updater in (fast, plain):
        updater.load_state(checkpoint)
    assert_in_step(fast, plain, batches[4:], python_steps)
    ending = [batch_for(name, seed, device, terminates=True) for seed in range(20, 30)]
    assert_in_step(fast, plain, ending, python_steps)


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_a_replay_follows_the_falling_weight_of_cloning(name, device, python_steps):
    batches = [batch_for(name, seed, device) for seed in range(10)]
    stored = torch.ones_like(batches[0].mask)
    batches = [batch._replace(extras=batch.extras | {STORED: stored}) for batch in batches]
    config = CASES[name][0].model_copy(update={"cloning_weight": 1.0, "cloning_span": 0.3})
    fast, plain = (config.make_updater(HYBRID, Compute(device, flag), 0) for flag in (True, False))
    assert_in_step(fast, plain, batches, python_steps)


@pytest.mark.parametrize("name", BASIC)
def test_a_replay_skips_an_update_that_is_not_finite(name, device):
    fast, _ = updaters(name, device)
    for seed in range(5):
        fast.update(batch := batch_for(name, seed, device))
    before = copy.deepcopy(fast.weights())
    spoiled = batch._replace(obs={part: obs * torch.nan for part, obs in batch.obs.items()})
    assert not torch.stack([*fast.update(spoiled).values()]).isfinite().all()
    assert_close(fast.weights(), before, atol=0, rtol=0)


def _edit_activations(patch):
    patch.setattr(layers, "mish", torch.sin)
    for name in dense._ACTIVATIONS:
        patch.setitem(dense._ACTIVATIONS, name, torch.sin)


def _edit_limit(patch):
    patch.setattr(bins, "LIMIT", 2.0)


def _edit_observe(patch):
    observe = RSSM.observe
    patch.setattr(RSSM, "observe", lambda rssm, h, *others: observe(rssm, -h, *others))


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        *((name, _edit_activations) for name in BASIC),
        ("tdmpc2", _edit_limit),
        ("planet", _edit_observe),
    ],
)
def test_an_edit_to_the_python_changes_training(name, edit, monkeypatch, python_steps):
    batches = [batch_for(name, seed, "cpu") for seed in range(9)]
    _, unedited = updaters(name, "cpu")
    for batch in batches:
        unedited.update(batch)
    edit(monkeypatch)
    fast, plain = updaters(name, "cpu")
    assert_in_step(fast, plain, batches, python_steps)
    gaps = [
        (own - unedited.weights()[key]).abs().max() for key, own in fast.model.named_parameters()
    ]
    assert max(gaps) > 3e-3


@pytest.mark.parametrize("name", ALL)
def test_replays_equal_plain_acting_also_with_new_weights(name, device):
    (config, spec), (_, learner) = CASES[name], updaters(name, device)
    fast, plain = (config.make_policy(spec, Compute(device, flag)) for flag in (True, False))
    state, strays = None, 0
    for seed in range(7):
        learner.update(batch := batch_for(name, seed, device, terminates=True))
        weights = {
            key: own + 0.2 * (100 * own + seed).sin() if key.endswith("weight") else own
            for key, own in learner.weights().items()
        }
        for policy in (fast, plain):
            policy.load_weights(weights)
        inputs, noise = mixed_call(batch, plain)
        inputs = inputs._replace(is_first=batch.reward[0] > 0)
        state = state or plain.initial_state(len(inputs.is_first))
        expected = plain.act(inputs, state, noise, explore=True)
        found = fast.act(inputs, state, noise, explore=True)
        same = (found.action - expected.action).abs().amax(1) < 1e-3
        assert_close(*mapped(torch.Tensor, itemgetter(same), (found, expected)), atol=1e-3, rtol=0)
        state, strays = expected.state, strays + (~same).sum()
    assert strays <= (device == "cuda" and name.startswith("tdmpc2"))  # Elites may be tied.


@pytest.mark.slow
@pytest.mark.parametrize("name", BASIC)
def test_a_gpus_kernels_equal_plain_updates_when_emulated(name, monkeypatch, python_steps):
    monkeypatch.setattr(proving, "Tape", EmulatedGraph)
    batches = [batch_for(name, seed, "cpu", terminates=True) for seed in range(9)]
    assert_in_step(*updaters(name, "cpu"), batches, python_steps)
