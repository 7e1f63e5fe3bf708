"""An algorithm without a network, and makers of small specs and chunks."""

import os
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from planfleet.common.actions import ActionSpec
from planfleet.common.arrays import ArraySpec
from planfleet.common.messages import Chunk, Stream
from planfleet.common.protocols import STORED, Algorithm, Batch, DataNeeds, Decision
from planfleet.common.specs import ObsSpec, TaskSpec
from tests.envs import ACTION, EPISODE, INDEX, TIME

UNIT = 2.0**-20
"""The fake policy's action is its weights' version in this unit, which floats hold exactly."""


class FakePolicy:
    def __init__(self):
        self.version = torch.zeros(())

    def initial_state(self, envs):
        return {"t": torch.zeros(envs)}

    def noise_shapes(self, envs, explore):
        return {"unused": (envs,)}

    def act(self, inputs, state, noise, explore):
        t = torch.where(inputs.is_first, 0, state["t"] + 1)
        action = (self.version * UNIT).expand_as(inputs.previous_action)
        extras = {"seen": inputs.obs["state"].float(), "previous": inputs.previous_action[:, 0]}
        return Decision(action, {"t": t}, extras)

    def load_weights(self, weights):
        self.version.copy_(weights["version"])


class FakeUpdater:
    """Fails the run unless each window is a true stretch of one episode of `Counting`."""

    def __init__(self, config):
        self.config = config
        self.version = torch.zeros(())
        self.one_step_episodes = torch.zeros(())
        self.gpus = os.environ.get("CUDA_VISIBLE_DEVICES") or "-1"

    def update(self, batch):
        once = self.config.once and Path(self.config.once)
        if self.version == self.config.raise_at and not (once and once.exists()):
            if once:
                once.touch()
            raise ZeroDivisionError("the loss blew up")
        stacks, mask = batch.obs["state"], batch.mask
        before, after = stacks[:-1, :, -1], stacks[1:, :, -1]
        assert mask[0].all()
        assert (after[..., [INDEX, EPISODE]] == before[:1, :, [INDEX, EPISODE]]).all()
        assert (after[..., TIME] == before[..., TIME] + mask).all()
        assert (batch.reward == after[..., TIME])[mask].all()
        assert (batch.action[..., 0] == after[..., ACTION].float())[mask].all()
        planned = mask & batch.extras["seen"].flatten(2).any(-1)
        assert (batch.extras["seen"] == stacks[:-1].float())[planned].all()
        assert (batch.extras["previous"] == before[..., ACTION].float())[planned].all()
        self.one_step_episodes += (batch.terminated[0] & (after[0, :, TIME] == 1)).sum()
        stored = {"learner/stored": batch.extras[STORED][0].sum()} if STORED in batch.extras else {}
        self.version += torch.nan if self.version == self.config.nan_at else 1
        return {"loss/fake": self.version.clone()} | stored

    def weights(self):
        return {"version": self.version}

    def load_weights(self, weights):
        self.version.copy_(weights["version"])

    def state(self):
        gpu = torch.tensor(int(self.gpus))
        return {"version": self.version, "one_step_episodes": self.one_step_episodes, "gpu": gpu}

    def load_state(self, state):
        self.version, self.one_step_episodes = state["version"], state["one_step_episodes"]


class Fake(Algorithm):
    presets: ClassVar = {"cpu": {"steps": 1000}, "gpu": {"steps": 1000}}
    cpu_preset: ClassVar = "cpu"
    gpu_preset: ClassVar = "gpu"
    fixed_keys: ClassVar = ("width",)

    raise_at: int = -1
    nan_at: int = -1
    once: str | None = None
    width: int = 1

    def data_needs(self, spec):
        seen = ArraySpec(shape=(spec.frame_stack, *spec.obs["state"].shape), dtype="float32")
        extras = {"seen": seen, "previous": ArraySpec(shape=(), dtype="float32")}
        return DataNeeds(window_steps=3, batch_size=8, extras=extras)

    def make_policy(self, spec, compute):
        return FakePolicy()

    def make_updater(self, spec, compute, seed):
        return FakeUpdater(self)


def make_spec(obs=(2,), actions=1, dtype="float32", episode_steps=None, frame_stack=1):
    bounds = {"low": (-1.0,) * actions, "high": (1.0,) * actions}
    return TaskSpec(
        obs={"state": ObsSpec(shape=obs, dtype=dtype)},
        action=ActionSpec(shape=(actions,), dtype="float32", **bounds),
        episode_steps=episode_steps,
        frame_stack=frame_stack,
    )


def make_chunk(episode, start, steps, sequence=0, stream=(0, 0, 0), **flags):
    """Observes (episode, t). The step from t takes action t and earns t + 0.5."""
    t = np.arange(start, start + steps + 1, dtype=np.float32)
    return Chunk(
        stream=Stream(*stream),
        sequence=sequence,
        version=0,
        obs={"state": np.stack([np.full_like(t, episode), t], -1)},
        action=t[:-1, None],
        reward=t[:-1].astype(float) + 0.5,
        first=start == 0,
        **flags,
    )


def make_batch(spec, windows=16, steps=3, terminates=False, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return (2 * torch.rand(shape, generator=generator) - 1).to(device)

    return Batch(
        obs={"state": uniform(steps + 1, windows, spec.frame_stack, *spec.obs["state"].shape)},
        action=uniform(steps, windows, spec.action.width),
        reward=uniform(steps, windows),
        terminated=(uniform(steps, windows) > 0.5) & terminates,
        mask=torch.ones(steps, windows, dtype=torch.bool, device=device),
        extras={},
        task_terminates=terminates,
    )
