"""An actor whose policy shares a device with its simulator of tensors."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from planfleet.actors import on_device
from planfleet.actors.actor import Actor
from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.protocols import Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from planfleet.learner.learner import Learner


def make_actor(env="Steered", algorithm="sac", device="cpu", **config):
    config["kwargs"] = config.get("kwargs", {}) | ({} if device == "cpu" else {"device": device})
    task = Task.find(f"tests.tensor_simulators:{env}", EnvConfig(action_bounds=3, **config))
    method = resolve(from_mapping({"preset": "tiny", "algorithm": algorithm})).method
    spec = inspect_task(task)
    actor = Actor(method, spec, task, range(4), 0, 0, 0, Compute(device))
    actor.controller.load(Learner(method, spec, 0, Compute()).weights())
    return actor


def collect(actor, steps, random=False):
    for _ in range(steps):
        actor.step(random)
    return actor.flush()


@pytest.mark.parametrize(
    "settings",
    [
        {"frame_stack": 3, "normalize": True, "max_action_change": 0.3},
        {"algorithm": "ppo", "kwargs": {"is_nested": True}},
        {"algorithm": "tdmpc2", "env": "Mjlab"},
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_stores_and_logs_what_it_would_through_the_host(settings, device, monkeypatch):
    def play():
        actor = make_actor(device=device, **settings)
        chunks = [collect(actor, 4, random) for random in (False, False, True, False)]
        report = actor.report()
        return tree_flatten([[vars(chunk) for own in chunks for chunk in own], vars(report)])

    found, form = play()
    monkeypatch.setattr(on_device, "can_record", lambda *_: False)
    wanted, wanted_form = play()
    assert form == wanted_form
    for one, other in zip(found, wanted, strict=True):
        is_float = np.asarray(one).dtype.kind == "f"
        assert np.allclose(one, other, atol=1e-4) if is_float else np.array_equal(one, other)


class Crossings(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        reads = {"cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"}
        if name in reads or (name == "to" and "cpu" in args[1:]):
            self.calls[name] += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("algorithm", ["tdmpc2", "planet", "sac", "ppo"])
def test_tensors_cross_to_the_host_once_for_each_chunk(algorithm, monkeypatch):
    actor = make_actor("IsaacLab", algorithm)
    simulator = actor._envs.tensor_simulator.inner
    step = simulator.step

    def unseen(action):
        with torch._C.DisableTorchFunction():
            return step(action)

    monkeypatch.setattr(simulator, "step", unseen)
    with Crossings() as crossings:
        chunks = collect(actor, 6)
    assert sum(len(chunk.reward) for chunk in chunks) == 24
    assert crossings.calls == {"cpu": 1}


@pytest.mark.parametrize(
    ("fault", "cause", "kept"),
    [("raises", "diverged", 7), ("lacks", "lacks push", 7), ("nan", "push is not finite", 2)],
)
def test_a_fault_ends_the_episodes_at_its_own_step(fault, cause, kept):
    actor = make_actor(kwargs={"fault": fault, "at": 3})
    chunks, report = collect(actor, 8), actor.report()
    assert cause in report.cause
    assert sum(len(chunk.reward) for chunk in chunks) == 4 * kept
    later = collect(actor, 3)
    assert sum(len(chunk.reward) for chunk in later) == 12
    for chunk in chunks + later:
        np.testing.assert_equal(np.diff(chunk.obs["policy"], axis=0) - [0, 0, 1], 0)
        np.testing.assert_equal(chunk.obs["push"][1:], chunk.action)


def test_where_resets_are_ours_an_environment_that_diverges_starts_anew_alone():
    actor = make_actor("Diverging")
    chunks = collect(actor, 8)
    assert actor.report().dropped_steps == 2
    steps = Counter()
    for chunk in chunks:
        steps[chunk.stream.env] += len(chunk.reward)
    assert steps == {0: 8, 1: 8, 2: 8, 3: 6}
