"""Acting with TD-MPC2: by planning, or with the policy network alone."""

import torch
from torch import Tensor

from planfleet.algorithms import precision
from planfleet.algorithms.compiling import begin_step, compiled
from planfleet.algorithms.tdmpc2 import planner
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.algorithms.tdmpc2.model import WorldModel
from planfleet.common.protocols import Compute, Decision, Inputs, Tensors
from planfleet.common.specs import TaskSpec


class TDMPC2Policy:
    """The state of a planning policy is `mean`, each environment's last plan."""

    def __init__(self, config: TDMPC2, spec: TaskSpec, compute: Compute) -> None:
        self._config, self._actions, self._device = config, spec.action.size, compute.device
        precision.check(compute)
        self._precision = compute.precision
        with torch.device(compute.device):
            self.model = WorldModel(config, spec).requires_grad_(False)
        self._terminates = False
        # One iteration is compiled, not the whole plan: that takes a fraction of the time.
        self._refine = {flag: compiled(planner.refine, compute) for flag in (False, True)}
        self._propose = compiled(planner.propose, compute)
        self._react = compiled(_react, compute)

    def initial_state(self, envs: int) -> Tensors:
        if not self._config.plan:
            return {}
        return {"mean": torch.zeros(envs, self._config.horizon, self._actions, device=self._device)}

    def noise_shapes(self, envs: int) -> dict[str, tuple[int, ...]]:
        if not self._config.plan:
            return {"explore": (envs, self._actions)}
        return planner.noise_shapes(self._config, envs, self._actions)

    def load_weights(self, weights: Tensors) -> None:
        self.model.load_state_dict(weights)
        self.model.approximate(self._precision)
        self._terminates = bool(weights["task_terminates"])

    @torch.no_grad()
    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        begin_step()
        jitter = noise["explore"] if explore else torch.zeros_like(noise["explore"])
        if not self._config.plan:
            return Decision(self._react(self.model, inputs.obs, jitter), {}, {})
        previous = torch.where(inputs.is_first[:, None, None], 0.0, state["mean"])
        action, spread, mean = self._plan(inputs.obs, previous, noise)
        return Decision((action + spread * jitter).clamp(-1, 1), {"mean": mean}, {})

    def _plan(self, obs: Tensors, previous: Tensor, noise: Tensors) -> tuple[Tensor, ...]:
        """Returns the chosen first action, its spread, and the plan's mean."""
        config, refine = self._config, self._refine[self._terminates]
        z, proposed = self._propose(self.model, obs, noise["policy"])
        shifted = [*previous[:, 1:].unbind(1), torch.zeros_like(previous[:, 0])]
        mean = torch.stack(shifted)[:, :, None]
        std = torch.full_like(mean, config.max_std)
        for index in range(config.iterations):
            drawn = {name: noise[name][index] for name in ("candidates", "last_action", "heads")}
            mean, std, elites, weights = refine(
                self.model, z, proposed, mean, std, drawn, config, self._terminates
            )
        action = planner.draw(elites[0], weights, noise["elite"])
        return action, std[0, :, 0], mean[:, :, 0].transpose(0, 1).clone()


def _react(model: WorldModel, obs: Tensors, noise: Tensor) -> Tensor:
    return model.sample_action(model.encode(obs), noise)
