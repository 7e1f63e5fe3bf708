"""Three kinds of memory. Each maps inputs [time, batch, width] and a state [batch, ...] to both.

A state is flat, and all zeros at an episode's start.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.actor_critic.config import ActorCriticConfig
from planfleet.algorithms.networks.dense import Dense, Layers

_HEADS = 8


class _Recurrent(nn.RNNBase):
    """The base of the recurrent memories: one layer, with torch's own weights.

    A single step takes torch's cell, which is cheaper and can be exported. So does each step on a
    GPU, where a whole sequence would go to cuDNN, which cannot be captured.
    """

    def __init__(self, mode: str, width: int) -> None:
        super().__init__(mode, width, width)

    def reset_parameters(self) -> None:
        """Leaves torch's global random state alone."""

    def flatten_parameters(self) -> None:
        """Only cuDNN needs them in one buffer."""

    def initialize(self, generator: torch.Generator) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound, generator)

    def _arguments(self) -> tuple[list[Tensor], bool, int, float, bool, bool, bool]:
        """The weights; then biases, one layer, no dropout, trainable, one way, and time first."""
        return [*self.parameters()], True, 1, 0.0, True, False, False


class LSTM(_Recurrent):
    """An LSTM, whose state is h and c side by side."""

    def __init__(self, width: int) -> None:
        super().__init__("LSTM", width)

    def initialize(self, generator: torch.Generator) -> None:
        super().initialize(generator)
        with torch.no_grad():  # The forget gate starts open.
            self.get_parameter("bias_hh_l0").chunk(4)[1].add_(1)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h, c = (half.contiguous() for half in state.chunk(2, -1))
        if x.shape[0] == 1 or x.is_cuda:
            steps = []
            for step in x.unbind():
                h, c = torch.lstm_cell(step, (h, c), *self.parameters())
                steps.append(h)
            return torch.stack(steps), torch.cat([h, c], -1)
        outputs, h, c = torch.lstm(x, (h[None], c[None]), *self._arguments())
        return outputs, torch.cat([h[0], c[0]], -1)


class GRU(_Recurrent):
    """A GRU, whose state is h."""

    def __init__(self, width: int) -> None:
        super().__init__("GRU", width)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape[0] == 1 or x.is_cuda:
            steps = []
            for step in x.unbind():
                steps.append(state := torch.gru_cell(step, state, *self.parameters()))
            return torch.stack(steps), state
        outputs, h = torch.gru(x, state[None].contiguous(), *self._arguments())
        return outputs, h[0]


class _Block(nn.Module):
    """A transformer block with pre-normalisation, and an attention bias for each age."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.query, self.key_value = Dense(width, width), Dense(width, 2 * width)
        self.out, self.feed_forward = Dense(width, width), Layers(width, 4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.age_bias = nn.Parameter(torch.zeros(_HEADS, steps))

    def forward(self, x: Tensor, past: Tensor, ages: Tensor, hidden: Tensor) -> Tensor:
        """`x` [batch, time, width] attends to `past` [batch, slots, width]."""

        def by_head(values: Tensor) -> Tensor:
            return values.unflatten(-1, (_HEADS, -1)).transpose(1, 2)

        query = by_head(self.query(self.norms[0](x)))
        key, value = map(by_head, self.key_value(self.norms[1](past)).chunk(2, -1))
        scores = query @ key.mT * query.shape[-1] ** -0.5 + self.age_bias[:, ages]
        attention = scores.masked_fill(hidden, -math.inf).softmax(-1)
        x = x + self.out((attention @ value).transpose(1, 2).flatten(2))
        return x + self.feed_forward(self.norms[2](x))


class Transformer(nn.Module):
    """A memory that attends to a fixed number of the latest steps.

    Its state is the latest inputs, each followed by a 1, or by a 0 in an empty slot.

    Every block attends to those inputs, and knows them by their age alone. So a step's result is
    the same in a sequence as when acting, whatever the depth.
    """

    def __init__(self, width: int, steps: int, blocks: int) -> None:
        super().__init__()
        self._steps = steps
        self.blocks = nn.ModuleList(_Block(width, steps) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)

    def initialize(self, generator: torch.Generator) -> None:
        """Each head starts with its own taste for ages, or order would be slow to learn."""
        for block in self.modules():
            if isinstance(block, _Block):
                nn.init.normal_(block.age_bias, generator=generator)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, kept = x.transpose(0, 1), self._steps - 1
        slots = torch.cat([state.unflatten(1, (kept, -1)), functional.pad(x, (0, 1), value=1)], 1)
        places = torch.arange(slots.shape[1], device=x.device)
        ages = places[kept:, None] - places
        hidden = (ages < 0) | (ages > kept) | (slots[:, None, None, :, -1] == 0)
        for block in self.blocks:
            x = block(x, slots[..., :-1], ages.clamp(0, kept), hidden)
        return self.norm(x).transpose(0, 1), slots[:, -kept:].flatten(1)


Memory = LSTM | GRU | Transformer


def while_alive(memory: Memory, x: Tensor, state: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
    """For agents that come and go, in a batch of any shape. One that is absent forgets all."""
    outputs, rows = [], state.flatten(0, -2)
    for step, is_alive in zip(x.flatten(1, -2), alive.flatten(1), strict=True):
        output, rows = memory(step[None], rows)
        outputs.append(output)
        rows = rows * is_alive[:, None]
    return torch.cat(outputs).view_as(x), rows.view_as(state)


def make_memory(config: ActorCriticConfig) -> Memory:
    if config.memory == "transformer":
        return Transformer(config.memory_width, config.attention_steps, config.attention_blocks)
    return (LSTM if config.memory == "lstm" else GRU)(config.memory_width)
