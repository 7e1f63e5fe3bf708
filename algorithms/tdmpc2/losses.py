"""The losses of one update, as pure functions. Tensors are [time, windows, ...].

Equations are those of Hansen, Su and Wang (2024).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from planfleet.algorithms import streams
from planfleet.algorithms.networks.branches import gumbel
from planfleet.algorithms.networks.distributions import Gaussian
from planfleet.algorithms.networks.layers import Ensemble
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.model import WorldModel, scaled_entropy, squash
from planfleet.algorithms.tdmpc2.novelty import Novelty
from planfleet.algorithms.tdmpc2.tasks import TaskInfo
from planfleet.common import peers
from planfleet.common.errors import InputError
from planfleet.common.protocols import STORED, Batch, Tensors

_TERMS = (
    "consistency",
    "reward",
    "value",
    "observation",
    "termination",
    "legality",
    "model",
    "policy",
)


def td_target(
    model: WorldModel, target_q: Ensemble, next_z: Tensor, batch: Batch, noise: Tensors
) -> Tensor:
    """The targets q of Eq. 3. A time limit is no termination: it still bootstraps.

    `next_z` is what each step leads to. If it is only the window's last observation, which padding
    repeats, each target sums the rewards up to there.
    """
    task_info = model.task_info(_first(batch))
    action = _next_action(model, task_info, next_z, batch, noise)
    value = model.two_values(next_z, action, {"heads": noise["heads"]}, target_q).amin(0)
    return _returns(batch, value, task_info.discount)


def novelty_target(
    model: WorldModel,
    novelty: Novelty,
    target_q: Ensemble,
    next_z: Tensor,
    batch: Batch,
    noise: Tensors,
) -> Tensor:
    """As `td_target`, for a stream of novelty."""
    action = _next_action(model, model.task_info(_first(batch)), next_z, batch, noise)
    value = novelty.value_bins.decode(target_q(next_z, action)).amin(0)
    return _returns(streams.of_stream(batch, novelty.stream), value, novelty.discount)


def _next_action(
    model: WorldModel, task_info: TaskInfo, next_z: Tensor, batch: Batch, noise: Tensors
) -> Tensor:
    legal = None if batch.legal is None else batch.legal[-len(next_z) :]
    return task_info.masked(model.sample_action(next_z, noise["action"][-len(next_z) :], legal))


def _returns(batch: Batch, value: Tensor, each_step: Tensor | float) -> Tensor:
    discount = each_step * ~batch.terminated
    if len(value) == len(discount):
        return batch.reward + discount * value
    returns = [value[0]]
    for t in reversed(range(len(discount))):
        longer = batch.reward[t] + discount[t] * returns[0]
        returns.insert(0, torch.where(batch.mask[t], longer, returns[0]))
    return torch.stack(returns[:-1])


def model_loss(
    model: WorldModel,
    target_q: Ensemble,
    batch: Batch,
    noise: Tensors,
    config: TDMPC2Config,
    novelty_target_qs: Sequence[Ensemble] = (),
) -> tuple[Tensor, Tensor, list[Tensor], Tensors]:
    """The model objective, Eq. 3. Also returns z_0..z_H, detached, the TD targets and its terms.

    The targets are the task's, and then those of each stream of novelty.
    """
    with torch.no_grad():
        ends = next_z = _encoded(model, batch, slice(1, config.horizon + 1))
        if config.return_steps > config.horizon:
            ends = _encoded(model, batch, slice(-1, None))
        elif config.return_steps > 1:
            ends = next_z[-1:]
        target = td_target(model, target_q, ends, batch, noise)[: config.horizon]
        novelty_targets = [
            novelty_target(model, own, q, ends, batch, noise)[: config.horizon]
            for own, q in zip(model.novelty, novelty_target_qs, strict=True)
        ]
    batch = _first_steps(batch, config.horizon)

    rollout = [model.encode(_first(batch))]
    for action in batch.action.unbind():
        rollout.append(model.dynamics(rollout[-1], action))
    z = torch.stack(rollout)

    before = z[:-1]
    reward_logits = model.reward(before, batch.action)
    q_logits = model.q(before, batch.action, noise.get("dropout"))
    weight = _step_weights(batch.mask, config.rho)
    latent = config.latent_width
    squares = (z[1:] - next_z).square()
    terms = {
        "consistency": (weight * squares[..., :latent].sum(-1)).sum() / latent,
        "reward": (weight * model.reward_bins.cross_entropy(reward_logits, batch.reward)).sum(),
        "value": (weight * model.value_bins.cross_entropy(q_logits, target).mean(0)).sum(),
    }
    loss = (
        config.consistency_weight * terms["consistency"]
        + config.reward_weight * terms["reward"]
        + config.value_weight * terms["value"]
    )
    if model.observed:
        errors = squares[..., latent : latent + model.observed].mean(-1)
        terms["observation"] = (weight * errors).sum()
        loss = loss + config.observation_weight * terms["observation"]
    if batch.task_terminates:
        errors = functional.binary_cross_entropy_with_logits(
            model.termination(z[1:]).squeeze(-1), batch.terminated.float(), reduction="none"
        )
        terms["termination"] = (_step_weights(batch.mask, 1.0) * errors).sum()
        loss = loss + config.termination_weight * terms["termination"]
    if model.legality is not None and batch.legal is not None:
        errors = functional.binary_cross_entropy_with_logits(
            model.legality(z[1:]), batch.legal[1:].float(), reduction="none"
        )
        terms["legality"] = (weight * ~batch.terminated * errors.mean(-1)).sum()
        loss = loss + config.legality_weight * terms["legality"]
    for own, own_target in zip(model.novelty, novelty_targets, strict=True):
        reward = streams.of_stream(batch, own.stream).reward
        of_reward = own.reward_bins.cross_entropy(own.reward(before, batch.action), reward)
        of_value = own.value_bins.cross_entropy(own.q(before, batch.action), own_target).mean(0)
        errors = config.reward_weight * of_reward + config.value_weight * of_value
        terms[f"predicted_{own.stream.name}"] = term = (weight * errors).sum()
        loss = loss + term
    for name, term in config.extra_losses(model, batch, z).items():
        _check_extra_loss(name, term)
        terms[name], loss = term, loss + term
    terms = {name: term.detach() for name, term in terms.items()}
    return loss, z.detach(), [target, *novelty_targets], terms


def policy_loss(
    model: WorldModel,
    z: Tensor,
    batch: Batch,
    q_scale: Tensor,
    log_entropy_scale: Tensor,
    noise: Tensors,
    config: TDMPC2Config,
) -> tuple[Tensor, Tensor, Tensors]:
    """The policy objective, Eq. 4. Also returns the new scale of Q values, and the entropies.

    `z` is z_0..z_H, or the first of them. With a target entropy, the loss also moves the scale of
    the entropy's weight towards it, as SAC moves its temperature.
    """
    mean, log_std, logits = model.prior(z)
    task_info = model.task_info(_first(batch))
    mean, normal = (
        task_info.masked(mean),
        task_info.masked(noise["action"][..., : model.continuous]),
    )
    if config.target_entropy is None:
        action = squash(mean, log_std, normal)
        entropies = {"entropy": scaled_entropy(log_std, normal, task_info.used)}
        bonus = config.entropy_weight * entropies["entropy"]
    else:
        gaussian = Gaussian(mean, log_std, task_info.used)
        action, entropy = gaussian.squashed(normal)
        weight = config.entropy_weight * log_entropy_scale.detach().exp()
        excess = entropy.detach() - gaussian.total(torch.full_like(mean, config.target_entropy))
        entropies = {"entropy": entropy, "entropy_weight": weight[None]}
        # The second term is zero, and only its gradient counts.
        bonus = weight * entropy - (log_entropy_scale - log_entropy_scale.detach()) * excess
    log_probs = logits
    if model.branches is None:
        q = model.whole_value(z, action, noise)
    else:
        legal = None if batch.legal is None else batch.legal[: len(z)]
        log_probs = model.branches.log_probs(logits, legal)
        q = _value_over_choices(model, z, action, log_probs, noise)
        entropies["choice_entropy"] = -(log_probs.exp() * log_probs).sum(-1)
        bonus = bonus + config.choice_entropy_weight * entropies["choice_entropy"]

    q = model.scaled(q, with_novelty=True)
    ranked = peers.gathered(q[0].detach()).sort().values
    spread = _percentile(ranked, 0.95) - _percentile(ranked, 0.05)
    q_scale = q_scale.lerp(spread.clamp(min=1.0), config.tau)

    objective = q / q_scale + bonus
    if config.saturation_weight:  # Far out on tanh, no gradient from Q can bring a mean back.
        objective = objective - config.saturation_weight * mean.square().sum(-1)
    real = torch.cat([batch.mask[:1], batch.mask[: len(z) - 1]])
    loss = -(_step_weights(real, config.rho) * objective).sum()
    if config.action_change_weight:  # As a plan pays, or it would have to leave the policy to.
        with torch.no_grad():  # It would learn to tell a predicted latent from a real one.
            next_z = _encoded(model, batch, slice(1, 2))[0]
        change = task_info.masked(model.prior(next_z)[0]).tanh() - mean[0].tanh()
        price = config.action_change_weight / q_scale.detach()
        loss = loss + price * change.square().sum(-1).mean() / len(z)
    if config.cloning_weight and STORED in batch.extras:
        loss = loss + config.cloning_weight * cloning_loss(mean, log_probs, batch, config.rho)
    return loss, q_scale, {name: each[0].detach().mean() for name, each in entropies.items()}


def cloning_loss(mean: Tensor, log_probs: Tensor, batch: Batch, rho: float) -> Tensor:
    """Not in the paper. On a data set's steps: the mean's squared error, and choices' -ln p."""
    steps = min(len(mean), len(batch.action))
    continuous, choices = batch.action[:steps].tensor_split([mean.shape[-1]], -1)
    errors = (mean[:steps].tanh() - continuous).square().sum(-1)
    errors = errors - (choices * log_probs[:steps]).sum(-1)
    return (_step_weights((batch.mask & batch.extras[STORED])[:steps], rho) * errors).sum()


