"""Settings of the environments, the actors and the evaluator."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from planfleet.common.protocols import Precision
from planfleet.common.settings import DERIVED, Settings


class EnvConfig(Settings):
    kwargs: dict[str, JsonValue] = Field(default={})
    """Passed to the factory, to `gymnasium.make`, or to the dm_control task."""
    action_repeat: Annotated[PositiveInt, DERIVED] = 1
    """Frames in a step; their rewards are summed. `auto`: 2 for dm_control, else 1."""
    max_steps: PositiveInt | None = None
    """A time limit in steps, in place of the one that the task is registered with."""
    frame_stack: PositiveInt = 1
    """How many of the latest observations the policy sees."""
    subprocess: bool = False
    """Give each environment a process, for simulators that are slow or cannot share one."""


class ActorsConfig(Settings):
    count: PositiveInt = 1
    """Actors, each a process."""
    envs: PositiveInt = 4
    """Environments in each actor. One call of the policy serves them all."""
    cpus: NonNegativeFloat | Literal["auto"] = "auto"
    """CPUs that Ray reserves for each, and its threads. `auto`: one thread, and none reserved."""
    gpus: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The share of a GPU on which each plans. `auto`: equal shares of what the learner leaves."""
    precision: Precision = "float32"
    """Of their matrix products. `int8` (CPUs) and `bfloat16` are approximate, for wide models."""
    resources: dict[str, PositiveFloat] = Field(default={})
    """Custom Ray resources that each needs, and the evaluator too."""
    timeout_seconds: PositiveFloat = 120.0
    """Silence after which one, or the evaluator, is replaced. Start-up and pacing do not count."""

    @property
    def total_envs(self) -> int:
        return self.count * self.envs


class EvalConfig(Settings):
    every: Annotated[PositiveInt, DERIVED] = 5000
    """Steps between evaluations. `auto`: 10 episodes' worth up to 5,000; more in long runs."""
    episodes: NonNegativeInt = 10
    """Episodes in an evaluation. 0 turns evaluation off."""
    envs: PositiveInt = 10
    """The most environments that an evaluation steps together."""
    max_steps: PositiveInt | None = None
    """Where an evaluation episode is cut off. By default the time limit, or 1,000 without one."""
    kwargs: dict[str, JsonValue] = Field(default={})
    """Overrides of `env.kwargs` for evaluation."""

    @property
    def used_envs(self) -> int:
        return min(self.envs, self.episodes)
