"""What a task's observations look like, and all else that the roles must know of a task."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from planfleet.common import nests
from planfleet.common.actions import ActionSpec
from planfleet.common.arrays import Arrays, ArraySpec, Spec, numbers
from planfleet.common.errors import InputError, nearest

STATE = "state"
"""The name of the observation of a task that has only one."""
MASK = "_mask"
"""Under this name the legal choices travel with an observation, and are stored with it."""
TASK = "_task"
"""In a run of several tasks, this part of the observation is the task's number."""
ACHIEVED_GOAL, DESIRED_GOAL = "achieved_goal", "desired_goal"
"""The parts of a goal-conditioned observation, as Gymnasium-Robotics names them."""
ALIVE = "_alive"
"""In a team's observation, [agents]: who acts next, or would have but for a time limit."""
TERMINATED, REWARDS, GROUP_REWARD = "_terminated", "_rewards", "_group_reward"
"""With it comes what the step before did: who terminated, and what each and the group earned."""
EXTRINSIC = "extrinsic"
"""The stream of the environment's own reward."""
JOINED = "task"
"""What a planner calls several streams that are no novelty, since it predicts them as one."""


def parts_under(keys: Sequence[str], names: Collection[str], setting: str) -> list[str]:
    """The names that these keys select, in their own order."""

    def selects(key: str, name: str) -> bool:
        return name == key or name.startswith(f"{key}.")

    for key in keys:
        if not any(selects(key, name) for name in names):
            raise InputError(
                f"{setting} names {key}, which the observation lacks. Did you mean "
                f"{nearest(key, names or [key])}? It has: {', '.join(names)}."
            )
    return [name for name in names if any(selects(key, name) for key in keys)]


class ObsSpec(ArraySpec):
    """A part of the observation that holds no others."""

    kind: Literal["box", "image", "discrete", "binary"] = "box"
    place: nests.Place = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The range of each discrete value, or of a whole image."""
    channels_last: bool = False
    """Whether an image's channels come last. Otherwise its height and width do."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """The statistics of each value of a box, if they are fixed."""
    privileged: bool = False
    """Only critics read it, so a trained policy acts without it."""

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        return self.shape[-3:-1] if self.channels_last else self.shape[-2:]

    @property
    def form(self) -> str:
        """All that two such parts must agree on. Boxes may differ in type and bounds."""
        detail = {"image": f" in {self.dtype}", "discrete": f" from {self.low} to {self.high}"}
        return f"{self.kind} of shape {self.shape}{detail.get(self.kind, '')}"

    def read(self, value: Any, leading: tuple[int, ...]) -> np.ndarray:
        """A copy in the right type. Raises what is wrong with it, as the end of a sentence."""
        given = numbers(value, leading + self.shape)
        if given.dtype == self.dtype:
            array = given.copy()
        else:
            with np.errstate(all="ignore"):
                array = given.astype(self.dtype)
        if array.dtype.kind == "f":
            if not np.isfinite(array).all():
                raise ValueError("is not finite")
        elif given.dtype != array.dtype and (given != array).any():
            raise ValueError(f"has values that {self.dtype} cannot hold")
        if self.kind == "discrete":
            flat = array.reshape(*leading, -1)
            if ((flat < self.low) | (flat > self.high)).any():
                raise ValueError("is outside its space")
        return array


Factors = list[float] | list[list[float]]
"""One for each value, or a matrix whose rows give the new values."""


class Symmetry(Spec):
    """What mirroring a task does. It also mirrors the width of every image."""

    obs: dict[str, Factors]
    action: Factors
    """On the algorithm's form."""


class StreamSpec(Spec):
    """What an algorithm must know of a reward stream."""

    name: str = EXTRINSIC
    strength: float = 1.0
    discount: float | None = None
    """None for the algorithm's own."""
    is_novelty: bool = False


class TeamSpec(Spec):
    """The agents of a task that has several."""

    agents: dict[str, int]
    """All that may take part, by name, each with the number of its kind among `member.tasks`."""
    member: "TaskSpec"
    """Any one of them. Where their spaces differ, it is the joint task of their kinds."""
    masks: dict[str, bool]
    """Whether an agent comes with action masks, for those that a trial of the task has met."""