def _value_over_choices(
    model: WorldModel, z: Tensor, continuous: Tensor, log_probs: Tensor, noise: Tensors
) -> Tensor:
    """The expectation of Q where there are few whole actions, else a straight-through sample."""
    branches = model.branches
    assert branches is not None
    every = branches.combinations
    if every is None:
        probs = log_probs.exp()
        choice_noise = gumbel(noise["action"][..., continuous.shape[-1] :])
        drawn = branches.best(log_probs + choice_noise, None)
        action = torch.cat([continuous, drawn + (probs - probs.detach())], -1)
        return model.whole_value(z, action, noise)

    def for_each(tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(-2).expand(*tensor.shape[:-1], len(every), -1).contiguous()

    actions = torch.cat([for_each(continuous), every.expand(*z.shape[:-1], -1, -1)], -1)
    if "dropout" in noise:
        noise = noise | {"dropout": for_each(noise["dropout"])}
    each = model.whole_value(for_each(z), actions, noise)
    return ((log_probs @ every.T).exp() * each).sum(-1)


def _check_extra_loss(name: str, term: Tensor) -> None:
    if name in _TERMS:
        raise InputError(f"extra_losses gave {name}, a name that one of TD-MPC2's own losses has.")
    if not isinstance(term, Tensor) or term.dim():
        raise InputError(f"extra_losses must give tensors of one number, and {name} is none.")


def _first_steps(batch: Batch, steps: int) -> Batch:
    """Its windows, cut to so many steps."""
    return batch._replace(
        obs={name: obs[: steps + 1] for name, obs in batch.obs.items()},
        action=batch.action[:steps],
        reward=batch.reward[:steps],
        terminated=batch.terminated[:steps],
        mask=batch.mask[:steps],
        extras={name: extra[:steps] for name, extra in batch.extras.items()},
        legal=None if batch.legal is None else batch.legal[: steps + 1],
        streams=batch.streams and {name: own[:steps] for name, own in batch.streams.items()},
    )


def _encoded(model: WorldModel, batch: Batch, rows: slice) -> Tensor:
    return model.encode({name: obs[rows] for name, obs in batch.obs.items()})


def _first(batch: Batch) -> Tensors:
    return {name: obs[0] for name, obs in batch.obs.items()}


def _step_weights(mask: Tensor, rho: float) -> Tensor:
    """Weights that turn a sum into (1/T)·Σ_t ρ^t·(the mean over the windows real at t)."""
    decay = rho ** torch.arange(len(mask), device=mask.device)
    return decay[:, None] * mask / (len(mask) * peers.divisor(mask.sum(1, keepdim=True)))


def _percentile(ranked: Tensor, share: float) -> Tensor:
    position = share * (len(ranked) - 1)
    below = int(position)
    return ranked[below].lerp(ranked[min(below + 1, len(ranked) - 1)], position - below)
