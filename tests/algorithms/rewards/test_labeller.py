"""How batches get their rewards, and what the streams are trained on."""

import copy

import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.rewards.config import CuriosityConfig, GAILConfig, RNDConfig
from planfleet.algorithms.rewards.labeller import StreamLabeller
from planfleet.common.protocols import STORED, Compute, Rollouts
from planfleet.common.specs import StreamSpec
from planfleet.methods import RewardModel, RewardStream
from tests.fakes import make_batch, make_spec
from tests.mixed import mixed_batch, mixed_spec

SPEC = make_spec((4,), 2)
SMALL = {"strength": 0.5, "widths": [8, 8], "batch_size": 8}
STREAMS = {
    "curiosity": CuriosityConfig(**SMALL),
    "rnd": RNDConfig(**SMALL),
    "gail": GAILConfig(actions=True, bottleneck=True, **SMALL),
}


class Spy(RewardModel):
    def reward(self, steps):
        return steps.next_obs["state"][:, -1, 0] - steps.obs["state"][:, -1, 0]

    def loss(self, steps, demonstrations, generator):
        self.given.append((steps.action[:, 0], demonstrations.action[:, 0]))


class Spying(RewardStream):
    needs_demonstrations = True

    def make_model(self, spec):
        Spy.given = []
        return Spy()


def labeller(streams, spec=SPEC, extrinsic=1.0, rollouts=None, compute=None):
    torch.manual_seed(0)
    own = [StreamSpec(strength=extrinsic)] * bool(extrinsic)
    own += [StreamSpec(name=name) for name in streams]
    spec = spec.model_copy(update={"streams": tuple(own)})
    return StreamLabeller(streams, spec, rollouts, 0, compute or Compute())


def half_stored(batch):
    stored = torch.zeros_like(batch.mask)
    stored[:, ::2] = True
    return batch._replace(extras={STORED: stored})


def test_each_reward_has_its_strength_and_the_batchs_own_is_their_sum():
    batch = half_stored(make_batch(SPEC))
    found, metrics = labeller({"spy": Spying(strength=3)}, extrinsic=0.5)(batch, None)
    change = batch.obs["state"][..., 0, 0].diff(dim=0)
    assert_close(found.streams, {"extrinsic": batch.reward / 2, "spy": 3 * change})
    assert_close(found.reward, batch.reward / 2 + 3 * change)
    assert_close(metrics["rewards/spy/reward"], 3 * change[:, 1::2].mean())


def test_a_stream_learns_from_as_many_demonstrations_as_own_steps_and_from_no_padding():
    batch = half_stored(make_batch(SPEC, windows=4, steps=2))
    batch.action[..., 0], batch.mask[1, 2:] = torch.arange(8.0).view(2, 4), False
    labeller({"spy": Spying(batch_size=200)})(batch, None)
    [(own, shown)] = Spy.given
    assert (len(own), len(shown)) == (200, 200)
    assert (own.unique().tolist(), shown.unique().tolist()) == ([1, 3, 5], [0, 2, 4])


def test_a_rollout_is_labelled_in_parts_and_passed_over_several_times():
    batch = half_stored(make_batch(SPEC, windows=3000, steps=1))
    stream = Spying(batch_size=500, epochs=2)
    found, _ = labeller({"spy": stream}, extrinsic=0, rollouts=Rollouts(1500, 0))(batch, None)
    assert_close(found.reward, batch.obs["state"][..., 0, 0].diff(dim=0))
    assert len(Spy.given) == 6


def test_gail_learns_nothing_from_a_batch_of_demonstrations_alone():
    label, batch = labeller({"gail": STREAMS["gail"]}), make_batch(SPEC)
    before = copy.deepcopy(label.state())
    label(batch._replace(extras={STORED: batch.mask}), None)
    weights = [key for key in before if "discriminator" in key]
    assert weights
    assert all(torch.equal(label.state()[key], before[key]) for key in weights)


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_what_is_new_pays_more_than_what_has_been_seen_however_small_its_units(name):
    stream = STREAMS[name].model_copy(update={"widths": [32, 32], "lr": 3e-3, "batch_size": 48})
    label, seen = labeller({name: stream.model_copy(update={"strength": 0.01})}), make_batch(SPEC)
    seen, new = (seen._replace(obs={"state": (seen.obs["state"] + by) / 1e3}) for by in (0, 1))
    for _ in range(150):
        usual = label(seen, seen.mask)[0].streams[name].mean()
    assert label(new, None)[0].streams[name].mean() > 3 * usual > 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("spec", [SPEC, pytest.param(mixed_spec(3), marks=pytest.mark.slow)])
def test_replays_equal_plain_calls_with_the_penaltys_second_derivatives(spec, device, caplog):
    fast, plain = (labeller(STREAMS, spec, compute=Compute(device, on)) for on in (True, False))
    for seed in range(8):
        batch = (
            make_batch(spec, seed=seed, device=device)
            if spec is SPEC
            else mixed_batch(spec, device)
        )
        (found, terms), (wanted, wanted_terms) = (
            label(half_stored(batch), batch.mask) for label in (fast, plain)
        )
        assert_close((found.streams, terms), (wanted.streams, wanted_terms), atol=1e-3, rtol=1e-2)
    assert not caplog.messages


def test_its_state_is_all_that_it_needs_to_go_on():
    spec = mixed_spec(3)
    one, batch = labeller(STREAMS, spec), half_stored(mixed_batch(spec))
    for _ in range(3):
        one(batch, batch.mask)
    other = StreamLabeller(STREAMS, spec, None, 1, Compute())  # With other weights and noise.
    other.load_state(copy.deepcopy(one.state()))
    for _ in range(3):
        assert_close(*(label(batch, batch.mask)[1] for label in (one, other)), atol=0, rtol=0)
    assert_close(one.state(), other.state(), atol=0, rtol=0)
