"""SAC's losses. Equations are those of Haarnoja et al., "Algorithms and Applications" (2018).

There is a temperature and an entropy for the continuous actions, and then one for each branch.
"""

import torch
from torch import Tensor

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.trees import mapped
from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.actor_critic.networks import Actor, Critic, Networks, Value
from planfleet.algorithms.networks.bins import scaled_sum
from planfleet.algorithms.networks.distributions import ActionDistribution
from planfleet.algorithms.sac.config import SACConfig
from planfleet.common.protocols import Batch, Tensors
from planfleet.common.specs import ALIVE


def n_step_returns(batch: Batch, next_value: Tensor, discount: float, n: int) -> Tensor:
    """For each step but the last n - 1. `next_value` is of the observation that a step leads to.

    A return ends early with its episode, and then bootstraps unless that terminated.
    """
    reward, weight = batch.reward, discount * ~batch.terminated
    returns = torch.addcmul(reward, weight, next_value)
    for left in range(len(reward) - 1, len(reward) - n, -1):
        rest = torch.where(batch.mask[1 : left + 1], returns[1:], next_value[:left])
        returns = torch.addcmul(reward[:left], weight[:left], rest)
    return returns


def soft_value(
    actor: Actor,
    critic: Critic,
    distribution: ActionDistribution,
    features: Tensor,
    temperatures: Tensor,
    noise: Tensor,
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Each stream's Q and the entropy bonus [time, windows], and the entropies.

    A Q plus the bonus is V of Eq. 3. Discrete choices are averaged, not drawn.
    """
    action, entropies, branches = None, [], actor.branches
    if distribution.gaussian is not None:
        action, entropy = distribution.gaussian.squashed(noise)
        entropies.append(entropy[..., None])
    twins = [value(features, action) for value in critic.values]
    if distribution.log_probs is not None and branches is not None:
        probs = distribution.log_probs.exp()
        twins = [[(q * probs).sum(-1, keepdim=True) / branches.count for q in own] for own in twins]
        entropies.append(-branches.totals(probs * distribution.log_probs))
        own = temperatures[: len(temperatures) - branches.count]
        temperatures = torch.cat([own, temperatures[len(own) :] / branches.count])
    entropy = torch.cat(entropies, -1)
    return [torch.minimum(*own)[..., 0] for own in twins], (entropy * temperatures).sum(-1), entropy


def critic_features(model: Networks, batch: Batch, config: SACConfig) -> Tensor:
    """The critic's features at the steps that the losses are for."""
    return windows.features(model.critic, batch, slice(config.burn_in_steps + config.trained_steps))


def critic_loss(
    model: Networks,
    target: Critic,
    batch: Batch,
    features: Tensor,
    temperatures: Tensor,
    noise: Tensor,
    config: SACConfig,
) -> tuple[Tensor, list[Tensor], Tensors]:
    """The soft Bellman residual, Eq. 5, with n-step returns, as a mean over the reward streams.

    Also returns each stream's returns, where they have a loss.

    With bins, the targets have no entropy. Temperatures then grow with the range of the values,
    and would widen it in turn.
    """
    actor, steps = model.actor, len(features)
    with torch.no_grad():
        rows, ends = (slice(None), batch) if config.memory else (slice(-1, None), _at_ends(batch))
        distribution, ahead = (
            windows.action_distributions(actor, ends, rows),
            windows.features(target, ends, rows),
        )
        q_values, bonus, _ = soft_value(actor, target, distribution, ahead, temperatures, noise)

    trained = windows.after_burn_in(batch, steps, config.burn_in_steps)
    weights, losses, all_returns, means = windows.mean_weights(trained), [], [], {}
    for own, q in zip(model.critic.values, q_values, strict=True):
        value = q + bonus if own.bins is None else q
        value = value[1:] if config.memory else value.expand_as(batch.reward)
        returns = n_step_returns(
            streams.of_stream(batch, own.stream), value, own.discount, config.return_steps
        )
        losses.append(
            (weights * _errors(actor, own, features, batch.action[:steps], returns)).sum()
        )
        all_returns.append(trained * returns)
        means[streams.value_tag(own.stream)] = (weights * returns).sum()
    loss = streams.mean(losses)
    terms = {"loss/critic": loss.detach(), "learner/value": streams.mean([*means.values()])}
    return loss, all_returns, terms | (means if batch.streams else {})


def _at_ends(batch: Batch) -> Batch:
    """Its last observations are those at which the windows' first returns end.

    Padding repeats that frame. But it does not repeat a stack, and a team goes on without an agent.
    """
    is_stacked = next(iter(batch.obs.values())).shape[2] > 1
    if len(batch.mask) == 1 or not (is_stacked or ALIVE in batch.extras):
        return batch
    rows = batch.mask.cumprod(0).sum(0)
    places = rows, torch.arange(len(rows), device=rows.device)
    obs, legal = mapped(Tensor, lambda own: own[places][None], (batch.seen(), batch.legal))
    return batch._replace(obs=obs, augmented=None, legal=legal)


def _errors(
    actor: Actor, value: Value, features: Tensor, action: Tensor, returns: Tensor
) -> Tensor:
    """Of both twins' values of the actions that were taken, [2, time, windows]."""
    count = action.shape[-1] - (0 if actor.branches is None else actor.branches.choices)
    continuous = action[..., :count] if count else None

    def of_taken(each: Tensor) -> Tensor:
        if actor.branches is None:
            return each[..., 0]
        return (each * action[..., count:]).sum(-1) / actor.branches.count

    if value.bins is None:
        return 0.5 * (of_taken(torch.stack(value(features, continuous))) - returns).square()
    logits = torch.stack(value.logits(features, continuous))
    return of_taken(value.bins.cross_entropy(logits, returns[..., None]))


def actor_loss(
    model: Networks,
    batch: Batch,
    features: Tensor,
    log_temperatures: Tensor,
    noise: Tensor,
    config: SACConfig,
) -> tuple[Tensor, Tensors]:
    """Eq. 9, plus the temperatures' loss, Eq. 18. Neither reaches the other's parameters."""
    steps = len(features)
    distribution, temperatures = (
        windows.action_distributions(model.actor, batch, slice(steps)),
        log_temperatures.exp(),
    )
    alpha, bins = temperatures.detach(), [own.bins for own in model.critic.values if own.bins]
    q, bonus, entropy = soft_value(model.actor, model.critic, distribution, features, alpha, noise)
    value = bonus + (scaled_sum(bins, sum(q[1:], q[0])) if bins else streams.mean(q))
    weights = windows.mean_weights(windows.after_burn_in(batch, steps, config.burn_in_steps))
    loss = -(weights * value).sum()
    with torch.no_grad():
        entropy = (weights[..., None] * entropy).sum((0, 1))
        targets = _target_entropies(model.actor, distribution, batch, config)
        targets = (weights[..., None] * targets).sum((0, 1))
    terms = {"loss/actor": loss.detach()}
    if count := int(distribution.gaussian is not None):
        terms |= {"learner/entropy": entropy[0], "learner/temperature": temperatures[0].detach()}
    if distribution.log_probs is not None:
        terms["learner/choice_entropy"] = entropy[count:].sum()
        terms["learner/choice_temperature"] = temperatures[count:].detach().mean()
    return loss + log_temperatures @ (entropy - targets), terms


def _target_entropies(
    actor: Actor, distribution: ActionDistribution, batch: Batch, config: SACConfig
) -> Tensor:
    """Only legal choices count, or a temperature would rise for ever where few are legal."""
    targets = []
    if (gaussian := distribution.gaussian) is not None:
        each = torch.full_like(gaussian.mean, config.target_entropy)
        targets.append(gaussian.total(each)[..., None])
    if (log_probs := distribution.log_probs) is not None and actor.branches is not None:
        legal = torch.ones_like(log_probs) if batch.legal is None else batch.legal[: len(log_probs)]
        targets.append(config.choice_entropy_share * actor.branches.totals(legal.float()).log())
    return torch.cat(targets, -1)
