"""TD-MPC2's embeddings, action masks and discounts."""

import pytest
import torch
from torch.testing import assert_close

from planfleet import InputError
from planfleet.algorithms.tdmpc2 import losses, planner
from planfleet.algorithms.tdmpc2.model import scaled_entropy
from planfleet.common import multitask
from planfleet.common.protocols import Compute, Inputs
from planfleet.common.specs import TASK
from tests.algorithms.tdmpc2.conftest import config  # noqa: F401
from tests.fakes import make_batch, make_spec

# ruff: noqa: F811

JOINT = multitask.join({"wide": make_spec((4,), 3), "narrow": make_spec((2,), 1)})
DISCOUNTS = {"discount": [0.5, 0.9], "embedding_width": 5}


def batch_of(numbers, seed=0):
    batch, numbers = make_batch(JOINT, len(numbers), seed=seed), torch.tensor(numbers)
    used = torch.tensor(multitask.used_actions(JOINT))[numbers]
    obs = batch.obs | {TASK: numbers.short().expand(4, -1)[..., None]}
    return batch._replace(obs=obs, action=batch.action * used)


def trained(config, compute=None):
    config = config.model_copy(update=DISCOUNTS | {"lr": 0.01})
    updater = config.make_updater(JOINT, compute or Compute(), 0)
    for seed in range(4):
        updater.update(batch_of([0, 1] * 4, seed))
    return config, updater


def test_embeddings_start_small_are_learned_and_never_outgrow_a_norm_of_1(config):
    config, updater = trained(config)
    first = config.make_updater(JOINT, Compute(), 0).model.tasks.embeddings
    tasks = updater.model.tasks
    assert 0.01 < first.abs().max() <= 0.02
    assert (tasks.embeddings != first).all()
    with torch.no_grad():
        tasks.embeddings[0] = torch.tensor([3.0, 4, 0, 0, 0])
    wanted = torch.stack([torch.tensor([0.6, 0.8, 0, 0, 0]), tasks.embeddings[1]])
    assert_close(tasks.embed(torch.arange(2)), wanted)


def test_padded_actions_count_neither_in_the_entropy_nor_in_its_scale():
    log_std, noise = torch.tensor([[-1.0, -2, 0]]), torch.tensor([[0.5, 1, 2]])
    found = scaled_entropy(log_std, noise, used=torch.tensor([[1.0, 1, 0]]))
    assert_close(found, scaled_entropy(log_std[:, :2], noise[:, :2]))


def test_an_update_ignores_what_the_policy_says_and_draws_for_padded_actions(config):
    results = []
    for junk in (0.0, 3.0):
        _, updater = trained(config.model_copy(update={"saturation_weight": 0.1}))
        noises = updater._noise((3, 8), 3, config.q_heads), updater._noise((4, 8), 3, 2)
        with torch.no_grad():
            updater.model.policy.layers[-1].bias[[1, 2, 4, 5]] += junk
        for noise in noises:
            noise["action"][..., 1:] += junk
        results.append(updater.update_with(batch_of([1] * 8), *noises))
    assert_close(*results)


def test_a_plan_keeps_padded_actions_at_zero_whatever_their_noise(config):
    config, updater = trained(config)
    policy, batch = config.make_policy(JOINT, Compute()), batch_of([0, 1])
    policy.load_weights(updater.weights())
    inputs = Inputs({name: obs[0] for name, obs in batch.obs.items()}, batch.mask[0], None)
    generator = torch.Generator().manual_seed(0)
    shapes = policy.noise_shapes(2, False)
    noise = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    first = policy.act(inputs, policy.initial_state(2), noise, False)
    for name in ("policy", "candidates", "last_action"):
        noise[name][..., 1:] *= -1
    second = policy.act(inputs, policy.initial_state(2), noise, False)
    assert not first.state["mean"][1, :, 1:].any()
    assert_close(first.state["mean"][1], second.state["mean"][1])
    assert not torch.allclose(first.state["mean"][0], second.state["mean"][0])


@torch.no_grad()
def test_targets_and_plans_use_each_tasks_own_discount(config):
    with torch.enable_grad():
        config, updater = trained(config)
    model, batch, own = updater.model, batch_of([0, 1]), torch.tensor(DISCOUNTS["discount"])
    obs = {name: stacks[1:] for name, stacks in batch.obs.items()}
    z, used, heads = model.encode(obs), model.task_info(obs).used, torch.arange(3.0)

    def value(z):
        action = model.sample_action(z, torch.zeros(3)) * used[0].view(*z.shape[:-1], 3)
        return model.two_values(z, action, {"heads": heads})

    noise = {"action": torch.zeros(3), "last_action": torch.zeros(3), "heads": heads}
    target = losses.td_target(model, model.q, z, batch, noise)
    assert_close(target[0], batch.reward[0] + own * value(z[0]).amin(0))

    start, action = z[0, :, None], batch.action[0, :, None]
    task_info = model.task_info({name: stacks[0, :, None] for name, stacks in obs.items()})
    found, _ = planner.score(model, start, None, task_info, action[None], noise, config, False)
    last = value(model.dynamics(start, action)).mean(0)
    assert_close(found, model.reward_bins.decode(model.reward(start, action)) + own[:, None] * last)


def test_a_list_of_discounts_must_have_one_for_each_task(config):
    with pytest.raises(InputError, match=r"or a list with as many as there are tasks: 2"):
        config.model_copy(update={"discount": [0.9] * 3}).check_task(JOINT)


def test_a_replay_makes_the_same_updates(config):
    plain, fused = (trained(config, Compute(compile=flag))[1] for flag in (False, True))
    batch = batch_of([0, 1] * 4, seed=9)
    assert_close(fused.update(batch), plain.update(batch), atol=1e-3, rtol=1e-2)
