"""All that the roles know about an algorithm."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from planfleet.common.arrays import ArraySpec
from planfleet.common.memory import MemoryEstimate
from planfleet.common.settings import Settings
from planfleet.common.specs import TaskSpec

if TYPE_CHECKING:  # Settings are read, and refused, without the seconds that torch takes to load.
    from torch import Tensor

Tensors = dict[str, "Tensor"]
CompileMode = bool | Literal["auto"]
Precision = Literal["float32", "tf32", "bfloat16", "int8"]
STORED = "_stored"
"""In a run with a data set, a batch has this extra: whether each step comes from that."""
FIRST = "_first"
"""With `DataNeeds.burn_in_steps`, this one [1, windows]: whether a window starts its episode."""
FOLLOWED = "_followed"
"""With `DataNeeds.rollouts`, this one [1, windows]: whether the next window goes on from it."""


@dataclass(frozen=True)
class Compute:
    """Where and how a role runs its networks."""

    device: str = "cpu"
    """`cpu`, or a GPU such as `cuda`."""
    compile: CompileMode = False
    precision: Precision = "float32"
    """What its matrix products may be rounded to."""
    up_front: bool = False
    """A step is captured within its first call, so that an episode does not stall."""

    @classmethod
    def at_once(cls, device: str, precision: Precision = "float32") -> Compute:
        """For acting outside a run."""
        return cls(device, "auto", precision, up_front=True)


@dataclass(frozen=True)
class Setup:
    """The device, threads and priority that a role's process sets itself up with."""

    gpu: bool
    compile: CompileMode
    threads: int
    niceness: int = 0
    precision: Precision = "float32"


class Inputs(NamedTuple):
    """What a policy sees of a batch of environments."""

    obs: Tensors
    """[envs, frames, ...] each, oldest frame first. In the environment's types, or normalised."""
    is_first: Tensor
    """[envs], true where an episode starts: the state of those environments is stale."""
    previous_action: Tensor
    """[envs, width], as executed; zero where an episode starts."""
    legal: Tensor | None = None
    """[envs, choices], if the task masks its actions. Each branch has a legal choice."""


class Decision(NamedTuple):
    """What a policy returns for a batch of environments."""

    action: Tensor
    """[envs, width], continuous values in [-1, 1], and then a one-hot vector for each branch."""
    state: Tensors
    """What the next call is given, in the form of `initial_state`."""
    extras: Tensors
    """[envs, ...] each, stored with the step as `DataNeeds.extras` declares."""


class Batch(NamedTuple):
    """Windows of consecutive steps, [time, windows, ...], on the learner's device."""

    obs: Tensors
    """[time + 1, windows, frames, ...] each."""
    action: Tensor
    """`action[t]` leads from `obs[t]` to `obs[t + 1]`."""
    reward: Tensor
    """After `env.reward_scale` and `env.reward_clip`. With reward streams, the sum of all."""
    terminated: Tensor
    """True terminations only, never time limits."""
    mask: Tensor
    """False on the padding after an episode's end. A window's first step is always real."""
    extras: Tensors
    """What the policy stored with each step."""
    task_terminates: bool
    """Replay has seen a termination. It never turns false again."""
    legal: Tensor | None = None
    """[time + 1, windows, choices], if the task masks its actions."""
    augmented: Tensors | None = None
    """With `replay.augment`, the images of `obs` as an encoder should see them."""
    progress: float = 0.0
    """The share of the run that is done, for schedules."""
    streams: Tensors | None = None
    """With reward streams, the reward of each in `spec.streams`, times its strength, by name."""

    def seen(self) -> Tensors:
        """An encoder's input. `obs` stays clean, for what predicts it."""
        return self.obs | (self.augmented or {})


class Prediction(NamedTuple):
    """What a world model expects of a sequence of actions. Each tensor has a row for each step."""

    latents: Tensor
    """The state that the step leads to."""
    rewards: Tensor
    """A policy gives them as it learned them, and `Agent` in the environment's units."""
    values: Tensor | None
    """Q: the discounted return from the step on, with its own reward. None without a value head."""
    terminations: Tensor
    """The chance that the step terminates the episode, if no earlier one has."""
    discount: float
    """That of the values."""


Transform = Callable[[Batch, int], Batch]
"""Changes a batch at random, by the given seed."""


class Labeller(Protocol):
    """Gives batches the rewards of a run's streams, and learns those that have networks."""

    def __call__(self, batch: Batch, observed: Tensor | None) -> tuple[Batch, Tensors]:
        """Also returns scalars by tag. `observed` marks any steps for running statistics."""

    def state(self) -> Tensors: ...

    def load_state(self, state: Tensors) -> None: ...


class Policy(Protocol):
    """Acts for a batch of environments. The caller holds its state and draws its noise.

    `act` is exported by tracing, so it must not branch on a tensor's values, or take its `len`.
    """

    def initial_state(self, envs: int) -> Tensors:
        """[envs, ...] each. Their values never matter, since each episode starts afresh."""

    def noise_shapes(self, envs: int, explore: bool) -> dict[str, tuple[int, ...]]:
        """The standard normal draws that one call of `act` uses."""

    def act(self, inputs: Inputs, state: Tensors, noise: Tensors, explore: bool) -> Decision:
        """It `explore`s in training, and not in evaluations, an `Agent` or an exported file."""

    def load_weights(self, weights: Tensors) -> None:
        """Copies the weights in place, so that captured steps stay valid.

        It raises for those of another model.
        """


@runtime_checkable
class Predicting(Protocol):
    """A policy with a world model, for `Agent.imagine` and the metrics of its errors."""

    def predict(self, inputs: Inputs, state: Tensors, actions: Tensor) -> Prediction:
        """From where `act` would start, for `actions` [steps, envs, width]. It keeps gradients."""


