"""Replay's settings, and the memory that they take."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from planfleet.common.arrays import ArraySpec
from planfleet.common.errors import InputError
from planfleet.common.machine import memory_bytes
from planfleet.common.protocols import DataNeeds, Rollouts
from planfleet.common.settings import DERIVED, Settings
from planfleet.common.specs import ACHIEVED_GOAL, DESIRED_GOAL, TaskSpec
from planfleet.replay.pacing import MOST_CHUNK_STEPS

_USUAL_CAPACITY = 1_000_000
_MODEST_BYTES = 2 * 10**9
_ROLLOUTS_KEPT = 8


class ReplayConfig(Settings):
    """The settings under `replay`."""

    capacity: Annotated[int, Field(ge=2, lt=2**31), DERIVED] = _USUAL_CAPACITY
    """Rows in the replay buffer: one for each step, and one more for each episode. `auto`: 1M, or
    fewer for a short run with large observations, plus the rows of any data set.
    """
    recency: Annotated[float, Field(ge=1, le=10)] = 1.0
    """How much sampling favours new steps. 1 is uniform, and with r, half of a batch comes from the
    newest 1/2^r of replay. With a data set, the default is 1 in every preset.
    """
    hindsight: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of windows whose goal is replaced by one that their episode later achieved."""
    symmetry: bool = False
    """Mirror half of each batch's windows, by the symmetry that the task declares."""
    augment: list[Literal["shift", "translate", "cutout", "grey", "jitter"]] = Field(default=[])
    """Random changes to the images that an encoder is trained on, in this order."""

    @field_validator("augment", mode="before")
    @classmethod
    def _read_names(cls, value: Any) -> Any:
        """`a,b` is a list too."""
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    def check_hindsight(self, task: str, spec: TaskSpec, needs: DataNeeds, repeat: int) -> None:
        if not self.hindsight:
            return
        achieved, desired = (spec.obs.get(name) for name in (ACHIEVED_GOAL, DESIRED_GOAL))
        for applies, need in [
            (spec.tasks, "a run of one task"),
            (spec.team, "a task of one agent, and no team"),
            (needs.rollouts or needs.extras, "TD-MPC2, PlaNet, or SAC without a memory"),
            (
                not achieved or not desired or achieved.shape != desired.shape,
                f"an observation with an {ACHIEVED_GOAL} and a {DESIRED_GOAL} of one shape, and "
                f"that of {task} has {', '.join(spec.obs)}",
            ),
            (not spec.computes_rewards, f"a compute_reward method, which {task} lacks"),
            (repeat > 1, "env.action_repeat=1, since the frames within a step are not stored"),
        ]:
            if applies:
                raise InputError(f"replay.hindsight needs {need}.")

    def check_transforms(self, task: str, spec: TaskSpec, needs: DataNeeds) -> None:
        if self.symmetry and needs.extras:
            raise InputError(
                "replay.symmetry=true cannot mirror what this policy stores with each step, such "
                "as its memory or its actions' log-probabilities."
            )
        if self.symmetry and spec.symmetry is None:
            raise InputError(
                f"replay.symmetry=true needs one task with a mirror_symmetry, and {task} has none."
            )
        if self.augment and not spec.images:
            raise InputError(f"replay.augment has no effect: {task} observes no image.")


class DataSetShare(NamedTuple):
    """What replay must know of a run's data sets."""

    share: float
    """Their share of each batch. With none, their steps join the ring and are evicted from it."""
    rows: int
    """The places that they take beside the ring."""


def default_capacity(steps: int, spec: TaskSpec, needs: DataNeeds, envs: int) -> int:
    """A short run with images is not refused for memory that it would never fill."""
    if needs.rollouts:
        least = least_capacity(needs.rollouts, spec, envs)
        return max(_ROLLOUTS_KEPT * needs.rollouts.steps, least)
    seen_bytes = sum(array.nbytes for array in (*spec.observed.values(), *needs.extras.values()))
    return min(max(_MODEST_BYTES // seen_bytes, steps + steps // 10, 2), _USUAL_CAPACITY)


def least_capacity(rollouts: Rollouts, spec: TaskSpec, envs: int) -> int:
    """For a rollout and a half, and a turn of every actor with its earlier frames.

    A step that is a whole episode takes two rows.
    """
    return 3 * rollouts.steps + 2 * envs * (MOST_CHUNK_STEPS + spec.frame_stack)


def columns(spec: TaskSpec, extras: Mapping[str, ArraySpec]) -> dict[str, ArraySpec]:
    """One row of replay: an observation, and the step that led to it."""
    scalars = {"reward": "float64"} | dict.fromkeys(["version", "back", "ahead"], "int32")
    scalars |= dict.fromkeys(["first", "terminated", "truncated"], "bool")
    return {
        **{f"obs/{name}": array for name, array in spec.observed.items()},
        **{f"extras/{name}": array for name, array in extras.items()},
        "action": spec.action,
        **{name: ArraySpec(shape=(), dtype=dtype) for name, dtype in scalars.items()},
    }


def row_bytes(spec: TaskSpec, extras: Mapping[str, ArraySpec]) -> int:
    return sum(array.nbytes for array in columns(spec, extras).values())


def check_fits(capacity: int, row: Mapping[str, ArraySpec]) -> None:
    """Refuses a replay that would outgrow this machine, which would only show hours into a run."""
    each = sum(array.nbytes for array in row.values())
    memory = memory_bytes()
    if capacity * each > memory:
        raise InputError(
            f"replay.capacity={capacity:,} needs {capacity * each / 1e9:.1f} GB "
            f"({each:,} bytes a step); this machine has {memory / 1e9:.1f} GB. "
            f"Try replay.capacity={memory // 2 // each}."
        )
