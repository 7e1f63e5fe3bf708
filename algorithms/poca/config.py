"""POCA's settings and presets, which are mostly PPO's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat

from planfleet.algorithms.ppo.config import PPOConfig
from planfleet.algorithms.setting_rules import usual_discount
from planfleet.common.errors import InputError
from planfleet.common.memory import MemoryEstimate
from planfleet.common.settings import DERIVED
from planfleet.common.specs import TaskSpec


class POCAConfig(PPOConfig):
    """The settings under `poca`."""

    name = "poca"
    team_credit = "shared"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        preset: {key.replace("ppo.", "poca."): value for key, value in values.items()}
        | {"env.normalize": True}
        for preset, values in PPOConfig.presets.items()
        if preset != "published"
    }
    gpu_preset = "small"
    fixed_keys = (*PPOConfig.fixed_keys, "embedding_width")

    discount: Annotated[float, Field(gt=0, le=1), DERIVED] = 0.99
    """The discount of rewards. `auto`: 1 - 5 / time limit, within [0.95, 0.995], or else 0.99."""
    embedding_width: Annotated[int, Field(gt=0, multiple_of=4)] = 32
    """Width in which the critic embeds each agent, a multiple of its 4 heads of attention."""
    baseline_weight: NonNegativeFloat = 0.5
    """Weight of the baselines' squared error, beside that of the team's value."""

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        discount = {"poca.discount": usual_discount(spec.episode_steps)}
        return super().task_defaults(spec, envs) | discount

    def check_task(self, spec: TaskSpec) -> None:
        if not spec.team_size:
            raise InputError("algorithm=poca trains a team, and this task has one agent. Use ppo.")
        super().check_task(spec)

    def learning_memory(self, spec: TaskSpec) -> list[MemoryEstimate]:
        size = spec.one_agent.team_size
        each = (size + 1) * size * (8 + size) * self.embedding_width
        attention = MemoryEstimate(self.batch_size * each, "poca.batch_size, or the team's size")
        return [*super().learning_memory(spec), attention]
