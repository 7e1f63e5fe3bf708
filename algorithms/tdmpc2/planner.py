"""MPPI for a batch of environments, as pure functions of the model and of standard normal noise.

`planning.py` describes action sequences. `legal` is the mask [envs, 1, choices] of the first step,
and `task_info` are [envs, 1, ...]. A plan that follows the policy has a *nominal* sequence, which
the policy network takes without noise.
"""

import torch
from torch import Tensor

from planfleet.algorithms import planning
from planfleet.algorithms.smoothing import Smoothing
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.model import WorldModel
from planfleet.algorithms.tdmpc2.tasks import TaskInfo
from planfleet.common.errors import InputError
from planfleet.common.protocols import Tensors


def noise_shapes(config: TDMPC2Config, envs: int, actions: int) -> dict[str, tuple[int, ...]]:
    drawn = config.candidates - config.policy_candidates
    shapes = {
        "policy": (config.horizon, envs, config.policy_candidates, actions),
        "candidates": (config.iterations, config.horizon, envs, drawn, actions),
        "last_action": (config.iterations, envs, config.candidates, actions),
        "heads": (config.iterations, config.q_heads),
        "elite": (envs,),
    }
    if config.follow_policy:
        del shapes["last_action"]
    return shapes


def propose(
    model: WorldModel,
    obs: Tensors,
    legal: Tensor | None,
    task_info: TaskInfo,
    noise: Tensor,
    follow_policy: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The latent [envs, 1, latent], the policy network's sequences from it, and any nominal one.

    The nominal sequence is also the first of the others.
    """
    count = noise.shape[2]
    if follow_policy:
        still = noise.new_zeros(*noise.shape[:2], 1, noise.shape[3])
        noise = torch.cat([still, noise[:, :, 1:]], 2)
    start = z = model.encode(obs)[:, None]
    actions = [task_info.masked(model.sample_action(z, noise[0], legal))]
    for step_noise in noise[1:].unbind():
        z = model.dynamics(z, actions[-1])
        actions.append(task_info.masked(model.sample_action(z, step_noise)))
    sequences = torch.stack(actions)
    return start, sequences[:, :, :count], sequences[:, :, :1] if follow_policy else None


def origin(model: WorldModel, nominal: Tensor | None) -> Tensor | float:
    """The mean of a plan without a warm start: the nominal continuous actions, or else zero."""
    if nominal is None:
        return 0.0
    continuous, choices = nominal.tensor_split([model.continuous], -1)
    return nominal if model.branches is None else torch.cat([continuous, 0 * choices], -1)


def score(
    model: WorldModel,
    z: Tensor,
    legal: Tensor | None,
    task_info: TaskInfo,
    raw_actions: Tensor,
    noise: Tensors,
    config: TDMPC2Config,
    terminates: bool,
    with_novelty: bool = False,
) -> tuple[Tensor, Tensor]:
    """The predicted return [envs, candidates] of Eq. 6: rewards to the horizon, and then Q.

    Also returns the sequences as they were taken, with their choices made one-hot.
    """
    total: Tensor | float = 0.0
    weight: Tensor | float = 1.0
    actions, latents, weights = [], [z], []
    for raw_action in raw_actions.unbind():
        actions.append(action := model.discretize(raw_action, z, legal))
        total = total + weight * model.reward_bins.decode(model.reward(z, action))
        z, legal = model.dynamics(z, action), None
        latents.append(z)
        weights.append(weight)
        weight = weight * task_info.discount
        if terminates:
            logit = model.termination(z).squeeze(-1)
            weight = weight * (logit <= 0 if config.survival == "threshold" else (-logit).sigmoid())
    last_noise = noise["last_action"] if "last_action" in noise else torch.zeros_like(actions[-1])
    last_action = task_info.masked(model.sample_action(z, last_noise))
    values = model.two_values(z, last_action, noise)
    value = values.mean(0)
    if config.disagreement_weight:  # Heads differ where data is thin, and a plan would seek that.
        value = value - config.disagreement_weight / 2 * (values[0] - values[1]).abs()
    taken = torch.stack(actions)
    if config._has_planner_cost:
        for step_weight, cost in zip(weights, _costs(model, latents, taken, config), strict=True):
            total = total - step_weight * cost
    for novelty in model.novelty if with_novelty else ():
        total = total + novelty.of_plan(latents, [*actions, last_action])
    return total + weight * value, taken


def _costs(
    model: WorldModel, latents: list[Tensor], actions: Tensor, config: TDMPC2Config
) -> tuple[Tensor, ...]:
    """A subclass's cost of each step, in the units of the rewards that are learned."""
    stacked = torch.stack([latents[0].expand_as(latents[1]), *latents[1:]])
    costs = config.planner_cost(model, stacked, actions)
    if costs is None:
        costs = torch.zeros_like(actions[..., 0])
    if costs.shape != actions.shape[:-1]:
        raise InputError(
            f"planner_cost gave shape {tuple(costs.shape)}, where [horizon, envs, candidates] is "
            f"{tuple(actions.shape[:-1])}."
        )
    return (model.reward_scale * costs).unbind()


def refine(
    model: WorldModel,
    z: Tensor,
    legal: Tensor | None,
    task_info: TaskInfo,
    proposed: Tensor,
    nominal: Tensor | None,
    mean: Tensor,
    std: Tensor,
    noise: Tensors,
    config: TDMPC2Config,
    explore: bool,
    terminates: bool,
    smoothing: Smoothing | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One iteration. Returns the new mean and std, the elites, and their weights."""
    drawn = task_info.masked(
        planning.sample_actions(model.branches, mean, std, noise["candidates"])
    )
    raw_actions = torch.cat([proposed, drawn], 2)
    raw_actions = raw_actions if smoothing is None else smoothing.limit(raw_actions)
    with_novelty = explore or config.evaluate_with_novelty
    scores, candidates = score(
        model, z, legal, task_info, raw_actions, noise, config, terminates, with_novelty
    )
    scores = model.scaled(scores, with_novelty)
    if nominal is not None:  # The model errs most where the policy never goes.
        weight = config.exploring_deviation_weight if explore else config.deviation_weight
        scores = scores - weight * (candidates - nominal).square().sum(-1).sum(0)
    scores = scores if smoothing is None else smoothing.charge(scores, candidates)
    elites, best = planning.choose_elites(candidates, scores, config.elites)
    weights = (config.temperature * best).softmax(-1)
    mean, variance = planning.fit(elites, weights[..., None])
    std = variance.sqrt().clamp(config.min_std, config.max_std)
    return mean, planning.with_floor(model.branches, std, config.choice_floor), elites, weights


def draw(options: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
    """One of each environment's `options` [envs, count, actions], with probabilities `weights`."""
    uniform = torch.special.ndtr(noise)
    cumulative = weights.cumsum(-1)
    index = (cumulative < uniform[:, None] * cumulative[:, -1:]).sum(-1)
    return options.gather(1, index[:, None, None].expand(-1, 1, options.shape[-1])).squeeze(1)