class TaskSpec(Spec):
    """A task's spaces, and all else that the roles must know of it."""

    obs: dict[str, ObsSpec]
    """Each part's `shape`, `dtype`, `size` and `kind`: `box`, `image`, `discrete` or `binary`."""
    action: ActionSpec
    """Its `width` is `continuous` values, and then `choices` in all of its discrete `branches`."""
    episode_steps: int | None
    """The time limit, where one is known."""
    step_seconds: float | None = None
    """How long a video shows a step: `control_seconds`, or else by the rate of rendering."""
    control_seconds: float | None = None
    """The time from one decision to the next, where the environment states its own."""
    frame_stack: int = 1
    """The latest observations that a policy sees."""
    masked: bool = False
    """Each observation comes with a mask of the legal choices."""
    mask_method: bool = False
    """It is `action_masks()` that gives them."""
    running_statistics: bool = False
    """Boxes are normalised by statistics that are learned."""
    reward_scale: float = 1.0
    reward_clip: float | None = None
    streams: tuple[StreamSpec, ...] = Field(default=(), exclude_if=operator.not_)
    """The reward streams that are on, unless that is the extrinsic one alone at a strength of 1."""
    max_action_change: tuple[float, ...] = ()
    """If there is a limit, that of each continuous value, on the scale of [-1, 1]."""
    batched: bool = False
    """One simulator steps many environments."""
    takes_tensors: bool = False
    """That one's actions must be torch's, on the device of its observations."""
    batch_size: int | None = None
    """How many, if it cannot be told."""
    draws_itself: bool = False
    """It observes images, but `render()` shows it better."""
    symmetry: Symmetry | None = None
    computes_rewards: bool = False
    """It has a `compute_reward`, for any goal."""
    tasks: dict[str, "TaskSpec"] = Field(default={})
    """The tasks that a joint task holds, in order. `multitask.py` makes one."""
    among: tuple["TaskSpec", str] | None = None
    """The joint task that its policy was trained on, and its own name there."""

    team: TeamSpec | None = Field(default=None, exclude_if=operator.not_)
    """With it, the observation's parts and the action hold all agents'. `teams.py` makes one."""
    team_size: int = Field(default=0, exclude_if=operator.not_)
    """The most agents in the team of which this is a member."""

    @property
    def one_agent(self) -> "TaskSpec":
        """The task as the networks see it."""
        if self.team is None:
            return self
        return self.team.member.model_copy(update={"streams": self.streams})

    @property
    def observed(self) -> dict[str, ArraySpec]:
        """All that is kept of one moment: the observation's parts, and any mask."""
        mask = {MASK: ArraySpec(shape=(self.action.choices,), dtype="bool")} if self.masked else {}
        return {**self.obs, **mask}

    @property
    def stack_values(self) -> int:
        """The number of values that a policy sees at one step."""
        return self.frame_stack * sum(part.size for part in self.obs.values())

    @property
    def images(self) -> dict[str, ObsSpec]:
        """The parts of the observation that are images."""
        return {name: part for name, part in self.obs.items() if part.kind == "image"}

    @property
    def raw_boxes(self) -> list[str]:
        """The parts that reach the networks in the environment's own units."""
        boxes = {name: part for name, part in self.obs.items() if part.kind == "box"}
        return [name for name, part in boxes.items() if not (self.running_statistics or part.mean)]

    @property
    def all_streams(self) -> tuple[StreamSpec, ...]:
        """The extrinsic one is the first, if it is on."""
        return self.streams or (StreamSpec(),)

    @property
    def novelty_streams(self) -> list[StreamSpec]:
        return [own for own in self.streams if own.is_novelty]

    @property
    def task_streams(self) -> list[StreamSpec]:
        """Those that are no novelty."""
        return [own for own in self.all_streams if not own.is_novelty]

    @property
    def extrinsic_strength(self) -> float:
        return sum(own.strength for own in self.all_streams if own.name == EXTRINSIC)

    @property
    def reward_unit(self) -> float:
        """What a world model predicts for a reward of 1 from the environment."""
        return self.reward_scale * (self.extrinsic_strength or 1)

    def limited(self, most: float | list[float] | None) -> "TaskSpec":
        """With that `env.max_action_change`."""
        layout, count = self.action.layout, self.action.continuous
        if most is None:
            return self.model_copy(update={"max_action_change": ()})
        if not count or (isinstance(most, list) and len(most) != count):
            raise InputError(
                f"env.max_action_change={most} does not suit {count} continuous action values."
            )
        steps = np.where(layout.whole, np.floor(most), most)
        scaled = steps / np.where(layout.radius > 0, layout.radius, 1)
        return self.model_copy(update={"max_action_change": tuple(scaled.tolist())})

    def unprivileged(self) -> "TaskSpec":
        """As a trained policy sees it."""
        obs = {name: part for name, part in self.obs.items() if not part.privileged}
        return self.model_copy(update={"obs": obs})

    def as_in(self, trained: "TaskSpec") -> "TaskSpec":
        """With a policy's own fixed statistics and streams, and its place among other tasks."""
        kept = ("obs", "running_statistics", "streams", "among", "team")
        return self.model_copy(update={field: getattr(trained, field) for field in kept})

    def masked_as(self, trained: "TaskSpec") -> "TaskSpec":
        """A policy that was trained without the masks of `action_masks()` stays without them."""
        if trained.masked or not self.mask_method:
            return self
        tasks = {name: own.masked_as(trained) for name, own in self.tasks.items()}
        return self.model_copy(update={"masked": False, "mask_method": False, "tasks": tasks})

    def split_obs(self, obs: Any, leading: tuple[int, ...] = ()) -> Arrays:
        """An environment's observation as named copies. Raises for one that cannot be used."""
        arrays = {}
        for name, part in self.obs.items():
            try:
                value = nests.pick(obs, part.place)
            except (LookupError, TypeError):
                raise ValueError(f"the observation lacks {name}") from None
            try:
                arrays[name] = part.read(value, leading)
            except ValueError as error:
                whose = f"the observation's {name}" if part.place else "the observation"
                raise ValueError(f"{whose} {error}") from None
        return arrays

    def join_obs(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """The inverse of `split_obs`."""
        return nests.assemble((part.place, arrays[name]) for name, part in self.obs.items())
