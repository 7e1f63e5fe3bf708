"""Advantages, and PPO's loss. Equations are those of Schulman et al. (2017)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms import streams
from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.actor_critic.networks import Critic, Networks
from planfleet.algorithms.networks.distributions import ActionDistribution, Gaussian
from planfleet.algorithms.ppo.config import PPOConfig
from planfleet.common.protocols import FOLLOWED, Batch, Tensors

TERMS = ("loss/actor", "loss/critic", "learner/entropy", "learner/kl", "learner/clipped")


def state_values(critic: Critic, batch: Batch, rows: slice) -> Tensor:
    """[time, windows, streams], at these observations."""
    features = windows.features(critic, batch, rows)
    first, *others = (value(features)[0] for value in critic.values)
    return torch.cat([first, *others], -1) if others else first


def advantages(rollout: Batch, values: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """GAE, Eq. 11 and 12. `values` has one more step than the rewards, and padding gets zeros.

    A time limit, like the rollout's edge, ends the sum and bootstraps from the last observation.
    """
    deltas = rollout.reward + discount * ~rollout.terminated * values[1:] - values[:-1]
    continues = torch.cat([rollout.mask[1:], rollout.extras[FOLLOWED]])
    # With the windows end to end, A[t] = error[t] + decay[t] · A[t + 1] takes log2(steps) rounds.
    total = torch.where(rollout.mask, deltas, 0).T.flatten()
    decay, reach = (discount * gae_lambda * continues).T.flatten(), 1
    while reach < len(total):
        total[:-reach] += decay[:-reach] * total[reach:]
        decay[:-reach] = decay[:-reach] * decay[reach:]
        reach *= 2
    return total.view(deltas.T.shape).T


def with_advantages(
    rollout: Batch, critic: Critic, values: Tensor, config: PPOConfig, used: Tensor | None
) -> Batch:
    """With the extras that stay the same in all epochs. `values` are those of `state_values`."""
    each = stream_advantages(rollout, critic.values, values, config)
    rollout = with_advantage(rollout, streams.mean(each), used)
    fixed = {"return": torch.stack(each, -1) + values[:-1], "value": values[:-1]}
    return rollout._replace(extras=rollout.extras | fixed)


def stream_advantages(
    rollout: Batch, heads: Sequence[Any], values: Tensor, config: PPOConfig
) -> list[Tensor]:
    """Each of `heads` has its stream and its discount."""
    return [
        advantages(streams.of_stream(rollout, own.stream), value, own.discount, config.gae_lambda)
        for own, value in zip(heads, values.unbind(-1), strict=True)
    ]


def with_advantage(rollout: Batch, advantage: Tensor, used: Tensor | None) -> Batch:
    """With the extras that the actor's loss needs."""
    extras, weights = rollout.extras, windows.mean_weights(rollout.mask)
    centred = advantage - (weights * advantage).sum()
    gaussian = Gaussian(extras["mean"], extras["log_std"], used) if "mean" in extras else None
    fixed = {
        "advantage": centred / ((weights * centred.square()).sum().sqrt() + 1e-8),
        "log_prob": _log_prob(ActionDistribution(gaussian, extras.get("log_p")), rollout),
    }
    return rollout._replace(extras=extras | fixed)


def squared_error(value: Tensor, old: Tensor, target: Tensor, clip: Any | None) -> Tensor:
    """As a mean over the streams. With `clip`, it gains nothing by moving further from `old`."""
    error = (value - target).square()
    if clip is not None:
        error = torch.maximum(error, (old + (value - old).clamp(-clip, clip) - target).square())
    return error.mean(-1)


def _critic_errors(model: Networks, batch: Batch, clip: Any | None) -> Tensor:
    value = state_values(model.critic, batch, slice(-1))
    return squared_error(value, batch.extras["value"], batch.extras["return"], clip)


def _log_prob(distribution: ActionDistribution, batch: Batch) -> Tensor:
    """The log-probability of the whole action that was taken."""
    gaussian, log_probs = distribution
    parts = [] if gaussian is None else [gaussian.log_prob(batch.extras["sample"])]
    if log_probs is not None:
        parts.append((batch.action[..., -log_probs.shape[-1] :] * log_probs).sum(-1))
    return sum(parts[1:], parts[0])


def ppo_loss(
    model: Networks,
    batch: Batch,
    clip: Any,
    entropy_weight: float | Tensor,
    config: PPOConfig,
    critic_errors: Callable[[Any, Batch, Any], Tensor] = _critic_errors,
) -> tuple[Tensor, Tensor]:
    """Eq. 9, with the clipped surrogate of Eq. 7. Also returns the means that `TERMS` names.

    It takes windows of a rollout that `with_advantages` has completed.
    """
    old, rows = batch.extras, slice(-1)
    distribution = windows.action_distributions(model.actor, batch, rows)
    ratio = (_log_prob(distribution, batch) - old["log_prob"]).exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    surrogate = torch.minimum(ratio * old["advantage"], clipped * old["advantage"])

    error = critic_errors(model, batch, clip if config.clip_value else None)
    entropy = _entropy(distribution)
    each = config.value_weight * error - surrogate
    if config.entropy_weight or config.entropy_weight_end:
        each = each - entropy_weight * entropy
    weights = windows.mean_weights(batch.mask)
    with torch.no_grad():
        kl = _kl_divergence(distribution, old)
        terms = torch.stack([-surrogate, error, entropy, kl, clipped != ratio])
    return (weights * each).sum(), (weights * terms).flatten(1).sum(1)


def _kl_divergence(distribution: ActionDistribution, old: Tensors) -> Tensor:
    """KL(the policy that acted ‖ this one)."""
    gaussian, log_probs = distribution
    parts = [] if gaussian is None else [gaussian.kl_from(old["mean"], old["log_std"])]
    if log_probs is not None:
        parts.append((old["log_p"].exp() * (old["log_p"] - log_probs)).sum(-1))
    return sum(parts[1:], parts[0])


def _entropy(distribution: ActionDistribution) -> Tensor:
    gaussian, log_probs = distribution
    parts = [] if gaussian is None else [gaussian.entropy()]
    if log_probs is not None:
        parts.append(-(log_probs.exp() * log_probs).sum(-1))
    return sum(parts[1:], parts[0])
