"""A whole algorithm as a plug-in: TD3, for vector observations and continuous actions.

    planfleet train task=Pendulum-v1 algorithm=examples.td3:TD3 stop_at_return=-200

Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods",
ICML 2018.
"""

import copy
import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from planfleet import InputError
from planfleet.methods import (
    Algorithm,
    Batch,
    ClippedAdam,
    Compute,
    DataNeeds,
    Decision,
    Inputs,
    TaskSpec,
    captured_policy,
    captured_update,
)

Tensors = dict[str, Tensor]


class TD3(Algorithm):
    """Its settings go under `td3`."""

    presets: ClassVar = {"default": {"steps": 30_000, "warmup_steps": 1000}}
    fixed_keys = ("width",)

    width: int = 128
    """Width of the hidden layers."""
    batch_size: int = 128
    lr: float = 1e-3
    discount: float = 0.98
    tau: float = 0.01
    """How far the targets move in each update of the actor."""
    explore_std: float = 0.1
    target_std: float = 0.2
    """The noise that smooths the target's action. It is clipped at 2.5 deviations."""
    policy_delay: int = 2
    """Updates of the critics for each of the actor."""

    def check_task(self, spec: TaskSpec) -> None:
        if spec.images or spec.action.choices:
            raise InputError("This TD3 needs vector observations and continuous actions.")

    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        return DataNeeds(window_steps=1, batch_size=self.batch_size)

    def make_policy(self, spec: TaskSpec, compute: Compute) -> "TD3Policy":
        return TD3Policy(self, spec, compute)

    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> "TD3Updater":
        return TD3Updater(self, spec, compute, seed)


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def make_actor(config: TD3, spec: TaskSpec) -> nn.Module:
    return mlp(spec.stack_values, config.width, spec.action.width).append(nn.Tanh())


def as_vector(obs: Tensors, spec: TaskSpec, leading: int) -> Tensor:
    return torch.cat([obs[name].flatten(leading).float() for name in spec.obs], -1)


class TD3Policy:
    def __init__(self, config: TD3, spec: TaskSpec, compute: Compute) -> None:
        self.config, self.spec = config, spec
        self.actor = make_actor(config, spec).to(compute.device).requires_grad_(False)
        self.act = captured_policy(self.decide, compute)

    def initial_state(self, envs: int) -> Tensors:
        return {}

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        return {"explore": (envs, self.spec.action.width)} if explore else {}

    def decide(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        action = self.actor(as_vector(inputs.obs, self.spec, 1))
        if explore:
            action = (action + self.config.explore_std * noise["explore"]).clamp(-1, 1)
        return Decision(action, state={}, extras={})

    def load_weights(self, weights: Tensors) -> None:
        self.actor.load_state_dict(weights)


class TD3Updater:
    def __init__(self, config: TD3, spec: TaskSpec, compute: Compute, seed: int) -> None:
        self.config, self.spec, self.updates = config, spec, 0
        self.generator = torch.Generator(compute.device).manual_seed(seed)
        inputs = spec.stack_values + spec.action.width
        critics = nn.ModuleList(mlp(inputs, config.width, 1) for _ in range(2))
        self.online = nn.ModuleDict({"actor": make_actor(config, spec), "critics": critics})
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.networks = nn.ModuleList([self.online, self.target]).to(compute.device)
        self.adams = {
            name: ClippedAdam([(dict(net.named_parameters(name)), config.lr)], 1e-8, math.inf)
            for name, net in self.online.items()
        }
        self.step = captured_update(self.learn, compute)

    def update(self, batch: Batch) -> Tensors:
        self.updates += 1
        return self.step(batch, self.updates % self.config.policy_delay == 0)

    def learn(self, batch: Batch, with_actor: bool) -> Tensors:
        config, online, target = self.config, self.online, self.target
        obs, next_obs = as_vector(batch.obs, self.spec, 2)
        action, reward, terminated = batch.action[0], batch.reward[0], batch.terminated[0]
        with torch.no_grad():
            noise = torch.randn(action.shape, generator=self.generator, device=action.device)
            smoothed = target["actor"](next_obs) + config.target_std * noise.clamp(-2.5, 2.5)
            after = torch.cat([next_obs, smoothed.clamp(-1, 1)], -1)
            value = torch.minimum(*(q(after)[:, 0] for q in target["critics"]))
            goal = reward + config.discount * ~terminated * value

        taken = torch.cat([obs, action], -1)
        loss = sum((q(taken)[:, 0] - goal).square().mean() for q in online["critics"])
        metrics = {"loss/critic": loss, "learner/value": goal.mean()}
        metrics["learner/critic_grad_norm"] = self.adams["critics"].minimize(loss)
        if with_actor:
            loss = -online["critics"][0](torch.cat([obs, online["actor"](obs)], -1)).mean()
            metrics["loss/actor"] = loss
            metrics["learner/actor_grad_norm"] = self.adams["actor"].minimize(loss)
            with torch.no_grad():
                for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
                    slow.lerp_(fast, config.tau)
        return metrics

    def weights(self) -> Tensors:
        return self.online["actor"].state_dict()

    def load_weights(self, weights: Tensors) -> None:
        for networks in (self.online, self.target):
            networks["actor"].load_state_dict(weights)

    def state(self) -> Tensors:
        own = {"generator": self.generator.get_state(), "updates": torch.tensor(self.updates)}
        moments = self.adams["actor"].state() | self.adams["critics"].state()
        return own | moments | self.networks.state_dict()

    def load_state(self, state: Tensors) -> None:
        self.generator.set_state(state["generator"])
        self.updates = int(state["updates"])
        self.networks.load_state_dict({name: state[name] for name in self.networks.state_dict()})
        for adam in self.adams.values():
            adam.load_state(state)
