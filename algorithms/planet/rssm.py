"""The recurrent state-space model: a deterministic belief h, and a Gaussian state s."""

import torch
from torch import Tensor, nn

from planfleet.algorithms.dense import Dense, Layers
from planfleet.algorithms.kernels import recurrent, rows
from planfleet.algorithms.planet import gaussians
from planfleet.algorithms.planet.scan import Scan


class RSSM(nn.Module):
    """`prior(h)` is called directly. It and the posterior give what `gaussians` takes."""

    def __init__(self, belief: int, state: int, hidden: int, actions: int, features: int) -> None:
        super().__init__()
        self.widths = belief, state
        self.entry = Dense(state + actions, hidden)
        self.gates_of_input = Dense(hidden, 3 * belief)
        self.gates_of_belief = Dense(belief, 3 * belief)
        self.prior = Layers(belief, hidden, 2 * state)
        self.posterior = Layers(belief + features, hidden, 2 * state)

    def advance(self, h: Tensor, s: Tensor, action: Tensor) -> Tensor:
        """The next belief."""
        x = self.entry(torch.cat([s, action], -1)).relu_()
        return recurrent.gru(self.gates_of_input(x), self.gates_of_belief(h), h)

    def observe(
        self, h: Tensor, s: Tensor, action: Tensor, features: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The belief, state and posterior after an action and the observation that it led to."""
        h = self.advance(h, s, action)
        posterior = self.posterior(torch.cat([h, features], -1))
        return h, gaussians.sample(posterior, noise), posterior

    def imagine(
        self, h: Tensor, s: Tensor, action: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The belief and state after an action alone. Without noise, the state is its mean."""
        h = self.advance(h, s, action)
        return h, gaussians.sample(self.prior(h), noise)

    def filter(self, actions: Tensor, features: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """`observe` along [time, windows, ...], from a belief and a state of zeros."""
        if rows.in_use():
            return self._scan(actions, features, noise)
        h, s = (noise.new_zeros(noise.shape[1], width) for width in self.widths)
        steps = []
        for step in zip(actions.unbind(), features.unbind(), noise.unbind(), strict=True):
            h, s, posterior = self.observe(h, s, *step)
            steps.append((h, s, posterior))
        return tuple(torch.stack(each) for each in zip(*steps, strict=True))

    def _scan(self, actions: Tensor, features: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """What does not wait for the step before is multiplied for all steps at once."""
        (belief, state), (first, last) = self.widths, self.posterior.layers
        of_state, of_action = self.entry.weight.tensor_split([state], 1)
        of_belief, of_features = first.weight.tensor_split([belief], 1)
        return Scan.apply(
            nn.functional.linear(actions, of_action, self.entry.bias),
            nn.functional.linear(features, of_features, first.bias),
            noise,
            *(of_state, self.gates_of_input.weight, self.gates_of_belief.weight),
            *(of_belief, last.weight),
            *(self.gates_of_input.bias, self.gates_of_belief.bias, last.bias),
        )
