"""Puts TD-MPC2 together from its settings, its policy and its updater."""

from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.common.memory import MemoryEstimate
from planfleet.common.protocols import Compute, Policy, Updater
from planfleet.common.specs import TaskSpec


class TDMPC2(TDMPC2Config):
    """TD-MPC2 as an `Algorithm`. Torch is loaded only once a network is made."""

    def learning_memory(self, spec: TaskSpec) -> list[MemoryEstimate]:
        step = (self.q_heads + 2) * (4 * self.hidden_width + self.bins) + 3 * self.latent_width
        step += 2 * self.encoder_width
        cause = "tdmpc2.batch_size or tdmpc2.horizon"
        steps = MemoryEstimate(self.batch_size * self.horizon * step, cause)
        return [*super().learning_memory(spec), steps, self._weights(copies=4)]

    def acting_memory(self, spec: TaskSpec, envs: int) -> list[MemoryEstimate]:
        each = (self.iterations + 2) * self.horizon * spec.action.width
        each += 4 * self.hidden_width + 2 * self.latent_width + 2 * self.bins
        cause = "tdmpc2.candidates, tdmpc2.horizon, tdmpc2.iterations or the environments"
        plan = MemoryEstimate(self.plan * envs * self.candidates * each, cause)
        return [*super().acting_memory(spec, envs), plan, self._weights(copies=1)]

    def _weights(self, copies: int) -> MemoryEstimate:
        head = self.hidden_width * (self.latent_width + self.hidden_width)
        encoder = self.encoder_width * (self.encoder_depth - 2) + self.latent_width
        count = (self.q_heads + 4) * head + self.encoder_width * encoder
        count += (self.q_heads + 1) * self.hidden_width * self.bins
        return MemoryEstimate(copies * count, "the networks' widths, or tdmpc2.q_heads")

    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        from planfleet.algorithms.tdmpc2.policy import TDMPC2Policy

        return TDMPC2Policy(self, spec, compute)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        from planfleet.algorithms.tdmpc2.updater import TDMPC2Updater

        return TDMPC2Updater(self, spec, compute, seed)
