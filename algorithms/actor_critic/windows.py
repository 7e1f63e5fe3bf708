"""Reading a batch's windows, with the memories that were stored before their first steps."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

from torch import Tensor

from planfleet.algorithms.acceleration.trees import leaves, mapped
from planfleet.algorithms.actor_critic.networks import Actor, Trunk
from planfleet.algorithms.networks.distributions import ActionDistribution
from planfleet.common import peers
from planfleet.common.protocols import FIRST, Batch
from planfleet.common.specs import ALIVE


class HasTrunk(Protocol):
    """Any kind of critic."""

    trunk: Trunk


def action_distributions(actor: Actor, batch: Batch, rows: slice) -> ActionDistribution:
    """At these observations. With a memory they must begin with the window's first."""
    legal = None if batch.legal is None else batch.legal[rows]
    return actor(_seen(batch, rows), legal, _memory(batch, "actor"), _alive(batch, rows))[0]


def features(critic: HasTrunk, batch: Batch, rows: slice) -> Tensor:
    """The critic's features at these observations."""
    return critic.trunk(_seen(batch, rows), _memory(batch, "critic"), _alive(batch, rows))[0]


def _seen(batch: Batch, rows: slice) -> dict[str, Tensor]:
    return {name: stacks[rows] for name, stacks in batch.seen().items()}


def _memory(batch: Batch, role: str) -> Tensor | None:
    return batch.extras[role][0] if role in batch.extras else None


def _alive(batch: Batch, rows: slice) -> Tensor | None:
    return batch.extras[ALIVE][rows] if ALIVE in batch.extras else None


def after_burn_in(batch: Batch, steps: int, burn_in: int) -> Tensor:
    """Which of the first `steps` have a loss. At an episode's start, no memory is stale."""
    mask = batch.mask[:steps]
    if burn_in:
        mask = mask.clone()
        mask[:burn_in] &= batch.extras[FIRST]
    return mask


def mean_weights(mask: Tensor) -> Tensor:
    """Weights that make a sum the mean over the mask."""
    return mask / peers.divisor(mask.sum())


def select(batch: Batch, windows: Tensor) -> Batch:
    """The windows with these numbers."""
    return mapped(Tensor, lambda tensor: tensor.index_select(1, windows), batch)


def split(batch: Batch, size: int) -> Iterator[Batch]:
    """Into views of so many windows each."""
    for pieces in zip(*(tensor.split(size, 1) for tensor in leaves(Tensor, batch)), strict=True):
        yield mapped(Tensor, partial(next, iter(pieces)), batch)
