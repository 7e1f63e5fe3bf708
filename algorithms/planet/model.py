"""The world model: an RSSM, and heads on its latent, which is a belief joined with a state."""

import torch
from torch import Tensor, nn

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration import precision
from planfleet.algorithms.networks.branches import Branches
from planfleet.algorithms.networks.dense import Dense, Layers
from planfleet.algorithms.networks.images import ConvNet
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.observations import Decoder, Encoder
from planfleet.algorithms.planet.rssm import RSSM
from planfleet.common.specs import StreamSpec, TaskSpec


class Novelty(nn.Module):
    """The `reward` and any `value` of a stream of novelty, as the task's, before its strength."""

    def __init__(self, config: PlaNetConfig, actions: int, stream: StreamSpec) -> None:
        super().__init__()
        assert stream.discount is not None
        self.stream, self.discount = stream, stream.discount
        latent, hidden = config.belief_width + config.state_width, config.hidden_width
        self.reward = Layers(latent, hidden, hidden, 1)
        self.value = Layers(latent + actions, hidden, hidden, 1) if config.value else None

    def of_plan(self, latents: list[Tensor], last_action: Tensor) -> Tensor:
        """The weighted return [rows, 1] of the steps from the first of those latents."""
        total, discount = torch.zeros_like(last_action[:, :1]), 1.0
        if self.value is not None:
            discount = self.discount
            total = value_of(self.value, latents[-1], last_action)[:, None] / (1 - discount)
        for latent in reversed(latents[1:]):
            total = self.reward(latent) + discount * total
        return self.stream.strength * total


class WorldModel(nn.Module):
    """PlaNet's networks: the encoder, the RSSM, the decoder and the heads.

    `reward` and `continuation`, a logit, are those of the step that led to a latent.

    `value(latent and action)` is in units of a reward: (1 - discount) × Q.
    """

    task_terminates: Tensor
    """Whether the continuation head has been trained. It travels with the weights."""

    def __init__(self, config: PlaNetConfig, spec: TaskSpec) -> None:
        super().__init__()
        belief, state, hidden = config.belief_width, config.state_width, config.hidden_width
        actions = spec.action.width
        self.encoder, self.decoder = Encoder(config, spec), Decoder(config, spec)
        self.rssm = RSSM(belief, state, hidden, actions, self.encoder.width)
        self.reward = Layers(belief + state, hidden, hidden, 1)
        self.continuation = Layers(belief + state, hidden, hidden, 1)
        self.value = Layers(belief + state + actions, hidden, hidden, 1) if config.value else None
        self.branches = Branches(spec.action.branches) if spec.action.choices else None
        self.task_streams = spec.task_streams
        self.novelty = [Novelty(config, actions, own) for own in spec.novelty_streams]
        self.streams = nn.ModuleDict({streams.key(own.stream): own for own in self.novelty})
        self.register_buffer("task_terminates", torch.zeros((), dtype=torch.bool))

    def initialize(self, generator: torch.Generator) -> None:
        for layer in self.modules():
            if isinstance(layer, Dense):
                nn.init.xavier_uniform_(layer.weight, generator=generator)
            elif isinstance(layer, ConvNet):
                layer.initialize(generator)

    def approximate(self, name: str) -> None:
        """Lowers the precision of the recurrent gates, which are most of a plan's arithmetic."""
        rssm = self.rssm
        for layer in (rssm.gates_of_input, rssm.gates_of_belief):
            layer.approximation = precision.approximation(layer.weight, name)


def value_of(head: Layers, latent: Tensor, action: Tensor) -> Tensor:
    return head(torch.cat([latent, action], -1)).squeeze(-1)
