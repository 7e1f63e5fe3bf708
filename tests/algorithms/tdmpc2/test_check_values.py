"""Our numbers against those of the authors' code; see tests/data/README.md."""

import copy

import pytest
import torch

from planfleet.algorithms.acceleration.capture import captured_policy, captured_update
from planfleet.common.protocols import Compute
from tests.algorithms.tdmpc2.check_values import (
    CONFIG,
    assert_outputs,
    batch_of,
    load_vectors,
    noise,
    outputs,
)
from tests.fakes import make_spec


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "replayed"])
def compute(request, device, caplog):
    yield Compute(device, request.param)
    assert not caplog.get_records("call")


@pytest.fixture
def data(compute):
    return load_vectors(compute.device)


@pytest.fixture
def batch(data):
    return batch_of(data)


@pytest.fixture
def updater(data, compute):
    updater = CONFIG.make_updater(make_spec(obs=(5,), actions=2), compute, seed=0)
    for name, parameter in parameters(updater).items():
        parameter.data.copy_(data[f"before/{name}"])
    return updater


def parameters(updater):
    return dict(updater.model.named_parameters()) | dict(
        updater.target_q.named_parameters("target_q")
    )


def test_the_model_and_the_plans_score(updater, batch, data, compute):
    fast = captured_policy(torch.no_grad()(outputs), compute)
    for _ in range(5):
        found = fast(updater.model, updater.target_q, batch, data)
    assert_outputs(found, data)


def test_one_whole_update(updater, batch, data, compute):
    start, update = copy.deepcopy(updater.state()), captured_update(updater.update_with, compute)
    for _ in range(6):
        updater.load_state(start)
        metrics = update(batch, noise(data["in/target_noise"]), noise(data["in/policy_noise"]))
    terms = ["consistency", "reward", "value", "termination", "model", "policy"]
    tags = {f"{term}_loss": f"loss/{term}" for term in terms}
    tags |= {name: f"learner/{name}" for name in ("model_grad_norm", "policy_grad_norm", "q_scale")}
    for name, tag in tags.items():
        torch.testing.assert_close(metrics[tag], data[f"out/{name}"], atol=0, rtol=1e-5, msg=name)

    after = parameters(updater)
    assert {f"after/{name}" for name in after} == {key for key in data if key.startswith("after/")}
    for name, parameter in after.items():
        atol = {"q": 5e-5, "target_q": 1e-6}.get(name.split(".")[0], 2e-6)
        torch.testing.assert_close(parameter, data[f"after/{name}"], atol=atol, rtol=0, msg=name)
