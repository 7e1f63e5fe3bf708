"""MPPI for a batch of environments, as pure functions of the model and of standard normal noise.

Action sequences are [horizon, envs, candidates, actions].
"""

import torch
from torch import Tensor

from planfleet.algorithms import bins
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.algorithms.tdmpc2.model import WorldModel, two_values
from planfleet.common.protocols import Tensors


def noise_shapes(config: TDMPC2, envs: int, actions: int) -> dict[str, tuple[int, ...]]:
    drawn = config.candidates - config.policy_candidates
    return {
        "policy": (config.horizon, envs, config.policy_candidates, actions),
        "candidates": (config.iterations, config.horizon, envs, drawn, actions),
        "last_action": (config.iterations, envs, config.candidates, actions),
        "heads": (config.iterations, config.q_heads),
        "elite": (envs,),
        "explore": (envs, actions),
    }


def propose(model: WorldModel, obs: Tensors, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The latent [envs, 1, latent], and the sequences that the policy network takes from it."""
    start = z = model.encode(obs)[:, None]
    actions = [model.sample_action(z, noise[0])]
    for step_noise in noise[1:].unbind():
        z = model.dynamics(z, actions[-1])
        actions.append(model.sample_action(z, step_noise))
    return start, torch.stack(actions)


def score(
    model: WorldModel, z: Tensor, actions: Tensor, noise: Tensors, config: TDMPC2, terminates: bool
) -> Tensor:
    """The predicted return [envs, candidates]: rewards to the horizon, and Q from there on."""
    total: Tensor | float = 0.0
    weight: Tensor | float = 1.0
    for action in actions.unbind():
        total = total + weight * bins.decode(model.reward(z, action))
        z = model.dynamics(z, action)
        weight = weight * config.discount
        if terminates:
            logit = model.termination(z).squeeze(-1)
            weight = weight * (logit <= 0 if config.survival == "threshold" else (-logit).sigmoid())
    action = model.sample_action(z, noise["last_action"])
    return total + weight * two_values(model.q, z, action, noise["heads"]).mean(0)


def refine(
    model: WorldModel,
    z: Tensor,
    proposed: Tensor,
    mean: Tensor,
    std: Tensor,
    noise: Tensors,
    config: TDMPC2,
    terminates: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One iteration. Returns the new mean and spread, the elites, and their weights."""
    drawn = (mean + std * noise["candidates"]).clamp(-1, 1)
    candidates = torch.cat([proposed, drawn], 2)
    scores = score(model, z, candidates, noise, config, terminates)
    elites, weights = choose_elites(candidates, scores, config)
    mean = (weights[..., None] * elites).sum(2, keepdim=True)
    variance = (weights[..., None] * (elites - mean).square()).sum(2, keepdim=True)
    return mean, variance.sqrt().clamp(config.min_std, config.max_std), elites, weights


def choose_elites(candidates: Tensor, scores: Tensor, config: TDMPC2) -> tuple[Tensor, Tensor]:
    """The best sequences and their weights [envs, elites]. A score that is NaN counts as worst."""
    best, index = torch.where(scores.isnan(), -1e30, scores).topk(config.elites)
    horizon, _, _, actions = candidates.shape
    elites = candidates.gather(2, index[None, :, :, None].expand(horizon, -1, -1, actions))
    return elites, (config.temperature * best).softmax(-1)


def draw(options: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
    """One of each environment's `options` [envs, count, actions], with the chances `weights`."""
    uniform = torch.special.ndtr(noise)
    cumulative = weights.cumsum(-1)
    index = (cumulative < uniform[:, None] * cumulative[:, -1:]).sum(-1)
    return options.gather(1, index[:, None, None].expand(-1, 1, options.shape[-1])).squeeze(1)
