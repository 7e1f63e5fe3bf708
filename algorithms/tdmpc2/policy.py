"""Acting with TD-MPC2: by planning, or with the policy network alone."""

import torch
from torch import Tensor

from planfleet.algorithms import planning
from planfleet.algorithms.acceleration.capture import captured_policy
from planfleet.algorithms.smoothing import Smoothness
from planfleet.algorithms.tdmpc2 import planner
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.model import TARGET_Q, WorldModel
from planfleet.common.protocols import Compute, Decision, Inputs, Prediction, Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensors import copy_into, split_off


class TDMPC2Policy:
    """TD-MPC2's `Policy`.

    When it plans, its state is `mean`: each environment's last plan, less `planner.origin`.
    """

    def __init__(self, config: TDMPC2Config, spec: TaskSpec, compute: Compute) -> None:
        self._config, self._actions, self._device = config, spec.action.width, compute.device
        with torch.device(compute.device):
            self.model = WorldModel(config, spec).requires_grad_(False).eval()
        self.model.approximate(compute.precision)
        self._smoothness = Smoothness(spec, config.action_change_weight, compute.device)
        self._terminates = False
        self._act = captured_policy(self._decide, compute)

    def initial_state(self, envs: int) -> Tensors:
        if not self._config.plan:
            return {}
        return {"mean": torch.zeros(envs, self._config.horizon, self._actions, device=self._device)}

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        config, actions = self._config, self._actions
        shapes = planner.noise_shapes(config, envs, actions) if config.plan else {}
        return shapes | {"explore": (envs, actions)} if explore else shapes

    def load_weights(self, weights: Tensors) -> None:
        copy_into(self.model.state_dict(), split_off(TARGET_Q, weights)[1])
        self._terminates = bool(weights["task_terminates"])

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        return self._act(inputs, state, noise, explore, self._terminates)

    def predict(self, inputs: Inputs, state: Tensors, actions: Tensor) -> Prediction:
        model = self.model
        rollout = [model.encode(inputs.obs)]
        for action in actions.unbind():
            rollout.append(model.dynamics(rollout[-1], action))
        z = torch.stack(rollout)
        rewards = model.reward_bins.decode(model.reward(z[:-1], actions))
        values = model.value_bins.decode(model.q(z[:-1], actions)).mean(0)
        ends = model.termination(z[1:]).squeeze(-1).sigmoid() * self._terminates
        discount = torch.as_tensor(model.task_info(inputs.obs).discount).flatten()[0]
        return Prediction(z[1:], rewards, values, ends, float(discount))

    @torch.no_grad()
    def _decide(
        self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool, terminates: bool
    ) -> Decision:
        if not self._config.plan:
            z = self.model.encode(inputs.obs)
            moves = noise["explore"] if explore else z.new_zeros(z.shape[0], self._actions)
            return Decision(self.model.sample_action(z, moves, inputs.legal), {}, {})
        action, mean = self._plan(inputs, state["mean"], noise, explore, terminates)
        return Decision(action, {"mean": mean}, {})

    def _plan(
        self, inputs: Inputs, previous: Tensor, noise: Tensors, explore: bool, terminates: bool
    ) -> tuple[Tensor, Tensor]:
        """Returns the action, and the mean that the next plan starts from."""
        config, model = self._config, self.model
        legal = None if inputs.legal is None else inputs.legal[:, None]
        task_info = model.task_info({name: obs[:, None] for name, obs in inputs.obs.items()})
        z, proposed, nominal = planner.propose(
            model, inputs.obs, legal, task_info, noise["policy"], config.follow_policy
        )
        origin = planner.origin(model, nominal)
        mean = origin + planning.warm_start(previous, inputs.is_first)
        std = planning.with_floor(model.branches, torch.full_like(mean, config.max_std), 1.0)
        smoothing = self._smoothness.after(inputs)
        names = noise.keys() & {"candidates", "last_action", "heads"}
        for index in range(config.iterations):
            drawn = {name: noise[name][index] for name in sorted(names)}
            mean, std, elites, weights = planner.refine(
                *(model, z, legal, task_info, proposed, nominal),
                *(mean, std, drawn, config, explore, terminates),
                smoothing=smoothing,
            )
        if explore or not (config.follow_policy or config.act_by_mean):
            by_mean = config.act_by_mean
            elite = mean[0, :, 0] if by_mean else planner.draw(elites[0], weights, noise["elite"])
            moves = noise["explore"] if explore else torch.zeros_like(elite)
            raw_action = planning.sample_actions(model.branches, elite, std[0, :, 0], moves)
        else:  # The elites' noise cancels in their mean.
            raw_action = mean[0, :, 0]
        action = model.discretize(raw_action, z[:, 0], inputs.legal)
        if explore and (alone := int(config.policy_share * len(action))):
            own = model.sample_action(z[:, 0], noise["explore"], inputs.legal)
            action = torch.cat([own[:alone], action[alone:]])
        return action, (mean - origin)[:, :, 0].transpose(0, 1).clone()
