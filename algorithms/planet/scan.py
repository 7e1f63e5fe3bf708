"""`RSSM.filter` on a CPU, as one node of the autograd graph.

A step has few rows, so autograd would spend longer on its forty nodes than on its numbers. Here a
step is a few calls each way, and each weight's gradient is one product over all steps.
"""

from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.kernels import recurrent
from planfleet.algorithms.planet import gaussians


class Scan(torch.autograd.Function):
    """`acted` and `seen` are the actions' share of the entry layer, and the features' of the
    posterior's first. In the loops, `x` and `y` are those two layers' outputs."""

    @staticmethod
    def forward(ctx: Any, acted: Tensor, seen: Tensor, noise: Tensor, *own: Tensor) -> Any:
        weights, biases, (steps, windows, state) = own[:5], own[5:], noise.shape
        w_state, w_input, w_gates, w_belief, w_last = (w.T.contiguous() for w in weights)
        xs, ys = acted.clone(), seen.clone()
        given, kept, raws = (bias.repeat(steps, windows, 1) for bias in biases)
        hs, ss = (noise.new_zeros(steps + 1, windows, width) for width in (len(w_gates), state))
        for x, y, of_x, of_h, raw, normal, h, s, next_h, next_s in _steps(
            xs, ys, given, kept, raws, noise, hs[:-1], ss[:-1], hs[1:], ss[1:]
        ):
            x.addmm_(s, w_state).relu_()
            recurrent.gru_into(of_x.addmm_(x, w_input), of_h.addmm_(h, w_gates), h, next_h)
            y.addmm_(next_h, w_belief).relu_()
            torch.addcmul(*gaussians.moments(raw.addmm_(y, w_last)), normal, out=next_s)
        ctx.saved = xs, ys, given, kept, hs, ss
        ctx.save_for_backward(raws, noise, *weights)
        return hs[1:].clone(), ss[1:].clone(), raws

    @staticmethod
    def backward(ctx: Any, for_h: Tensor, for_s: Tensor, for_raw: Tensor) -> Any:
        """Each `d_` is the gradient of what it names."""
        xs, ys, given, kept, hs, ss = ctx.saved
        raws, noise, w_state, w_input, w_gates, w_belief, w_last = ctx.saved_tensors
        d_hs, d_ss = (torch.cat([torch.zeros_like(grad[:1]), grad]) for grad in (for_h, for_s))
        d_raws = for_raw.clone(memory_format=torch.contiguous_format)
        d_xs, d_ys, d_given, d_kept = map(torch.empty_like, (xs, ys, given, kept))
        slopes = torch.stack([torch.ones_like(noise), noise * raws.chunk(2, -1)[1].sigmoid()], 2)

        posterior = _steps(
            d_raws, d_raws.view_as(slopes), slopes, d_ss[1:, :, None], d_ys, ys.sign()
        )
        gates = _steps(given, kept, hs[:-1], d_hs[1:], d_given, d_kept, d_hs[:-1])
        entry = _steps(d_xs, xs.sign(), d_ss[:-1])
        while posterior:
            d_raw, d_halves, slope, d_next_s, d_y, y_is_on = posterior.pop()
            *inputs, d_next_h, d_of_x, d_of_h, d_h = gates.pop()
            d_x, x_is_on, d_s = entry.pop()
            d_halves.addcmul_(slope, d_next_s)
            d_next_h.addmm_(torch.mm(d_raw, w_last, out=d_y).mul_(y_is_on), w_belief)
            recurrent.gru_backward(*inputs, d_next_h, d_of_x, d_of_h, d_h)
            d_h.addmm_(d_of_h, w_gates)
            d_s.addmm_(torch.mm(d_of_x, w_input, out=d_x).mul_(x_is_on), w_state)

        pairs = [(d_xs, ss[:-1]), (d_given, xs), (d_kept, hs[:-1]), (d_ys, hs[1:]), (d_raws, ys)]
        for_weights = [grad.flatten(0, 1).T @ inputs.flatten(0, 1) for grad, inputs in pairs]
        return d_xs, d_ys, None, *for_weights, *(d.sum((0, 1)) for d in (d_given, d_kept, d_raws))


def _steps(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.unbind() for tensor in tensors), strict=True))
