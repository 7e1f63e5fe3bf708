"""Generative adversarial imitation (Ho and Ermon 2016): to be taken for a demonstration pays."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.rewards.model import RewardModel, Steps
from planfleet.algorithms.rewards.networks import Inputs, Network, mlp
from planfleet.common.specs import TaskSpec

_EPSILON = 1e-7
_CODE_WIDTH, _CODE_NATS, _DUAL_RATE = 128, 0.5, 5e-4


class Bottleneck(nn.Module):
    """A noisy code before the discriminator's output (Peng et al. 2019)."""

    weight: Tensor
    """Of the code's information in the loss. It rises while that is above its limit."""

    def __init__(self) -> None:
        super().__init__()
        self.log_std, self.out = nn.Parameter(torch.zeros(_CODE_WIDTH)), mlp(_CODE_WIDTH, 1)
        self.register_buffer("weight", torch.ones(()))

    def forward(self, mean: Tensor, generator: torch.Generator | None) -> Tensor:
        """Without a generator there is no noise."""
        if generator is None:
            return self.out(mean)
        noise = torch.randn(mean.shape, generator=generator, device=mean.device)
        return self.out(mean + self.log_std.exp() * noise)

    def loss(self, mean: Tensor) -> Tensor:
        """It also takes the weight's step."""
        each = (mean.square() + (2 * self.log_std).exp() - 1) / 2 - self.log_std
        excess, weight = each.sum(-1).mean() - _CODE_NATS, self.weight.clone()
        self.weight.add_(_DUAL_RATE * excess.detach().nan_to_num(0, 0, 0)).clamp_(min=0)
        return weight * excess


class GAIL(RewardModel):
    """The discriminator D is the probability that a step is a demonstration's."""

    def __init__(
        self,
        spec: TaskSpec,
        widths: Sequence[int],
        sees_actions: bool,
        penalty_weight: float,
        has_bottleneck: bool,
    ) -> None:
        super().__init__()
        self._sees_actions, self._penalty_weight = sees_actions, penalty_weight
        outputs, more = _CODE_WIDTH if has_bottleneck else 1, spec.action.width + 1
        self.inputs = Inputs(spec)
        self.discriminator = Network(spec, [*widths, outputs], more * sees_actions)
        self.bottleneck = Bottleneck() if has_bottleneck else None

    def reward(self, steps: Steps) -> Tensor:
        """-ln(1 - D). It is never negative, and so favours long episodes."""
        chance = self._logits(self.discriminator(self._inputs(steps)), None).sigmoid()
        return self.inputs.once_trained(-(1 - (1 - _EPSILON) * chance).log())

    def loss(
        self, steps: Steps, demonstrations: Steps | None, generator: torch.Generator
    ) -> Tensor:
        """-ln D(demonstration) - ln(1 - D(own step)), and the penalties."""
        assert demonstrations is not None
        self.inputs.follow(steps.obs)
        pairs = list(zip(self._inputs(steps), self._inputs(demonstrations), strict=True))
        codes = self.discriminator([torch.cat(pair) for pair in pairs])
        own, shown = self._logits(codes, generator).chunk(2)
        loss = (functional.softplus(own) + functional.softplus(-shown)).mean()
        if self.bottleneck is not None:
            loss = loss + self.bottleneck.loss(codes)
        if self._penalty_weight:
            shares = torch.rand(len(own), generator=generator, device=own.device)
            loss = loss + self._penalty_weight * self._penalty(pairs, shares)
        return loss

    def _penalty(self, pairs: Sequence[tuple[Tensor, Tensor]], shares: Tensor) -> Tensor:
        """(‖∇‖ - 1)² at points between the two kinds of step (Gulrajani et al. 2017).

        The gradient is the logit's. D itself cannot keep a slope of 1 over any long distance.
        """
        mixed = [
            a.lerp(b, shares.view(-1, *[1] * (a.dim() - 1))).requires_grad_() for a, b in pairs
        ]
        logits = self._logits(self.discriminator(mixed), None)
        grads = torch.autograd.grad(logits.sum(), mixed, create_graph=True)
        squares = torch.stack([grad.flatten(1).square().sum(1) for grad in grads]).sum(0)
        return ((squares + _EPSILON).sqrt() - 1).square().mean()

    def _inputs(self, steps: Steps) -> list[Tensor]:
        more = [steps.action, steps.terminated[:, None].float()] if self._sees_actions else []
        return [*self.inputs(steps.obs), *more]

    def _logits(self, codes: Tensor, generator: torch.Generator | None) -> Tensor:
        return (codes if self.bottleneck is None else self.bottleneck(codes, generator))[:, 0]
