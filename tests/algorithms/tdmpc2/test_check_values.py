"""Our numbers against those of the authors' code; see tests/data/README.md."""

from pathlib import Path

import numpy as np
import pytest
import torch

from planfleet.algorithms import bins
from planfleet.algorithms.compiling import compiled
from planfleet.algorithms.tdmpc2 import losses, planner
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.common.protocols import Batch, Compute
from tests.fakes import make_spec

CONFIG = TDMPC2(encoder_width=20, hidden_width=24, latent_width=16, q_heads=2, dropout=0)
EXACT, DECODED = {"atol": 5e-6, "rtol": 1e-5}, {"atol": 2e-5, "rtol": 2e-4}


@pytest.fixture(
    params=[
        pytest.param(Compute("cpu", False), id="eager"),
        pytest.param(Compute("cpu", True), id="kernels"),
        pytest.param("as_graphs", id="graphs"),
        pytest.param(Compute("cuda", False), id="cuda-eager", marks=pytest.mark.gpu),
        pytest.param(Compute("cuda", True), id="cuda-graphs", marks=pytest.mark.gpu),
    ]
)
def compute(request):
    if request.param == "as_graphs":
        request.getfixturevalue("as_graphs")
        return Compute("cpu", True)
    return request.param


@pytest.fixture
def data(compute):
    with np.load(Path(__file__).parents[2] / "data/tdmpc2_vectors.npz") as file:
        return {key: torch.tensor(file[key], device=compute.device) for key in file}


@pytest.fixture
def batch(data):
    terminated = data["in/terminated"].bool()
    obs = {"state": data["in/obs"][:, :, None]}
    mask = torch.ones_like(terminated)
    return Batch(obs, data["in/action"], data["in/reward"], terminated, mask, {}, True)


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


def noise(action):
    return {"action": action, "last_action": action, "heads": action.new_zeros(2)}


def outputs(model, target_q, batch, data):
    z, action = model.encode({"state": batch.obs["state"][0]}), batch.action[0]
    mean, log_std, _ = model.prior(z)
    next_z = model.encode({"state": batch.obs["state"][1:]})
    plan_noise = noise(data["in/noise"][:, None])
    return {
        "latent": z,
        "next_latent": model.dynamics(z, action),
        "termination_probability": model.termination(z).sigmoid()[:, 0],
        "policy_mode": mean.tanh(),
        "policy_log_std": log_std,
        "policy_sample": model.sample_action(z, data["in/noise"]),
        "reward": bins.decode(model.reward(z, action)),
        "q": bins.decode(model.q(z, action)),
        "plan_value": planner.score(
            model, z[:, None], None, batch.action[:, :, None], plan_noise, CONFIG, True
        )[0][:, 0],
        "td_target": losses.td_target(
            model, target_q, next_z, batch, noise(data["in/target_noise"]), 0.99
        ),
    }


def test_the_model_and_the_plans_score(updater, batch, data, compute):
    with torch.no_grad():
        found = compiled(outputs, compute)(updater.model, updater.target_q, batch, data)
    for name, value in found.items():
        tolerance = DECODED if name in ("reward", "q", "plan_value", "td_target") else EXACT
        torch.testing.assert_close(value, data[f"out/{name}"], **tolerance, msg=name)


def test_one_whole_update(updater, batch, data):
    metrics = updater.update_with(
        batch, noise(data["in/target_noise"]), noise(data["in/policy_noise"])
    )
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
