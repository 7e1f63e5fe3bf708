"""SAC's settings and presets. The defaults are the paper's, `published`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from planfleet.algorithms.actor_critic.config import ActorCriticConfig
from planfleet.algorithms.setting_rules import larger_batch
from planfleet.common.protocols import DataNeeds
from planfleet.common.settings import DERIVED, Widths
from planfleet.common.specs import TaskSpec
from planfleet.common.teams import for_team

# What planfleet changes in the method. docs/concepts/sac.md gives the reason for each.
_IMPROVED = {
    "env.normalize": True,
    "replay.recency": 3.0,
    "sac.layer_norm": True,
    "sac.return_steps": 2,
    "sac.average_rate": 0.005,
    "sac.target_entropy": -0.5,
    "sac.choice_entropy_share": 0.5,
    "sac.initial_temperature": 0.1,
}
_FOR_CPUS = _IMPROVED | {
    "updates_per_step": 0.5,
    "sac.batch_size": 128,
    "sac.lr": 1e-3,
    "sac.lr_decay_after": 20_000,
    "sac.tau": 0.05,
    "sac.discount": 0.98,
}


def _size(actor: list[int], critic: list[int], steps: int) -> dict[str, Any]:
    return {"sac.actor_widths": actor, "sac.critic_widths": critic, "steps": steps}


class SACConfig(ActorCriticConfig):
    """The settings under `sac`."""

    name = "sac"
    tanh_squash = twin_q = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": _size([64] * 2, [64] * 2, 20_000) | _FOR_CPUS,
        "small": _size([128] * 2, [128] * 3, 100_000) | _FOR_CPUS,
        "large": _size([256] * 2, [512] * 3, 1_000_000) | _IMPROVED,
        "published": {"steps": 1_000_000},
    }
    gpu_preset = "large"
    fixed_keys = (*ActorCriticConfig.fixed_keys, "layer_norm", "bins")
    initial_keys = ("initial_temperature",)
    continuous_keys = ("target_entropy",)
    discrete_keys = ("choice_entropy_share",)

    actor_widths: Widths = Field(default=[256, 256])
    """Widths of the actor's hidden layers."""
    critic_widths: Widths = Field(default=[256, 256])
    """Widths of each critic's hidden layers."""
    batch_size: PositiveInt = 256
    """Steps in one update. With a memory they come in sequences."""
    lr_decay_after: PositiveInt | None = None
    """After so many gradient steps, `lr` also falls with their square root."""
    layer_norm: bool = False
    """Normalise each hidden layer's output, and keep the rows of its weights at a length of 1."""
    bins: Annotated[Annotated[int, Field(ge=2)] | None, DERIVED] = None
    """Critics predict a distribution over so many bins, which follow the range of the values.
    `auto`: 51 in planfleet's own presets, unless there is a `memory`.
    """
    average_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far the weights that act move towards the learner's in one update."""
    burn_in: NonNegativeInt = 8
    """Steps before a sequence, which refresh its stored memory and have no loss."""
    return_steps: PositiveInt = 1
    """The n of n-step returns. They are not corrected for older policies, so keep it to 5."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.005
    """How far the target critics move in one update."""
    initial_temperature: PositiveFloat = 1.0
    """The weight of entropy at first. One is learned for continuous actions, and one a branch.
    With `bins`, it is in percent of the range of values.
    """
    target_entropy: float = -1.0
    """The target entropy of each continuous action dimension."""
    choice_entropy_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """A branch's target entropy, as a share of the most that its legal choices can have."""

    @property
    def decay_after(self) -> int | None:
        return self.lr_decay_after

    @property
    def normed(self) -> bool:
        return self.layer_norm

    @property
    def value_bins(self) -> int | None:
        return self.bins

    @property
    def burn_in_steps(self) -> int:
        return self.burn_in if self.memory else 0

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        return {"warmup_steps": 1000, "sac.bins": None}

    def many_envs_defaults(self, envs: int, per_actor: int, gpu: bool) -> dict[str, Any]:
        return {"sac.batch_size": larger_batch(self.batch_size, gpu)}

    def preset_defaults(self, preset: str, spec: TaskSpec) -> dict[str, Any]:
        return {} if preset == "published" or self.memory else {"sac.bins": 51}

    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        memories = self.stored_memories()
        needs = DataNeeds(
            window_steps=self.burn_in_steps + self.trained_steps + self.return_steps - 1,
            batch_size=max(self.batch_size // self.trained_steps, 1),
            extras=memories,
            first_step_extras=list(memories),
            burn_in_steps=self.burn_in_steps,
        )
        return for_team(needs, spec)
