"""Acting with the actor network."""

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.capture import captured_policy
from planfleet.algorithms.actor_critic.config import ROLES, ActorCriticConfig
from planfleet.algorithms.actor_critic.networks import Networks
from planfleet.algorithms.networks.branches import gumbel
from planfleet.common.protocols import Compute, Decision, Inputs, Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensors import copy_into


class ActorCriticPolicy:
    """The `Policy` of SAC and PPO.

    Its state is the actor's memory.

    While it explores, the critic's joins that, to be stored for training. Only then does it read
    privileged parts, and no action depends on them.
    """

    def __init__(
        self,
        config: ActorCriticConfig,
        spec: TaskSpec,
        compute: Compute,
        networks: type[Networks] = Networks,
    ) -> None:
        self._config, self._action, self._compute = config, spec.action, compute
        self._stored = list(config.data_needs(spec).extras)
        with torch.device(compute.device):
            self.model = networks(config, spec).requires_grad_(False)
        self.model.approximate(compute.precision)
        self._act = captured_policy(self._decide, compute)

    def initial_state(self, envs: int) -> Tensors:
        width = self._config.memory_state_width
        return {"actor": torch.zeros(envs, width, device=self._compute.device)} if width else {}

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        widths = {"continuous": self._action.continuous, "choices": self._action.choices}
        return {name: (envs, width) for name, width in widths.items() if width and explore}

    def load_weights(self, weights: Tensors) -> None:
        copy_into(self.model.state_dict(), weights)

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        return self._act(inputs, state, noise, explore)

    @torch.no_grad()
    def _decide(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        actor, obs = self.model.actor, {name: stack[None] for name, stack in inputs.obs.items()}
        found, after = self._memories(inputs.is_first, state, explore), {}
        (gaussian, log_probs), memory = actor(obs, inputs.legal, found.get("actor"))
        if memory is not None:
            after["actor"] = memory
        if "critic" in found:
            after["critic"] = self.model.critic.trunk(obs, found["critic"])[1]

        parts = []
        if gaussian is not None:
            sample = (gaussian.sample(noise["continuous"]) if explore else gaussian.mean)[0]
            found |= {"sample": sample, "mean": gaussian.mean[0], "log_std": gaussian.log_std[0]}
            parts.append(sample.tanh() if self._config.tanh_squash else sample.clamp(-1, 1))
        if actor.branches is not None:
            found["log_p"] = log_probs[0]
            scores = log_probs[0] + gumbel(noise["choices"]) if explore else log_probs[0]
            parts.append(actor.branches.best(scores, inputs.legal))
        extras = {name: found[name] for name in self._stored} if explore else {}
        return Decision(torch.cat(parts, -1), after, extras)

    def _memories(self, is_first: Tensor, state: Tensors, explore: bool) -> Tensors:
        """Before this step."""
        if not state:
            return {}
        own = {role: state.get(role, 0.0) for role in ROLES[: 1 + explore]}
        blank = torch.zeros_like(state["actor"])
        return {role: torch.where(is_first[:, None], blank, old) for role, old in own.items()}
