"""The loss of one update, as pure functions. Tensors are [time, windows, ...].

Equations are those of Hafner et al. (2019).
"""

import torch
from torch import Tensor
from torch.nn import functional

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
) -> tuple[Tensor, Tensors]:
    """The negative variational bound, Eq. 3, and its terms.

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
    if model.value is not None and target_value is not None:
        given = latent if config.value_trains_model else latent.detach()
        target, known = sarsa_target(target_value, latent, batch, config.discount)
        error = value_of(model.value, given[:-1], batch.action) - target
        terms["value"] = _mean(error.square(), known)

    weighted = [getattr(config, f"{name}_weight") * term for name, term in terms.items()]
    terms["kl"] = _mean(kl_divergence, real)  # For the log, also where it is free.
    return torch.stack(weighted).sum(), {name: term.detach() for name, term in terms.items()}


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
