"""The numbers that the authors' code computed, and ours for them; see tests/data/README.md."""

from pathlib import Path

import numpy as np
import torch

from planfleet.algorithms.tdmpc2 import losses, planner
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.algorithms.tdmpc2.tasks import TaskInfo
from planfleet.common.protocols import Batch

CONFIG = TDMPC2(encoder_width=20, hidden_width=24, latent_width=16, q_heads=2, dropout=0)
EXACT, DECODED = {"atol": 5e-6, "rtol": 1e-5}, {"atol": 2e-5, "rtol": 2e-4}


def load_vectors(device):
    with np.load(Path(__file__).parents[2] / "data/tdmpc2_vectors.npz") as file:
        return {key: torch.tensor(file[key], device=device) for key in file}


def batch_of(data):
    terminated = data["in/terminated"].bool()
    obs = {"state": data["in/obs"][:, :, None]}
    mask = torch.ones_like(terminated)
    return Batch(obs, data["in/action"], data["in/reward"], terminated, mask, {}, True)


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
        "reward": model.reward_bins.decode(model.reward(z, action)),
        "q": model.value_bins.decode(model.q(z, action)),
        "plan_value": planner.score(
            model,
            z[:, None],
            None,
            TaskInfo(0.99),
            batch.action[:, :, None],
            plan_noise,
            CONFIG,
            True,
        )[0][:, 0],
        "td_target": losses.td_target(
            model, target_q, next_z, batch, noise(data["in/target_noise"])
        ),
    }


def assert_outputs(found, data):
    for name, value in found.items():
        tolerance = DECODED if name in ("reward", "q", "plan_value", "td_target") else EXACT
        torch.testing.assert_close(value, data[f"out/{name}"], **tolerance, msg=name)
