"""Puts PPO together from its settings, its policy and its updater."""

from planfleet.algorithms.ppo.config import PPOConfig
from planfleet.common.protocols import Compute, Policy, Updater
from planfleet.common.specs import TaskSpec


class PPO(PPOConfig):
    """PPO as an `Algorithm`. Torch is loaded only once a network is made."""

    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        from planfleet.algorithms.actor_critic.policy import ActorCriticPolicy

        return ActorCriticPolicy(self, spec, compute)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        from planfleet.algorithms.ppo.updater import PPOUpdater

        return PPOUpdater(self, spec, compute, seed)
