"""Padding, the settings of several tasks, and their shares of replay's batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from planfleet import InputError
from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.spaces import action_spec, obs_specs
from planfleet.common import multitask
from planfleet.common.normalizer import Normalizer
from planfleet.common.specs import TASK, TaskSpec
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from tests.fakes import make_chunk, make_spec
from tests.replay.servers import make_server, push, restored

VECTOR = Box(-1, 1, (2,))


def spec_of(seen=VECTOR, actions=VECTOR, env=None, **fields):
    obs = obs_specs(seen, EnvConfig(**env or {}))
    return TaskSpec(obs=obs, action=action_spec(actions), episode_steps=None, **fields)


def test_a_task_is_padded_with_zeros_and_its_actions_are_scaled():
    joint = multitask.join(
        {"wide": spec_of(Box(-1, 1, (2, 2))), "narrow": spec_of(actions=Box(0, 4, (1,)))}
    )
    chunk = make_chunk(episode=7, start=1, steps=2)
    padded = multitask.Padding(joint, "narrow").pad(chunk)
    assert padded.obs["state"].tolist() == [[7, 1, 0, 0], [7, 2, 0, 0], [7, 3, 0, 0]]
    assert padded.obs[TASK].tolist() == [1, 1, 1]
    assert padded.action.tolist() == [[-0.5, 0], [0, 0]]
    name, again = multitask.separate(joint, padded)
    assert name == "narrow"
    np.testing.assert_equal(vars(again), vars(chunk))


def test_padding_stays_zero_and_out_of_the_running_statistics():
    specs = {
        "far": spec_of(Box(0, 2000, (2,)), running_statistics=True),
        "near": spec_of(Box(0, 1, (1,))),
    }
    normalizer = Normalizer(multitask.join(specs), "cpu")
    values = torch.tensor([[0.0, 1000], [0, 1002], [2, 0], [2, 0]])
    obs = {"state": values[None, :, None], TASK: torch.tensor([0, 0, 1, 1])[None, :, None]}
    normalizer.observe(obs, torch.ones(1, obs[TASK].shape[1], dtype=torch.bool))
    assert normalizer(obs)["state"][0, :, 0].tolist() == [[-1, -1], [-1, 1], [1, 0], [1, 0]]


def test_tasks_with_the_same_spaces_keep_them_whatever_they_are():
    own = spec_of(Box(0, 255, (8, 8, 3), np.uint8), Discrete(3), masked=True)
    joint = multitask.join({"a": own, "b": own})
    assert (joint.obs["state"], joint.action, joint.masked) == (own.obs["state"], own.action, True)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (spec_of(seen=Discrete(3)), "a observes state as box .* and b as discrete"),
        (spec_of(actions=Discrete(3)), "actions of a and b differ, and have discrete parts"),
        (spec_of(masked=True), "only one masks its actions"),
        (spec_of(batch_size=8), "task=b makes a batch of 8"),
        (spec_of(Box(0, 9, (2,)), env={"normalize": "fixed"}), "other statistics in b than in a"),
    ],
)
def test_tasks_that_padding_cannot_reconcile_are_refused_by_name(other, message):
    with pytest.raises(InputError, match=message):
        multitask.join({"a": spec_of(), "b": other})


@pytest.mark.parametrize("text", ["[a-b,c-d,e-f]", "a-b,c-d,e-f", "['a-b', c-d , e-f]"])
def test_defaults_follow_each_task_and_their_number(text):
    limits = {"a-b": 100, "c-d": 500, "e-f": 250}
    joint = multitask.join({name: make_spec(episode_steps=n) for name, n in limits.items()})
    small, published = (
        resolve(from_command_line([f"task={text}", preset]), spec=joint)
        for preset in ("preset=small", "preset=5m")
    )
    assert (small.task, small.steps, small.actors.envs) == ([*limits], 150_000, 6)
    assert small.method.discount == published.method.discount
    assert published.method.discount == pytest.approx([0.95, 0.99, 0.98])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["task=[a,b,a]"], "names a twice"),
        (["task=[a,,b]"], "a task's name, .* or a list"),
        (["task=[walker-walk,Pendulum-v1]"], "2 for walker-walk and 1 for Pendulum-v1. Set it"),
        (["task=[a]", "tdmpc2.embedding_width=8"], "no effect with a single task"),
    ],
)
def test_a_bad_list_of_tasks_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        resolve(from_command_line(words))


def test_recency_favours_each_tasks_own_newest_steps():
    joint = multitask.join({name: make_spec() for name in "ab"})
    server = make_server(capacity=3000, batch_size=1000, spec=joint, recency=2)
    for number, name in enumerate("ab"):
        chunk = replace(make_chunk(number, 0, 400, sequence=number), truncated=True)
        push(server, 0, [multitask.Padding(joint, name).pad(chunk)])
    obs = server.sample().obs
    for number in range(2):
        starts = obs["state"][:, 0, :, 1][obs[TASK][:, 0] == number]
        assert (starts >= 300).mean() == pytest.approx(0.5, abs=0.03)


def test_each_batch_has_equal_shares_of_the_tasks_that_replay_holds_however_uneven_they_are():
    joint = multitask.join({name: make_spec(frame_stack=2) for name in "abc"})
    server, episodes = make_server(capacity=3000, batch_size=60, spec=joint), iter(range(100))

    def add(name, steps):
        number = next(episodes)
        chunk = replace(make_chunk(number, 0, steps, sequence=number), truncated=True)
        push(server, 0, [multitask.Padding(joint, name).pad(chunk)])

    def shares(server):
        bundle = server.sample()
        seen = bundle.obs["state"]
        assert (seen[:, 2, :, 1] == seen[:, 1, :, 1] + 1).all()
        return np.stack([np.bincount(row, minlength=3) for row in bundle.obs[TASK][:, 0]])

    add("a", 2000), add("b", 2)
    assert (shares(server) == [30, 30, 0]).all()
    add("c", 1)
    assert (shares(server) == 20).all()
    assert (shares(restored(server, capacity=3000, batch_size=60, spec=joint)) == 20).all()
    for _ in range(10):
        add("c", 400), add("a", 3)
        found = shares(server)
    assert np.abs(found - [30, 0, 30]).max() <= 2
