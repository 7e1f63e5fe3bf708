"""How an algorithm reads the reward streams of a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from planfleet.common.protocols import Batch
from planfleet.common.specs import JOINED, StreamSpec

HEADS = "streams."
"""In the name of each weight that only a further stream needs."""


def key(stream: StreamSpec) -> str:
    """For an `nn.ModuleDict`, which refuses the names of its own methods."""
    return f"of_{stream.name}"


def of_stream(batch: Batch, stream: StreamSpec) -> Batch:
    """With that stream's reward. No termination ends novelty, or it would pay to avoid them."""
    if batch.streams is None:
        return batch
    terminated = torch.zeros_like(batch.terminated) if stream.is_novelty else batch.terminated
    return batch._replace(reward=batch.streams[stream.name], terminated=terminated)


def of_task(batch: Batch, streams: Sequence[StreamSpec]) -> Batch:
    """With the sum of the streams that are no novelty, which a planner predicts as one reward."""
    if batch.streams is None:
        return batch
    parts = (batch.streams[own.name] for own in streams if not own.is_novelty)
    return batch._replace(reward=sum(parts, torch.zeros_like(batch.reward)))


def mean(each: Sequence[Tensor]) -> Tensor:
    """Over the streams. For one, it is no operation."""
    return each[0] if len(each) == 1 else sum(each[1:], each[0]) / len(each)


def value_tag(*streams: StreamSpec) -> str:
    """Of the value of those streams together."""
    return f"rewards/{streams[0].name if len(streams) == 1 else JOINED}/value"
