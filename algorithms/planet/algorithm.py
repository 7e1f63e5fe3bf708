"""Puts PlaNet together from its settings, its policy and its updater."""

from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.common.memory import MemoryEstimate
from planfleet.common.protocols import Compute, Policy, Updater
from planfleet.common.specs import TaskSpec


class PlaNet(PlaNetConfig):
    """PlaNet as an `Algorithm`. Torch is loaded only once a network is made."""

    def learning_memory(self, spec: TaskSpec) -> list[MemoryEstimate]:
        values = self.batch_size * self.window_steps * 2 * self._step_values
        steps = MemoryEstimate(values, "planet.batch_size or planet.window_steps")
        return [*super().learning_memory(spec), steps, self._weights(copies=4)]

    def acting_memory(self, spec: TaskSpec, envs: int) -> list[MemoryEstimate]:
        each = (self.iterations + 1) * self.horizon * spec.action.width + self._step_values
        cause = "planet.candidates, planet.horizon, planet.iterations or the environments"
        plan = MemoryEstimate(envs * self.candidates * each, cause)
        return [*super().acting_memory(spec, envs), plan, self._weights(copies=1)]

    @property
    def _step_values(self) -> int:
        return 6 * self.belief_width + 2 * self.hidden_width + 2 * self.state_width

    def _weights(self, copies: int) -> MemoryEstimate:
        hidden, belief = self.hidden_width, self.belief_width
        count = 3 * belief**2 + 2 * hidden * (hidden + belief + self.state_width)
        return MemoryEstimate(copies * count, "the networks' widths")

    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        from planfleet.algorithms.planet.policy import PlaNetPolicy

        return PlaNetPolicy(self, spec, compute)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        from planfleet.algorithms.planet.updater import PlaNetUpdater

        return PlaNetUpdater(self, spec, compute, seed)