@runtime_checkable
class Imagining(Protocol):
    """A policy that can show what its model makes of images."""

    def imagine(self, episode: Inputs, context: int) -> list[Tensors]:
        """Takes an episode's steps in place of environments, and gives two sets of images.

        One reconstructs each step. The other is predicted from `context` steps and the actions.
        """


class Updater(Protocol):
    """Learns from batches. It knows nothing of Ray, environments or replay."""

    def update(self, batch: Batch) -> Tensors:
        """One update, which for a rollout is all its epochs. Returns scalars by TensorBoard tag.

        They stay on the device. A step whose loss is not finite must be skipped, and one of the
        scalars named `loss/...` or `...grad_norm` must then not be finite.
        """

    def weights(self) -> Tensors:
        """What `Policy.load_weights` takes."""

    def load_weights(self, weights: Tensors) -> None:
        """Starts from a trained policy's weights. Call it before the first update."""

    def state(self) -> Tensors:
        """Everything needed to go on as if never stopped, random state included."""

    def load_state(self, state: Tensors) -> None:
        """Takes what `state` gave, on the CPU."""


class Rollouts(NamedTuple):
    """The batches of an on-policy method: each holds all new steps, which are used only once."""

    steps: int
    """In one rollout, over all actors."""
    max_lag: int
    """The most updates between the weights that take a step and those that learn from it."""


@dataclass(frozen=True)
class DataNeeds:
    """The data that an algorithm learns from."""

    window_steps: int
    """Consecutive steps in a window, which is the `time` of a batch."""
    batch_size: int
    """Windows in a batch."""
    extras: Mapping[str, ArraySpec] = field(default_factory=dict)
    """What the policy stores with each step. Steps of the warm-up hold zeros."""
    first_step_extras: Collection[str] = ()
    """Those of which a window holds only its first step's."""
    burn_in_steps: int = 0
    """A sampled window starts this long before the step that was drawn, or with its episode."""
    rollouts: Rollouts | None = None
    """In place of sampling, which then serves data sets alone."""


class Algorithm(Settings):
    """An algorithm's settings, and the maker of its policy and updater."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    """Named sets of defaults, by dotted key. They may set the run's own keys too."""
    cpu_preset: ClassVar[str] = "default"
    """The preset that `preset=auto` takes without a GPU."""
    gpu_preset: ClassVar[str] = "default"
    """The preset that it takes with one."""
    acting_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that may change once the policy is trained."""
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that shape the networks or the stored data, and so cannot change on resuming."""
    initial_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that only say where learning starts, and so have no effect on resuming."""
    data_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that have an effect only in a run with a data set."""
    multitask_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that shape the networks, but only in a run of several tasks."""
    image_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that have an effect only if the task has images."""
    continuous_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that have an effect only if the task has continuous actions."""
    discrete_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that have an effect only if the task has discrete actions."""
    novelty_keys: ClassVar[tuple[str, ...]] = ()
    """Fields that have an effect only with a reward stream of novelty."""
    data_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults of a run with a data set, by dotted key."""
    has_critic: ClassVar[bool] = False
    """It can keep privileged parts of the observation from its actions."""
    team_credit: ClassVar[Literal["own", "shared"] | None] = None
    """If it can train a team: whether an agent learns from its own reward, or from the team's."""

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        """Values for the fields marked `DERIVED`, and for `warmup_steps`, by dotted key.

        `envs` counts those of all actors.
        """
        return {}

    def preset_defaults(self, preset: str, spec: TaskSpec) -> dict[str, Any]:
        """Those of `task_defaults` that this preset derives in a way of its own."""
        return {}

    def many_envs_defaults(self, envs: int, per_actor: int, gpu: bool) -> dict[str, Any]:
        """What takes the place of these settings with hundreds of environments, by dotted key."""
        return {}

    def without_planner(self) -> Algorithm | None:
        """The settings that act with the policy network alone, if these plan and there is one."""
        return None

    def check_task(self, spec: TaskSpec) -> None:
        """Raises `InputError` for settings that do not suit it."""

    def implied_by(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """What should follow when `acting_keys` change from these settings, by dotted key."""
        return {}

    def unused_keys(self) -> dict[str, str]:
        """Keys that have no effect with these settings, each with the reason."""
        return {}

    def learning_memory(self, spec: TaskSpec) -> list[MemoryEstimate]:
        """The least memory that an update takes. Add that of the networks to it."""
        needs = self.data_needs(spec)
        steps = needs.rollouts.steps if needs.rollouts else needs.batch_size * needs.window_steps
        cause = "the batch's size or length, or env.frame_stack"
        return [MemoryEstimate(steps * spec.stack_values, cause)]

    def acting_memory(self, spec: TaskSpec, envs: int) -> list[MemoryEstimate]:
        """The least memory that one decision takes. Add that of the networks to it."""
        cause = "actors.envs, eval.envs or env.frame_stack"
        return [MemoryEstimate(envs * spec.stack_values, cause)]

    @abstractmethod
    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        """What each of its batches holds."""

    @abstractmethod
    def make_policy(self, spec: TaskSpec, compute: Compute) -> Policy:
        """It is given its weights before it acts."""

    @abstractmethod
    def make_updater(self, spec: TaskSpec, compute: Compute, seed: int) -> Updater:
        """The global random generators are seeded too."""


def group_of(algorithm: type[Algorithm]) -> str:
    """The name that its settings go under: that of the first complete class in its lineage."""
    lineage = (kind for kind in reversed(algorithm.__mro__) if issubclass(kind, Algorithm))
    return next(kind for kind in lineage if not inspect.isabstract(kind)).__name__.lower()
