"""The loss of one update, as pure functions. Tensors are [time, windows, ...].

Equations are those of Hafner et al. (2019).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from planfleet.algorithms import streams
from planfleet.algorithms.networks.dense import Layers
from planfleet.algorithms.planet import gaussians
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.model import WorldModel, value_of
from planfleet.common import peers
from planfleet.common.protocols import Batch, Tensors


def model_loss(
    model: WorldModel,
    target_value: Layers | None,
    batch: Batch,
    noise: Tensor,
    dither: Tensors,
    config: PlaNetConfig,
    novelty_target_values: Sequence[Layers | None] = (),
) -> tuple[Tensor, Tensors]:
    """The negative variational bound, Eq. 3, and metrics by their tags.

    The continuation and value terms are not in the paper. A window's first observation follows an
    action of zeros.
    """
    before = torch.cat([torch.zeros_like(batch.action[:1]), batch.action])
    h, s, posterior = model.rssm.filter(before, model.encoder(batch.seen(), dither), noise)
    latent, real = torch.cat([h, s], -1), torch.cat([batch.mask[:1], batch.mask])

    terms = model.decoder.errors(latent, batch.obs, dither, real / peers.divisor(real.sum()))
    reward = model.reward(latent[1:]).squeeze(-1)
    terms["reward"] = _mean((reward - batch.reward).square() / 2, batch.mask)
    kl_divergence = gaussians.kl_divergence(posterior, model.rssm.prior(h))
    terms["kl"] = _mean(kl_divergence.clamp(min=config.free_nats), real)
    if batch.task_terminates:
        logit, goes_on = model.continuation(latent[1:]).squeeze(-1), (~batch.terminated).float()
        error = functional.binary_cross_entropy_with_logits(logit, goes_on, reduction="none")
        terms["continuation"] = _mean(error, batch.mask)
    given, values = latent if config.value_trains_model else latent.detach(), {}
    if model.value is not None and target_value is not None:
        terms["value"], value = _value_loss(
            model.value, target_value, given, batch, config.discount
        )
        if batch.streams and model.task_streams:
            values[streams.value_tag(*model.task_streams)] = value

    weighted = [getattr(config, f"{name}_weight") * term for name, term in terms.items()]
    for own, target in zip(model.novelty, novelty_target_values, strict=True):
        steps = streams.of_stream(batch, own.stream)
        steps = steps._replace(reward=steps.reward / own.stream.strength)
        error = (own.reward(latent[1:]).squeeze(-1) - steps.reward).square() / 2
        loss = config.reward_weight * _mean(error, batch.mask)
        if own.value is not None and target is not None:
            of_value, value = _value_loss(own.value, target, given, steps, own.discount)
            loss = loss + config.value_weight * of_value
            values[streams.value_tag(own.stream)] = own.stream.strength * value
        weighted.append(terms.setdefault(f"predicted_{own.stream.name}", loss))
    terms["kl"] = _mean(kl_divergence, real)  # For the log, also where it is free.
    metrics = {f"loss/{name}": term.detach() for name, term in terms.items()}
    return torch.stack(weighted).sum(), metrics | values


def _value_loss(
    head: Layers, target_head: Layers, latent: Tensor, batch: Batch, discount: float
) -> tuple[Tensor, Tensor]:
    """Also returns the mean of the targets, as a discounted return."""
    target, known = sarsa_target(target_head, latent, batch, discount)
    error = value_of(head, latent[:-1], batch.action) - target
    return _mean(error.square(), known), _mean(target, known) / (1 - discount)


@torch.no_grad()
def sarsa_target(
    value: Layers, latent: Tensor, batch: Batch, discount: float
) -> tuple[Tensor, Tensor]:
    """Each step's target, and whether it is known: the step terminates, or has a next action."""
    next_action = torch.cat([batch.action[1:], torch.zeros_like(batch.action[:1])])
    has_next = torch.cat([batch.mask[1:], torch.zeros_like(batch.mask[:1])])
    following = ~batch.terminated * value_of(value, latent[1:], next_action)
    return (1 - discount) * batch.reward + discount * following, has_next | batch.terminated


def _mean(values: Tensor, real: Tensor) -> Tensor:
    return (values * real).sum() / peers.divisor(real.sum())
