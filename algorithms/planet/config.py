"""PlaNet's settings and presets. The defaults are the paper's, `published`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from planfleet.algorithms.setting_rules import (
    FEWEST_CANDIDATES,
    affordable_candidates,
    check_light_batch,
    check_order,
    kept_shares,
)
from planfleet.common.protocols import Algorithm, DataNeeds
from planfleet.common.specs import TaskSpec

_VALUE_KEYS = ("value_weight", "value_trains_model", "discount", "tau")
_LEAST_SIDE = 32
_ONE_FRAME = {"env.frame_stack": 1}


def _size(belief: int, state: int, hidden: int) -> dict[str, Any]:
    return {
        "planet.belief_width": belief,
        "planet.state_width": state,
        "planet.hidden_width": hidden,
    }


# Our own choices, for runs of minutes. docs/concepts/planet.md says how they were tuned.
_FOR_CPUS = _ONE_FRAME | {
    "updates_per_step": 0.5,
    "replay.recency": 3.0,
    "planet.convolutions": "light",
    "planet.bit_depth": None,
    "planet.window_steps": 15,
    "planet.batch_size": 16,
    "planet.image_weight": 10.0,
    "planet.vector_weight": 100.0,
    "planet.reward_weight": 10.0,
    "planet.free_nats": 0.5,
    "planet.value": True,
    "planet.value_weight": 100.0,
    "planet.discount": 0.98,
    "planet.tau": 0.05,
    "planet.horizon": 4,
    "planet.candidates": 64,
    "planet.elites": 8,
    "planet.iterations": 3,
    "planet.warm_start": True,
    "planet.sample_states": False,
}


class PlaNetConfig(Algorithm):
    """The settings under `planet`."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": _size(32, 8, 32) | _FOR_CPUS | {"steps": 20_000},
        "small": _size(64, 16, 64) | _FOR_CPUS | {"steps": 50_000},
        "published": _ONE_FRAME | {"updates_per_step": 0.2},
    }
    cpu_preset = "small"
    gpu_preset = "published"
    acting_keys = (
        *("horizon", "iterations", "candidates", "elites", "warm_start", "sample_states"),
        *("explore_std", "choice_floor", "action_change_weight", "evaluate_with_novelty"),
    )
    fixed_keys = "belief_width", "state_width", "hidden_width", "convolutions", "bit_depth", "value"
    image_keys = ("convolutions", "bit_depth", "image_weight")
    continuous_keys = ("action_change_weight",)
    novelty_keys = ("evaluate_with_novelty",)
    discrete_keys = ("choice_floor",)

    belief_width: Annotated[int, Field(gt=0, multiple_of=8)] = 200
    """Width of the deterministic state h, a multiple of 8."""
    state_width: PositiveInt = 30
    """Width of the stochastic state s."""
    hidden_width: PositiveInt = 200
    """Width of every hidden layer that is no convolution."""
    convolutions: Literal["published", "light"] = "published"
    """The size of each image's encoder and decoder."""
    bit_depth: Annotated[int, Field(ge=1, le=8)] | None = 5
    """Bits that images of 32 × 32 or more keep, with noise in place of the rest. `null`: all."""

    window_steps: PositiveInt = 49
    """Steps in a training window, which has one more observation."""
    batch_size: PositiveInt = 50
    """Windows in one update."""
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""
    max_grad_norm: PositiveFloat = 1000.0
    """The norm to which gradients are clipped."""
    image_weight: NonNegativeFloat = 1.0
    """Weight of half the squared error of images, summed over their values in [-0.5, 0.5]."""
    vector_weight: NonNegativeFloat = 1.0
    """Weight of half the squared error of the parts of the observation that are not images."""
    reward_weight: NonNegativeFloat = 1.0
    """Weight of half the squared error of the reward."""
    kl_weight: NonNegativeFloat = 1.0
    """Weight of the KL divergence of the posterior from the prior."""
    free_nats: NonNegativeFloat = 3.0
    """A step's divergence costs nothing up to this."""
    continuation_weight: NonNegativeFloat = 1.0
    """Weight of the loss that predicts terminations, which starts with the first."""

    value: bool = False
    """Learn the value of the stored actions, and score a plan's last action by it."""
    value_weight: NonNegativeFloat = 1.0
    """Weight of the value's squared error, in units of a reward: (1 - `discount`) × value."""
    value_trains_model: bool = False
    """Let the value loss shape the state too."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """The discount of values, and of the rewards in a plan that ends in one."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01
    """How far the target value moves in one update."""

    horizon: PositiveInt = 12
    """Steps in a plan."""
    iterations: PositiveInt = 10
    """Iterations of a plan."""
    candidates: PositiveInt = 1000
    """Action sequences scored in each iteration."""
    elites: PositiveInt = 100
    """The best candidates, to which the next iteration is fitted."""
    warm_start: bool = False
    """Centre a plan's first candidates on the rest of the last plan, and not on zero."""
    sample_states: bool = True
    """A plan draws its states from the prior. `false` takes their means."""
    action_change_weight: NonNegativeFloat = 0.0
    """A plan's score loses this times the squared changes of its continuous actions, in [-1, 1]."""
    evaluate_with_novelty: bool = False
    """Plans seek the novelty of `rewards` also in evaluations, agents and exported files."""
    explore_std: NonNegativeFloat = 0.3
    """The standard deviation of the noise that is added to actions in training."""
    choice_floor: PositiveFloat = 0.1
    """The probability that a plan spreads evenly over the choices of each discrete branch. It acts
    like the ε of ε-greedy exploration.
    """

    @model_validator(mode="after")
    def _check_planner(self) -> Self:
        check_order(self, "planet", [("elites", "candidates")])
        if self.value and self.window_steps < 2:
            raise ValueError(
                "planet.value needs planet.window_steps of 2 or more, for a next action"
            )
        return self

    def reduced_images(self, spec: TaskSpec) -> dict[str, int]:
        """The bits that they keep, by name. A small one is likely a grid of codes: it keeps all."""
        bits, images = self.bit_depth, spec.images.items()
        return {name: bits for name, part in images if bits and min(part.sides) >= _LEAST_SIDE}

    def check_task(self, spec: TaskSpec) -> None:
        check_light_batch(self, "planet", spec)

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        return {"warmup_steps": 5 * (spec.episode_steps or 200)}

    def many_envs_defaults(self, envs: int, per_actor: int, gpu: bool) -> dict[str, Any]:
        candidates = affordable_candidates(self.candidates, per_actor, gpu) or FEWEST_CANDIDATES
        found = {"planet.candidates": candidates}
        return found | self.implied_by(found)

    def implied_by(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return kept_shares(self, "planet", changes, ["elites"])

    def unused_keys(self) -> dict[str, str]:
        return {} if self.value else {f"planet.{key}": "planet.value=false" for key in _VALUE_KEYS}

    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        return DataNeeds(self.window_steps, self.batch_size)
