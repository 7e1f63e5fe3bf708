"""Behavioural cloning: how far the actor is from the stored actions."""

from torch import Tensor

from planfleet.algorithms.actor_critic import windows
from planfleet.algorithms.actor_critic.networks import Actor
from planfleet.common.protocols import STORED, Batch


def cloning_loss(actor: Actor, batch: Batch, steps: int, burn_in: int) -> Tensor:
    """The mean action's squared error, and the choices' cross-entropy, each a mean over its parts.

    A sampled action would not do: its error is soonest lowered by no longer exploring.
    """
    (gaussian, log_p), action = windows.intents(actor, batch, slice(steps)), batch.action[:steps]
    errors = []
    if gaussian is not None:
        mean = gaussian.mean.tanh() if actor.log_std is None else gaussian.mean
        count = mean.shape[-1]
        errors.append(gaussian.total((mean - action[..., :count]).square()) / count)
    if log_p is not None and actor.branches is not None:
        chosen = action[..., -actor.branches.choices :]
        errors.append(-(chosen * log_p).sum(-1) / actor.branches.count)
    mask = windows.after_burn_in(batch, steps, burn_in) & batch.extras[STORED][:steps]
    return (windows.shares(mask) * sum(errors)).sum()
