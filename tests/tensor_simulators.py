"""Stand-ins for simulators of tensors, which follow the sources of Isaac Lab 2.3 and mjlab 1.6.

Environment i observes (i, episode, t), pays t, and lasts i + 2 steps. Even episodes terminate. All
reuse their tensors and their `extras`, and refuse NumPy's arrays.
"""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv


class IsaacLab(gym.Env):
    """It resets in the same step. Only newer versions can keep the last observation."""

    step_dt, max_episode_length = 0.02, 99

    def __init__(self, num_envs, is_new=True, device="cpu"):
        self.num_envs, self.extras, self.device = num_envs, {}, device
        self.cfg = SimpleNamespace(**{"compute_final_obs": False} if is_new else {})
        self.single_observation_space = Dict(policy=Box(-99, 999, (3,)), critic=Box(-99, 999, (1,)))
        self.single_action_space = Box(-np.inf, np.inf, (2,))
        self.clock = torch.tensor([[env, -1.0, 0] for env in range(num_envs)], device=device)
        self.ended = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, seed=None, env_ids=None, options=None):
        self._restart(slice(None) if env_ids is None else env_ids)
        return self._obs(), self.extras

    def step(self, action):
        assert not self.ended.any()
        assert action.to(self.device).abs().max() <= 3
        self.clock[:, 2] += 1
        self.extras["log"] = {}
        self.ended[:], reward = self.clock[:, 2] == self.clock[:, 0] + 2, self.clock[:, 2].clone()
        even = self.extras["success"] = self.clock[:, 1] % 2 == 0
        flags = self.ended & even, self.ended & ~even
        if self.ended.any() and getattr(self.cfg, "auto_reset", True):
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = {key: own.clone() for key, own in self._obs().items()}
            self._restart(self.ended.clone())
        return self._obs(), reward, *flags, self.extras

    def _restart(self, which):
        self.clock[which, 1] += 1
        self.clock[which, 2], self.ended[which] = 0, False
        self.extras["log"] = {"Episode_Reward/alive": torch.tensor(7.0)}

    def _obs(self):
        return {"policy": self.clock, "critic": self.clock[:, 2:]}


class Mjlab(IsaacLab):
    """It can leave resets to its caller, and has spaces of its own."""

    def __init__(self, num_envs, device="cpu"):
        super().__init__(num_envs, device=device)
        self.cfg = SimpleNamespace(auto_reset=True)

        def box(size):
            return SimpleNamespace(shape=(size,), dtype="float32", low=-np.inf, high=np.inf)

        self.single_observation_space = SimpleNamespace(spaces={"policy": box(3), "critic": box(1)})
        self.single_action_space = box(2)


class TorchVectorEnv(VectorEnv):
    """A `VectorEnv` of one's own, which takes tensors."""

    def __init__(self, num_envs):
        self.inner, self.num_envs = IsaacLab(num_envs), num_envs
        self.inner.cfg.compute_final_obs = True
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space
        self.reset, self.step = self.inner.reset, self.inner.step


class Steered(IsaacLab):
    """It observes its last action. At its step `at`, it commits the `fault`."""

    def __init__(self, num_envs, fault=None, at=4, is_nested=False, device="cpu"):
        super().__init__(num_envs, device=device)
        self.fault, self.left, self.push = fault, at, torch.zeros(num_envs, 2, device=device)
        self.single_observation_space["push"] = Box(-9, 9, (2,))
        if is_nested:
            self.single_action_space = Dict(gear=Discrete(3, start=1), push=Box(-1, 3, (2,)))

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self.fault == "raises":
            raise RuntimeError("the solver diverged")
        push = action["push"] / action["gear"][:, None] if isinstance(action, dict) else action
        self.push[:] = push
        obs, *others = super().step(push.zero_())
        if self.left == 0 and self.fault == "lacks":
            del obs["push"]
        if self.left == 0 and self.fault == "nan":
            obs["push"] = torch.where(self.clock[:, :1] == 2, torch.nan, self.push)
        return obs, *others

    def _obs(self):
        return super()._obs() | {"push": self.push}


class Diverging(Mjlab):
    """Environment 3 never gets past its third step."""

    def _obs(self):
        is_lost = (self.clock[:, :1] == 3) & (self.clock[:, 2:] == 3)
        return super()._obs() | {"policy": torch.where(is_lost, torch.nan, self.clock)}


class ManiSkill(Mjlab):
    """It never resets by itself, and is known by the module of one of its classes."""

    __module__ = "mani_skill.envs"

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.cfg = SimpleNamespace()

    def reset(self, seed=None, options=None):
        return super().reset(env_ids=(options or {}).get("env_idx"))

    def step(self, action):
        self.cfg.auto_reset = False
        return super().step(action)


def mani_skill(num_envs):
    return ManiSkill(num_envs)
