"""The cross-entropy method for a batch of environments, in latent space. See `planning.py`."""

from typing import NamedTuple

import torch
from torch import Tensor

from planfleet.algorithms import planning
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.model import WorldModel, value_of
from planfleet.algorithms.smoothing import Smoothing
from planfleet.common.protocols import Tensors


class Start(NamedTuple):
    """Where each environment's plans begin, [envs, 1, ...] each."""

    h: Tensor
    s: Tensor
    legal: Tensor | None = None
    """The mask of the first step. Later steps may choose freely."""
    used: Tensor | None = None
    """With several tasks: 0 where an action is padding."""
    smoothing: Smoothing | None = None
    with_novelty: bool = False


def noise_shapes(config: PlaNetConfig, envs: int, actions: int) -> dict[str, tuple[int, ...]]:
    leading = (config.iterations, config.horizon, envs, config.candidates)
    states = {"states": (*leading, config.state_width)} if config.sample_states else {}
    return {"candidates": (*leading, actions), **states}


def score(
    model: WorldModel,
    start: Start,
    actions: Tensor,
    noise: Tensor | None,
    config: PlaNetConfig,
    terminates: bool,
) -> Tensor:
    """The predicted return [envs, candidates]. A value head scores the last action."""
    shape = actions.shape[1:3]
    h, s = (each.expand(*shape, -1).flatten(0, 1) for each in (start.h, start.s))
    actions, noise = actions.flatten(1, 2), None if noise is None else noise.flatten(1, 2)
    latent, discount = torch.cat([h, s], -1), config.discount if config.value else 1.0
    total, latents = torch.zeros_like(h[:, :1]), [latent]
    weight: Tensor | float = 1.0
    for step in range(config.horizon - 1 if config.value else config.horizon):
        h, s = model.rssm.imagine(h, s, actions[step], None if noise is None else noise[step])
        latent = torch.cat([h, s], -1)
        latents += [latent] if start.with_novelty else []
        total = total + weight * model.reward(latent)
        weight = weight * discount
        if terminates:
            weight = weight * model.continuation(latent).sigmoid()
    if model.value is not None:
        value = value_of(model.value, latent, actions[-1])[:, None]
        total = total + weight / (1 - discount) * value
    for novelty in model.novelty if start.with_novelty else ():
        total = total + novelty.of_plan(latents, actions[-1])
    return total.view(shape)


def refine(
    model: WorldModel,
    start: Start,
    mean: Tensor,
    std: Tensor,
    noise: Tensors,
    config: PlaNetConfig,
    terminates: bool,
) -> tuple[Tensor, Tensor]:
    """One iteration of CEM (Algorithm 2). Returns the new mean and std."""
    branches = model.branches
    actions = planning.sample_actions(branches, mean, std, noise["candidates"])
    if start.used is not None:
        actions = actions * start.used
    if branches is not None:
        first = planning.discretize(branches, actions[:1], start.legal)
        actions = torch.cat([first, planning.discretize(branches, actions[1:], None)])
    actions = actions if start.smoothing is None else start.smoothing.limit(actions)
    scores = score(model, start, actions, noise.get("states"), config, terminates)
    scores = scores if start.smoothing is None else start.smoothing.charge(scores, actions)
    elites, _ = planning.choose_elites(actions, scores, config.elites)
    mean, variance = planning.fit(elites, 1 / config.elites)
    return mean, planning.with_floor(branches, (variance + 1e-6).sqrt(), config.choice_floor)
