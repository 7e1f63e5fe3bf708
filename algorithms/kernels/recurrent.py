"""A GRU's gates, from the products of its input and of its state h with their weights.

Each product is [..., 3 × width]: for the reset gate, the update gate, and the candidate.
"""

import torch
from torch import Tensor

from planfleet.algorithms.kernels import rows


def gru(of_input: Tensor, of_state: Tensor, h: Tensor) -> Tensor:
    """The next state. Without gradients it is the kernel, if those are in use."""
    if rows.in_use() and not torch.is_grad_enabled():
        return gru_into(of_input, of_state, h.contiguous(), h.new_empty(h.shape))
    gates = 2 * h.shape[-1]
    reset, update = (of_input[..., :gates] + of_state[..., :gates]).sigmoid().chunk(2, -1)
    candidate = torch.addcmul(of_input[..., gates:], reset, of_state[..., gates:]).tanh()
    return torch.addcmul(candidate, update, h - candidate)


def gru_into(of_input: Tensor, of_state: Tensor, h: Tensor, out: Tensor) -> Tensor:
    rows.call("gru", rows.sizes(h), of_input, of_state, h, out)
    return out


def gru_backward(*tensors: Tensor) -> None:
    """Takes `gru`'s arguments, its result's gradient, and a tensor for each argument's gradient.

    The first two of those are overwritten, and the last is added to.
    """
    rows.call("gru_backward", rows.sizes(tensors[2]), *tensors)
