"""Puts SAC together from its settings, its policy and its updater."""

from planfleet.algorithms.sac.config import SACConfig
from planfleet.common.protocols import Compute, Policy, Updater
from planfleet.common.specs import TaskSpec


class SAC(SACConfig):
    """SAC as an `Algorithm`. Torch is loaded only once a network is made."""

    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        from planfleet.algorithms.actor_critic.policy import ActorCriticPolicy

        return ActorCriticPolicy(self, spec, compute)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        from planfleet.algorithms.sac.updater import SACUpdater

        return SACUpdater(self, spec, compute, seed)
