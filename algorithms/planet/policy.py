"""Acting with PlaNet: update the belief, plan from it, and take the plan's first action."""

import torch
from torch import Tensor

from planfleet.algorithms import planning
from planfleet.algorithms.acceleration.capture import captured_policy
from planfleet.algorithms.planet import planner
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.model import WorldModel, value_of
from planfleet.algorithms.smoothing import Smoothness
from planfleet.common.multitask import used_actions
from planfleet.common.protocols import Compute, Decision, Inputs, Prediction, Tensors
from planfleet.common.specs import TASK, TaskSpec
from planfleet.common.tensors import copy_into, to_tensor

_DITHER = "dither."


class PlaNetPolicy:
    """PlaNet's `Policy`, which plans by the cross-entropy method.

    Its state is each environment's belief `h` and state `s`, and with a warm start its plan.
    """

    def __init__(self, config: PlaNetConfig, spec: TaskSpec, compute: Compute) -> None:
        self._config, self._spec, self._compute = config, spec, compute
        with torch.device(compute.device):
            self.model = WorldModel(config, spec).requires_grad_(False).eval()
        self.model.approximate(compute.precision)
        self._dithered = {name: spec.obs[name] for name in config.reduced_images(spec)}
        used = used_actions(spec)
        self._used = None if used is None else to_tensor(used, compute.device).float()
        self._smoothness = Smoothness(spec, config.action_change_weight, compute.device)
        self._terminates = False
        self._act = captured_policy(self._decide, compute)

    def initial_state(self, envs: int) -> Tensors:
        config, device = self._config, self._compute.device
        shapes = {"h": [config.belief_width], "s": [config.state_width]}
        if config.warm_start:
            shapes["mean"] = [config.horizon, self._spec.action.width]
        return {name: torch.zeros(envs, *shape, device=device) for name, shape in shapes.items()}

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        actions, frames = self._spec.action.width, self._spec.frame_stack
        return {
            "posterior": (envs, self._config.state_width),
            **{
                _DITHER + name: (envs, frames, *part.shape) for name, part in self._dithered.items()
            },
            **planner.noise_shapes(self._config, envs, actions),
            **({"explore": (envs, actions)} if explore else {}),
        }

    def load_weights(self, weights: Tensors) -> None:
        copy_into(self.model.state_dict(), weights)
        self._terminates = bool(weights["task_terminates"])

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        return self._act(inputs, state, noise, explore, self._terminates)

    @torch.no_grad()
    def _decide(
        self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool, terminates: bool
    ) -> Decision:
        config, model, branches = self._config, self.model, self.model.branches
        h, s = (torch.where(inputs.is_first[:, None], 0.0, state[name]) for name in "hs")
        dither = {name: torch.special.ndtr(noise[_DITHER + name]) for name in self._dithered}
        features = model.encoder(inputs.obs, dither)
        h, s, _ = model.rssm.observe(h, s, inputs.previous_action, features, noise["posterior"])

        mean = self._plan(inputs, h, s, state.get("mean"), noise, explore, terminates)
        first = mean[:, 0]
        std = torch.full_like(first, config.explore_std)
        std = planning.with_floor(branches, std, config.choice_floor)
        explore_noise = noise["explore"] if explore else torch.zeros_like(first)
        action = planning.discretize(
            branches, planning.sample_actions(branches, first, std, explore_noise), inputs.legal
        )
        next_state = {"h": h, "s": s} | ({"mean": mean} if config.warm_start else {})
        return Decision(action, next_state, {})

    def predict(self, inputs: Inputs, state: Tensors, actions: Tensor) -> Prediction:
        """Each state is its distribution's mean."""
        model, discount = self.model, self._config.discount
        h, s = (torch.where(inputs.is_first[:, None], 0.0, state[name]) for name in "hs")
        features = model.encoder(inputs.obs, {name: torch.tensor(0.5) for name in self._dithered})
        h, s, _ = model.rssm.observe(h, s, inputs.previous_action, features, torch.zeros_like(s))
        rollout = [torch.cat([h, s], -1)]
        for action in actions.unbind():
            h, s = model.rssm.imagine(h, s, action, None)
            rollout.append(torch.cat([h, s], -1))
        latents, values = torch.stack(rollout), None
        if model.value is not None:
            values = value_of(model.value, latents[:-1], actions) / (1 - discount)
        ends = (-model.continuation(latents[1:])).squeeze(-1).sigmoid() * self._terminates
        rewards = model.reward(latents[1:]).squeeze(-1)
        return Prediction(latents[1:], rewards, values, ends, 1.0 if values is None else discount)

    @torch.no_grad()
    def imagine(self, episode: Inputs, context: int) -> list[Tensors]:
        model, steps = self.model, len(episode.is_first)
        dither = {name: torch.tensor(0.5) for name in self._dithered}
        features, actions = model.encoder(episode.obs, dither), episode.previous_action
        still = actions.new_zeros(steps, 1, self._config.state_width)
        hs, ss, _ = model.rssm.filter(actions[:, None], features[:, None], still)
        seen = torch.cat([hs, ss], -1)[:, 0]
        predicted, last = seen.clone(), min(context, steps) - 1
        h, s = hs[last], ss[last]
        for step in range(context, steps):
            h, s = model.rssm.imagine(h, s, actions[step, None], None)
            predicted[step] = torch.cat([h, s], -1)[0]
        return [model.decoder.pictures(latent) for latent in (seen, predicted)]

    def _plan(
        self,
        inputs: Inputs,
        h: Tensor,
        s: Tensor,
        previous: Tensor | None,
        noise: Tensors,
        explore: bool,
        terminates: bool,
    ) -> Tensor:
        """The mean of the last elites, [envs, horizon, actions]."""
        config, model = self._config, self.model
        legal = None if inputs.legal is None else inputs.legal[:, None]
        used = None if self._used is None else self._used[inputs.obs[TASK][:, -1:].long()]
        with_novelty = bool(model.novelty) and (explore or config.evaluate_with_novelty)
        smoothing = self._smoothness.after(inputs)
        start = planner.Start(h[:, None], s[:, None], legal, used, smoothing, with_novelty)
        if previous is None:
            mean = torch.zeros_like(noise["candidates"][0, :, :, :1])
        else:
            mean = planning.warm_start(previous, inputs.is_first)
        std = planning.with_floor(model.branches, torch.ones_like(mean), 1.0)
        for index in range(config.iterations):
            drawn = {name: noise[name][index] for name in noise.keys() & {"candidates", "states"}}
            mean, std = planner.refine(model, start, mean, std, drawn, config, terminates)
        return mean[:, :, 0].transpose(0, 1).clone()
