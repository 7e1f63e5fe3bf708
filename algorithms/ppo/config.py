"""PPO's settings and presets. The defaults are the paper's for MuJoCo, `published`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from planfleet.algorithms.actor_critic.config import ActorCriticConfig
from planfleet.common.arrays import ArraySpec
from planfleet.common.protocols import DataNeeds, Rollouts
from planfleet.common.settings import DERIVED
from planfleet.common.specs import TaskSpec
from planfleet.common.teams import for_team

_USUAL_ROLLOUT, _USUAL_MINIBATCHES = 2048, 32
_LEAST_STEPS_PER_ENV = 16


def _for_cpus(width: int, steps: int) -> dict[str, Any]:
    """Our own choices, for runs of minutes."""
    return {
        "steps": steps,
        "actors.envs": 16,
        "ppo.actor_widths": [width] * 2,
        "ppo.critic_widths": [width] * 2,
        "ppo.batch_size": 256,
        "ppo.lr": 1e-3,
    }


class PPOConfig(ActorCriticConfig):
    """The settings under `ppo`."""

    name = "ppo"
    tanh_squash = twin_q = False
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": _for_cpus(32, 50_000),
        "small": _for_cpus(64, 500_000),
        "published": {"steps": 1_000_000},
    }
    data_defaults: ClassVar[Mapping[str, Any]] = {"data.demo_share": 0.2}
    continuous_keys = ("initial_std",)

    activation: Literal["relu", "tanh", "elu"] = "tanh"
    """The activation after each hidden layer."""
    max_grad_norm: PositiveFloat | None = 0.5
    """The norm to which gradients are clipped."""
    cloning_weight: NonNegativeFloat = 0.5
    """The actor also imitates `data.path`, at first with this share of its learning rate."""

    rollout_steps: Annotated[PositiveInt, DERIVED] = _USUAL_ROLLOUT
    """Steps in one update, over all actors. `auto`: 2,048, or 16 for each environment."""
    batch_size: Annotated[PositiveInt, DERIVED] = _USUAL_ROLLOUT // _USUAL_MINIBATCHES
    """Steps in a minibatch. `auto`: the preset's, or else 1/32 of the default rollout."""
    epochs: PositiveInt = 10
    """Passes over each rollout."""
    max_policy_lag: Annotated[NonNegativeInt, Field(le=2)] = 0
    """Updates by which a rollout's weights may trail. Above 0, acting and learning overlap."""
    gae_lambda: Annotated[float, Field(ge=0, le=1)] = 0.95
    """The λ of generalised advantage estimation."""
    clip: PositiveFloat = 0.2
    """The ε of the clipped objective: the probability ratio is held to 1 ± ε."""
    clip_end: NonNegativeFloat | None = None
    """What `clip` moves to over the run."""
    clip_value: bool = False
    """Clip changes of the value by ε too. That suits only returns of about 1."""
    value_weight: NonNegativeFloat = 0.5
    """Weight of the value's squared error."""
    entropy_weight: NonNegativeFloat = 0.0
    """Weight of the entropy, which is summed over an action's parts."""
    entropy_weight_end: NonNegativeFloat | None = None
    """What `entropy_weight` moves to over the run."""
    initial_std: PositiveFloat = 1.0
    """The first standard deviation of continuous actions, for a range of -1 to 1."""
    target_kl: PositiveFloat | None = None
    """Adapt the learning rate, to keep the KL divergence from a rollout's policy near this."""

    @property
    def burn_in_steps(self) -> int:
        """The burn-in of a data set's windows, which have no stored memory."""
        return self.trained_steps // 2

    @property
    def log_std_offset(self) -> float:
        return math.log(self.initial_std)

    def many_envs_defaults(self, envs: int, per_actor: int, gpu: bool) -> dict[str, Any]:
        return {f"{self.name}.batch_size": max(self.batch_size, envs * _LEAST_STEPS_PER_ENV // 8)}

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        steps = max(_USUAL_ROLLOUT, _LEAST_STEPS_PER_ENV * envs)
        return {
            f"{self.name}.rollout_steps": steps,
            f"{self.name}.batch_size": steps // _USUAL_MINIBATCHES,
        }

    def unused_keys(self) -> dict[str, str]:
        reason = f"algorithm={self.name}, which makes one update of each {self.name}.rollout_steps"
        keys = ["warmup_steps", "updates_per_step", "replay.recency"]
        unused = super().unused_keys() | dict.fromkeys(keys, reason)
        if self.target_kl:
            unused[f"{self.name}.lr_end"] = f"{self.name}.target_kl"
        return unused

    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        """Each step keeps the distribution of its action, and that action before clipping."""
        action, memories = spec.one_agent.action, self.stored_memories()
        widths = dict.fromkeys(["sample", "mean", "log_std"], action.continuous)
        widths["log_p"] = action.choices
        own = {name: ArraySpec(shape=(n,), dtype="float32") for name, n in widths.items() if n}
        needs = DataNeeds(
            window_steps=self.trained_steps,
            batch_size=max(self.batch_size // self.trained_steps, 1),
            extras=own | memories,
            first_step_extras=list(memories),
            burn_in_steps=self.burn_in_steps,
            rollouts=Rollouts(self.rollout_steps, self.max_policy_lag),
        )
        return for_team(needs, spec)
