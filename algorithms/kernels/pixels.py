"""The kernel of `pixels.cpp` on tensors."""

import torch
from torch import Tensor

from planfleet.algorithms.kernels import rows


def shift(planes: Tensor, moves: Tensor) -> Tensor:
    """Moves `planes` [..., height, width, depth] by `moves` [2, ...]. They may share memory."""
    *leading, height, width, depth = planes.shape
    if not planes[(0,) * len(leading)].is_contiguous():
        planes = planes.contiguous()
    starts = torch.zeros((), dtype=torch.int64)
    for size, stride in zip(leading, planes.stride(), strict=False):
        starts = starts[..., None] + torch.arange(size) * stride * planes.itemsize
    moves, out = moves.long().expand(2, *leading).contiguous(), planes.new_empty(planes.shape)
    rows.load()["shift"](
        *(torch.get_num_threads(), starts.numel(), height, width, depth * planes.itemsize),
        *(tensor.data_ptr() for tensor in (planes, starts, moves, out)),
    )
    return out
