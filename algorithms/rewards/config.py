"""The settings under `rewards`, and the base of a stream's."""

from __future__ import annotations

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from planfleet.common.settings import Keys, Settings, Widths, fields_by_key
from planfleet.common.specs import EXTRINSIC, JOINED, TASK, TaskSpec, parts_under

if TYPE_CHECKING:
    from planfleet.algorithms.rewards.model import RewardModel

BUILT_IN = ("curiosity", "rnd", "gail")


class RewardStream(Settings):
    """A reward stream's settings, and the maker of its `RewardModel`."""

    is_novelty: ClassVar[bool] = False
    """Its values go on past a termination, and planners leave it out unless they explore."""
    needs_demonstrations: ClassVar[bool] = False
    """Its loss is given steps of `data.path`, apart from the run's own."""
    normalizes: ClassVar[bool] = False
    """It sees boxes with zero mean and unit variance, and not in the environment's units."""

    strength: NonNegativeFloat = 1.0
    """Multiplies its reward. At 0 the stream is off."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """The discount of its value. A planner takes its own for a stream that is no novelty."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate."""
    batch_size: PositiveInt = 128
    """Steps in one gradient step, drawn from the algorithm's batch."""
    epochs: PositiveInt = 3
    """Passes over each rollout of an on-policy algorithm. Others make one step in each update."""

    @abstractmethod
    def make_model(self, spec: TaskSpec) -> RewardModel:
        """The global random generators are seeded, and new tensors are on the learner's device."""


class _BuiltIn(RewardStream):
    """The settings that planfleet's own streams share."""

    normalizes = True
    name: ClassVar[str]
    fixed_keys: ClassVar[tuple[str, ...]] = ("widths", "keys")

    strength: NonNegativeFloat = 0.0
    """Multiplies its reward. At 0 the stream is off."""
    widths: Widths = Field(default=[128, 128], min_length=1)
    """Widths of its network's layers."""
    keys: Keys = None
    """The parts of the observation that it reads. By default all."""

    def seen(self, spec: TaskSpec) -> TaskSpec:
        """The task with only the parts that it reads."""
        if self.keys is None:
            return spec
        keys = self.keys + [TASK] * bool(spec.tasks)
        parts = parts_under(keys, spec.obs, f"rewards.{self.name}.keys")
        return spec.model_copy(update={"obs": {name: spec.obs[name] for name in parts}})


class CuriosityConfig(_BuiltIn):
    """The settings under `rewards.curiosity`."""

    name, is_novelty = "curiosity", True

    def make_model(self, spec: TaskSpec) -> RewardModel:
        from planfleet.algorithms.rewards.curiosity import Curiosity

        return Curiosity(self.seen(spec), self.widths, most=1 / self.strength)


class RNDConfig(_BuiltIn):
    """The settings under `rewards.rnd`."""

    name, is_novelty = "rnd", True

    widths: Widths = Field(default=[64, 64, 64], min_length=1)
    """Widths of its network's layers."""
    lr: PositiveFloat = 1e-4
    """Adam's learning rate."""

    def make_model(self, spec: TaskSpec) -> RewardModel:
        from planfleet.algorithms.rewards.rnd import RND

        return RND(self.seen(spec), self.widths)


class GAILConfig(_BuiltIn):
    """The settings under `rewards.gail`."""

    name, needs_demonstrations = "gail", True
    fixed_keys = (*_BuiltIn.fixed_keys, "actions", "bottleneck")

    actions: bool = False
    """The discriminator also sees each step's action, and whether that terminates."""
    penalty_weight: NonNegativeFloat = 10.0
    """Weight of the gradient penalty."""
    bottleneck: bool = False
    """The discriminator decides from a noisy code, whose information is held to half a nat."""

    def make_model(self, spec: TaskSpec) -> RewardModel:
        from planfleet.algorithms.rewards.gail import GAIL

        options = self.actions, self.penalty_weight, self.bottleneck
        return GAIL(self.seen(spec), self.widths, *options)


class ExtrinsicConfig(Settings):
    """The settings under `rewards.extrinsic`."""

    strength: NonNegativeFloat = 1.0
    """Multiplies the environment's reward, after `env.reward_scale` and `env.reward_clip`."""


class RewardsConfig(Settings):
    """The settings under `rewards`: the streams whose sum a run learns to earn."""

    extrinsic: ExtrinsicConfig = ExtrinsicConfig()
    curiosity: CuriosityConfig = CuriosityConfig()
    rnd: RNDConfig = RNDConfig()
    gail: GAILConfig = GAILConfig()
    own: dict[str, dict[str, JsonValue]] = Field(default={})
    """Streams of your own, by name. Each has its class as `stream`, and any of its settings."""

    @field_validator("own")
    @classmethod
    def _check_own(cls, own: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, given in own.items():
            if not re.fullmatch(r"[a-zA-Z]\w*", name, re.ASCII):
                raise ValueError(f"a name has letters, digits and _, and {name!r} is none")
            if name in (EXTRINSIC, JOINED, *BUILT_IN):
                raise ValueError(f"the name {name} is taken")
            if not isinstance(given.get("stream"), str):
                raise ValueError(f"name its class, with rewards.own.{name}=module:Class")
        return own

    @model_validator(mode="after")
    def _check_any(self) -> Self:
        if not (self.extrinsic.strength or self.built_in or self.own):
            raise ValueError(
                "rewards.extrinsic.strength=0 leaves nothing to learn from. Give another stream a "
                "strength, such as rewards.gail.strength=1"
            )
        return self

    @property
    def built_in(self) -> dict[str, _BuiltIn]:
        """Those that are on."""
        return {name: own for name in BUILT_IN if (own := getattr(self, name)).strength}

    def fixed_values(self) -> dict[str, Any]:
        """The settings that the streams' networks depend on, by key."""
        return {
            f"rewards.{name}.{key}": getattr(stream, key)
            for name, stream in self.built_in.items()
            for key in stream.fixed_keys
        }

    def unused_keys(self) -> dict[str, str]:
        return {
            key: f"rewards.{name}.strength=0"
            for name in BUILT_IN
            for key in fields_by_key(type(getattr(self, name)), f"rewards.{name}.")
            if name not in self.built_in and not key.endswith(".strength")
        }
