"""Puts POCA together from its settings, its policy and its updater."""

from planfleet.algorithms.poca.config import POCAConfig
from planfleet.common.protocols import Compute, Policy, Updater
from planfleet.common.specs import TaskSpec


class POCA(POCAConfig):
    """MA-POCA as an `Algorithm`. Torch is loaded only once a network is made."""

    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        from planfleet.algorithms.actor_critic.policy import ActorCriticPolicy
        from planfleet.algorithms.poca.model import TeamNetworks

        return ActorCriticPolicy(self, spec, compute, TeamNetworks)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        from planfleet.algorithms.poca.updater import POCAUpdater

        return POCAUpdater(self, spec, compute, seed)
