"""A task with an image, a vector, a discrete value, and masked hybrid actions."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch.utils._pytree import tree_map_only

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.spaces import action_spec, obs_specs
from planfleet.common.protocols import Inputs
from planfleet.common.specs import TaskSpec
from tests.fakes import make_batch, make_spec


def mixed_spec(choices):
    seen = Dict(camera=Box(0, 255, (34, 34, 3), np.uint8), arm=Box(-1, 1, (2,)), gear=Discrete(3))
    action = action_spec(Dict(push=Box(-1, 1, (1,)), tool=Discrete(choices)))
    obs = obs_specs(seen, EnvConfig())
    return TaskSpec(obs=obs, action=action, episode_steps=None, frame_stack=2, masked=True)


def mixed_batch(spec, device="cpu"):
    """Four windows, whose stacks overlap in memory as the learner's do."""
    generator, obs = torch.Generator().manual_seed(0), {}
    for name, part in spec.obs.items():
        size, dtype = (5, 4, *part.shape), getattr(torch, part.dtype)
        frames = torch.randint(3, size, generator=generator).to(device, dtype)
        obs[name] = frames.unfold(0, 2, 1).movedim(-1, 2)
    legal = torch.rand(4, 4, spec.action.choices, generator=generator) < 0.8
    batch = make_batch(make_spec(actions=spec.action.width), windows=4, device=device)
    return batch._replace(obs=obs, legal=legal.to(device))


def mixed_call(batch, policy):
    """A policy's inputs and noise, on the batch's device."""
    obs = {name: stacks[0] for name, stacks in batch.obs.items()}
    generator = torch.Generator().manual_seed(0)
    shapes = policy.noise_shapes(batch.mask.shape[1], True)
    noise = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    noise = tree_map_only(torch.Tensor, lambda tensor: tensor.to(batch.action.device), noise)
    legal = None if batch.legal is None else batch.legal[0]
    return Inputs(obs, batch.mask[0], batch.action[0], legal), noise
