"""Settings of the environments, the actors and the evaluator."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from planfleet.actors import keywords
from planfleet.common.protocols import Precision
from planfleet.common.settings import DERIVED, Keys, Names, Settings

DEFAULT_MAX_STEPS = 1000
"""Stands for an episode's length, in a task without a time limit."""


def _check_keywords(values: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if keywords.is_tagged(values):
        raise ValueError("its names must be text")
    keywords.decoded(values)
    return values


Keywords = Annotated[dict[str, JsonValue], AfterValidator(_check_keywords)]


def _read_wrappers(value: Any) -> Any:
    entries = value if isinstance(value, list) else [] if value is None else [value]
    for entry in entries:
        given = list(entry.values()) if isinstance(entry, dict) else []
        if not isinstance(entry, str) and not (len(given) == 1 and isinstance(given[0], dict)):
            raise ValueError(
                "each must be module:Name, or with keywords {module:Name: {keyword: value}}"
            )
    return entries


Wrappers = Annotated[list[str | dict[str, Keywords]], BeforeValidator(_read_wrappers)]


def _read_bounds(value: Any) -> Any:
    return [-value, value] if isinstance(value, int | float) else value


Bounds = Annotated[
    list[float | list[float]], Field(min_length=2, max_length=2), BeforeValidator(_read_bounds)
]


class EnvConfig(Settings):
    """The settings under `env`: how an environment is built, and what is seen of it."""

    kwargs: Keywords = Field(default={})
    """Passed to the factory, to `gymnasium.make`, or to the dm_control task."""
    wrappers: Wrappers = Field(default=[])
    """Put around each environment, innermost first: `module:Name`, or `{module:Name: {k: v}}`."""
    log_keys: Names = Field(default=[])
    """Entries of a step's `info` to log as `env/NAME`, beside those in `info["log"]`."""
    action_repeat: Annotated[PositiveInt, DERIVED] = 1
    """Frames in a step; their rewards are summed. `auto`: 2 for dm_control and Meta-World, or 1."""
    action_bounds: Bounds | None = None
    """The range `[low, high]` of continuous actions, which narrows their space. Each bound is a
    number, or a list with one for each value. A single number stands for ± itself.
    """
    max_action_change: PositiveFloat | list[PositiveFloat] | None = None
    """The most that a continuous action may change from one step to the next, in its own units.
    It is one number, or a list with one for each continuous value.
    """
    max_steps: PositiveInt | None = None
    """A time limit in steps, in place of the one that the task is registered with."""
    obs: Literal["state", "pixels", "both"] = "state"
    """The environment's own observation, a rendered picture of it, or both."""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 64
    """The height and width of a rendered observation, in pixels."""
    camera: int | str | None = None
    """The number or name of the MuJoCo camera that renders. By default the task's usual one."""
    keys: Keys = None
    """The parts of a nested observation to use, such as `[wrist, arm.joints]`. By default all."""
    privileged_keys: Keys = None
    """Parts that only a critic reads. They are used whether or not `keys` names them."""
    frame_stack: Annotated[PositiveInt, DERIVED] = 1
    """Latest observations that a policy sees. `auto`: the preset's, 3 if `obs` renders, or 1."""
    normalize: bool | Literal["fixed"] = False
    """Normalise each Box of the observation that is not an image. `true` uses running statistics,
    and `fixed` uses `obs_mean` and `obs_std`.
    """
    obs_mean: dict[str, JsonValue] = Field(default={})
    """Each part's fixed mean, as a number or a list. By default the middle of its bounds."""
    obs_std: dict[str, JsonValue] = Field(default={})
    """Each part's fixed standard deviation. By default half the width of its bounds."""
    reward_scale: PositiveFloat = 1.0
    """Multiplies the rewards that are learned from. Those that are stored and logged stay raw."""
    reward_clip: PositiveFloat | None = None
    """Clips the scaled rewards to within ± this."""
    subprocess: bool = False
    """Give each environment a process, for simulators that are slow or cannot share one."""

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, JsonValue]]]:
        """Each wrapper's name and keywords."""
        return [(own, {}) if isinstance(own, str) else [*own.items()][-1] for own in self.wrappers]


class ActorsConfig(Settings):
    """The settings under `actors`: how many there are, and what each may use."""

    count: PositiveInt = 1
    """The number of actors, each of which is a process."""
    envs: Annotated[PositiveInt, DERIVED] = 4
    """Environments in each actor. `auto`: 4, a multiple of the tasks, or a VectorEnv's own size."""
    cpus: NonNegativeFloat | Literal["auto"] = "auto"
    """CPUs that Ray reserves for each, and its threads. `auto`: one thread, and none reserved."""
    gpus: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """The share of a GPU on which each plans. `auto`: equal shares of what the learner leaves."""
    precision: Precision | Literal["auto"] = "auto"
    """The precision of their matrix products. `auto`: `tf32` on a GPU, else `float32`."""
    resources: dict[str, PositiveFloat] = Field(default={})
    """Custom Ray resources that each needs, and the evaluator too."""
    timeout_seconds: PositiveFloat = 120.0
    """Silence after which one, or the evaluator, is replaced. Start-up and pacing do not count."""

    @property
    def total_envs(self) -> int:
        return self.count * self.envs


class EvalConfig(Settings):
    """The settings under `eval`: how often and how the policy is evaluated."""

    every: Annotated[PositiveInt, DERIVED] = 5000
    """Steps between evaluations. `auto`: 10 episodes' worth, within 1,000 and 5,000 for each task.
    Without `stop_at_return`, a long run is evaluated less often, down to every 25,000.
    """
    episodes: NonNegativeInt = 10
    """Episodes in an evaluation. 0 turns evaluation off."""
    envs: PositiveInt = 10
    """The most environments that an evaluation steps together."""
    max_steps: PositiveInt | None = None
    """Where an evaluation episode is cut off. By default the time limit, or 1,000 without one."""
    task: str | None = None
    """Another task with the same spaces, on which to evaluate. All of `env` applies to it too."""
    kwargs: Keywords = Field(default={})
    """Overrides of `env.kwargs` for evaluation."""
    policy_every: NonNegativeInt = 10
    """One in so many evaluations also plays without the planner. With 0, none does."""
    video: bool | Literal["auto"] = "auto"
    """Show each evaluation's first episode in TensorBoard. `auto`: if images are observed."""

    @property
    def used_envs(self) -> int:
        return min(self.envs, self.episodes)
