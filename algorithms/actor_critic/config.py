"""The settings that SAC and PPO share."""

from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from planfleet.common.arrays import ArraySpec
from planfleet.common.errors import InputError
from planfleet.common.memory import MemoryEstimate
from planfleet.common.protocols import Algorithm
from planfleet.common.settings import Keys, Widths
from planfleet.common.specs import TASK, TaskSpec, parts_under

ROLES = ("actor", "critic")


def scheduled(start: float, end: float | None, progress: float) -> float:
    """On the straight line from the run's start to its end."""
    return start if end is None else start + (end - start) * progress


class ActorCriticConfig(Algorithm):
    """The settings of the networks, memory and optimiser that SAC and PPO share."""

    name: ClassVar[str]
    tanh_squash: ClassVar[bool]
    """Continuous actions pass through tanh, and their std depends on the observation."""
    twin_q: ClassVar[bool]
    """The critic is two Q functions. Otherwise it is one state value, V."""
    cpu_preset = "small"
    gpu_preset = "published"
    fixed_keys: ClassVar[tuple[str, ...]] = (
        *("actor_widths", "critic_widths", "activation", "critic_keys", "image_width"),
        *("memory", "memory_width", "attention_steps", "attention_blocks"),
    )
    data_keys = ("cloning_weight", "cloning_span")
    image_keys = ("image_width",)
    has_critic = True
    team_credit: ClassVar[Literal["own", "shared"]] = "own"

    actor_widths: Widths = Field(default=[64, 64])
    """Widths of the actor's hidden layers."""
    critic_widths: Widths = Field(default=[64, 64])
    """Widths of each critic's hidden layers."""
    activation: Literal["relu", "tanh", "elu"] = "relu"
    """The activation after each hidden layer."""
    critic_keys: Keys = None
    """The parts of the observation that critics read. By default all."""
    image_width: PositiveInt = 64
    """Features to which each image is encoded."""

    memory: Literal["lstm", "gru", "transformer"] | None = None
    """What the actor, and apart from it the critics, remember an episode with."""
    memory_width: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    """Width of the memory, a multiple of 8."""
    sequence_steps: Annotated[int, Field(ge=2)] = 16
    """Steps that a memory is trained along."""
    attention_steps: Annotated[int, Field(ge=2)] = 16
    """The latest steps that a transformer attends to."""
    attention_blocks: PositiveInt = 1
    """A transformer's depth."""

    discount: Annotated[float, Field(gt=0, le=1)] = 0.99
    """The discount of rewards, for each step."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate."""
    lr_end: NonNegativeFloat | None = None
    """What `lr` moves to over the run, linearly. By default it stays."""
    max_grad_norm: PositiveFloat | None = None
    """The norm to which gradients are clipped."""
    cloning_weight: NonNegativeFloat = 0.0
    """The actor also imitates `data.path`, at first with this share of its learning rate."""
    cloning_span: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run over which `cloning_weight` falls to zero."""

    @property
    def trained_steps(self) -> int:
        """In each window."""
        return self.sequence_steps if self.memory else 1

    @property
    def memory_state_width(self) -> int:
        width = self.memory_width
        slots = (self.attention_steps - 1) * (width + 1)
        return {"lstm": 2 * width, "gru": width, "transformer": slots, None: 0}[self.memory]

    @property
    def log_std_offset(self) -> float:
        """Added to a log std that is a parameter. As a setting, it also acts on trained weights."""
        return 0.0

    @property
    def decay_after(self) -> int | None:
        return None

    @property
    def normed(self) -> bool:
        """Whether the hidden layers have norms."""
        return False

    @property
    def value_bins(self) -> int | None:
        """The bins in which a critic predicts each value, if it does not predict a number."""
        return None

    def stored_memories(self) -> dict[str, ArraySpec]:
        """Extras: each role's state before the step."""
        state = ArraySpec(shape=(self.memory_state_width,), dtype="float32")
        return dict.fromkeys(ROLES, state) if self.memory else {}

    def critic_parts(self, spec: TaskSpec) -> list[str]:
        if self.critic_keys is None:
            return list(spec.obs)
        keys = self.critic_keys + [TASK] * bool(spec.tasks)
        return parts_under(keys, spec.obs, f"{self.name}.critic_keys")

    def check_task(self, spec: TaskSpec) -> None:
        for name in spec.obs.keys() - {*self.critic_parts(spec), *spec.unprivileged().obs}:
            raise InputError(f"{name} is privileged, but {self.name}.critic_keys leaves it out.")

    def unused_keys(self) -> dict[str, str]:
        idle = dict[str, str]()
        if self.memory != "transformer":
            keys = ["attention_steps", "attention_blocks"]
            keys += ["memory_width", "sequence_steps", "burn_in"] * (self.memory is None)
            idle |= dict.fromkeys(keys, f"memory={self.memory or 'null'}")
        if not self.cloning_weight:
            idle["cloning_span"] = "cloning_weight=0"
        return {f"{self.name}.{key}": f"{self.name}.{reason}" for key, reason in idle.items()}

    def learning_memory(self, spec: TaskSpec) -> list[MemoryEstimate]:
        needs, attended = (
            self.data_needs(spec),
            self.attention_steps * (self.memory == "transformer"),
        )
        steps = needs.batch_size * needs.window_steps
        steps = min(steps, needs.rollouts.steps) if needs.rollouts else steps
        values = steps * (2 * sum(self.actor_widths + self.critic_widths) + 8 * attended)
        layers = MemoryEstimate(values, f"{self.name}.batch_size, or the sequences' length")
        return [*super().learning_memory(spec), layers, self._weights(self.critic_widths, 4)]

    def acting_memory(self, spec: TaskSpec, envs: int) -> list[MemoryEstimate]:
        values = envs * (max(self.actor_widths, default=0) + 2 * self.memory_state_width)
        layers = MemoryEstimate(values, "the environments, or the memory's size")
        return [*super().acting_memory(spec, envs), layers, self._weights([], 1)]

    def _weights(self, critic: Widths, copies: int) -> MemoryEstimate:
        count = sum(a * b for own in (self.actor_widths, critic) for a, b in pairwise(own))
        blocks = self.attention_blocks if self.memory == "transformer" else bool(self.memory)
        count += 6 * blocks * self.memory_width**2
        return MemoryEstimate(copies * count, "the networks' widths")
