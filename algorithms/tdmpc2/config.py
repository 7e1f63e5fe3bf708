"""TD-MPC2's settings and presets. The defaults are the paper's single-task model, `5m`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from planfleet.algorithms.setting_rules import (
    affordable_candidates,
    check_light_batch,
    check_order,
    kept_shares,
    larger_batch,
    usual_discount,
)
from planfleet.algorithms.tdmpc2.hooks import Hooks
from planfleet.common.errors import InputError
from planfleet.common.protocols import DataNeeds
from planfleet.common.settings import DERIVED
from planfleet.common.specs import TaskSpec

Fraction = Annotated[float, Field(gt=0, le=1)]

_DEVIATION_KEYS = ("deviation_weight", "exploring_deviation_weight")
_EXPLORING_KEYS = ("policy_share", "exploring_deviation_weight")
_PLANNER_KEYS = (
    *("candidates", "policy_candidates", "elites", "iterations"),
    *("temperature", "min_std", "max_std", "choice_floor", "survival"),
    *("disagreement_weight", "follow_policy", "deviation_weight"),
    *("action_change_weight", "act_by_mean", "evaluate_with_novelty"),
)


def _size(encoder: int, depth: int, hidden: int, latent: int, heads: int) -> dict[str, Any]:
    return {
        "tdmpc2.encoder_width": encoder,
        "tdmpc2.encoder_depth": depth,
        "tdmpc2.hidden_width": hidden,
        "tdmpc2.latent_width": latent,
        "tdmpc2.q_heads": heads,
    }


def _vector_width(spec: TaskSpec) -> int:
    """Of an observation without images, whose discrete values become one-hot."""
    discrete = [part for part in spec.obs.values() if part.kind == "discrete"]
    more = sum(sum(part.high) - sum(part.low) for part in discrete)
    return spec.stack_values + spec.frame_stack * int(more)


_DISCOUNT_WARMUP = 60_000
_MOST_SKIPPED_VALUES = 512
"""A wider observation would make the skip connection most of every network's arithmetic."""
_MOST_CHEAP_VALUES = 48
"""With a wider one, a CPU's time is better spent on more updates than on predicting further."""

# What planfleet changes in the method. docs/concepts/tdmpc2.md gives the reason for each.
_IMPROVED = {
    "env.normalize": True,
    "replay.recency": 3.0,
    "tdmpc2.return_steps": 3,
    "tdmpc2.consistency_weight": 2.0,
    "tdmpc2.adaptive_bins": True,
    "tdmpc2.unit_weights": True,
    "tdmpc2.average_rate": 0.005,
    "tdmpc2.target_entropy": -0.5,
    "tdmpc2.entropy_weight": 2e-3,
    "tdmpc2.dropout": 0.0,
    "tdmpc2.follow_policy": True,
    "tdmpc2.temperature": 1.0,
    "tdmpc2.survival": "probability",
}
_FOR_CPUS = _IMPROVED | {
    "updates_per_step": 0.5,
    "tdmpc2.convolutions": "light",
    "tdmpc2.embedding_width": 16,
    "tdmpc2.bins": 51,
    "tdmpc2.policy_horizon": 0,
    "tdmpc2.batch_size": 128,
    "tdmpc2.lr": 1e-3,
    "tdmpc2.lr_decay_after": 20_000,
    "tdmpc2.encoder_lr_scale": 1.0,
    "tdmpc2.tau": 0.05,
    "tdmpc2.candidates": 48,
    "tdmpc2.policy_candidates": 8,
    "tdmpc2.elites": 6,
    "tdmpc2.iterations": 2,
}


class TDMPC2Config(Hooks):
    """The settings under `tdmpc2`."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": _size(64, 2, 64, 32, 2) | _FOR_CPUS | {"steps": 20_000},
        "small": _size(128, 2, 96, 64, 2) | _FOR_CPUS | {"steps": 50_000},
        "large": _size(256, 2, 512, 512, 5) | _IMPROVED,
        "1m": _size(256, 2, 384, 128, 2),
        "5m": _size(256, 2, 512, 512, 5),
        "19m": _size(1024, 3, 1024, 768, 5),
        "48m": _size(1792, 4, 1792, 768, 5),
        "317m": _size(4096, 5, 4096, 1376, 8),
    }
    cpu_preset = "small"
    gpu_preset = "large"
    acting_keys = ("plan", "horizon", *_PLANNER_KEYS)
    fixed_keys = (
        *("encoder_width", "encoder_depth", "hidden_width", "latent_width", "q_heads", "bins"),
        *("convolutions", "skip_connection", "adaptive_bins", "unit_weights", "discount_warmup"),
    )
    data_keys = ("cloning_weight",)
    multitask_keys = ("embedding_width",)
    image_keys = ("convolutions", "image_shift")
    continuous_keys = ("target_entropy", "action_change_weight")
    novelty_keys = ("evaluate_with_novelty",)
    discrete_keys = ("choice_entropy_weight", "choice_floor", "legality_weight")

    encoder_width: PositiveInt = 256
    """Width of the encoder's hidden layers."""
    encoder_depth: Annotated[int, Field(ge=2)] = 2
    """Layers in the encoder."""
    convolutions: Literal["published", "light"] = "published"
    """The size of each image's encoder. `light` takes a fifteenth of the arithmetic."""
    image_shift: Annotated[int, Field(ge=0, le=16)] = 3
    """Pixels by which training moves images at random, if their sides are at least 32."""
    hidden_width: PositiveInt = 512
    """Width of the hidden layers of every other network."""
    latent_width: Annotated[int, Field(gt=0, multiple_of=8)] = 512
    """Width of the latent state, a multiple of 8."""
    skip_connection: Annotated[bool, DERIVED] = False
    """The state also holds the observation itself. `auto`: in planfleet's own presets, if that is
    normalised, and has no images and at most 512 values.
    """
    embedding_width: PositiveInt = 96
    """Width of each task's embedding, in a run of several."""
    q_heads: Annotated[int, Field(ge=2)] = 5
    """Members of the Q ensemble."""
    bins: Annotated[int, Field(ge=2)] = 101
    """Bins in which rewards and values are predicted."""
    adaptive_bins: bool = False
    """Space the bins evenly over the range of the targets, and not in symlog over ±22,025."""
    unit_weights: bool = False
    """Keep each row of a hidden layer's weights at a length of 1."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """Dropout in the first layer of each Q head."""

    horizon: Annotated[PositiveInt, DERIVED] = 3
    """Steps that the model predicts, in training and in a plan. `auto`: 3, or in `tiny` and `small`
    1 with a skip connection of more than 48 values.
    """
    policy_horizon: NonNegativeInt | None = None
    """Predicted steps of a window on which the policy network trains. By default all."""
    discount: Annotated[Fraction | list[Fraction], DERIVED] = 0.99
    """The discount, or one for each task. `auto`: 1 - 5 / time limit, within [0.95, 0.995], or 0.99
    without a limit.
    """
    discount_warmup: Annotated[NonNegativeInt, DERIVED] = 0
    """Updates before the full discount applies. It starts a third as far-sighted, or at 0.97.
    `auto`: 60,000 in planfleet's own presets, unless you give a `discount`.
    """
    return_steps: PositiveInt = 1
    """Above 1, a window has at least so many steps, and TD targets sum the rewards to its end."""
    batch_size: PositiveInt = 256
    """Windows in one update."""
    lr: PositiveFloat = 3e-4
    """Adam's learning rate."""
    lr_decay_after: PositiveInt | None = None
    """After so many updates, `lr` falls with their square root. By default it stays."""
    encoder_lr_scale: PositiveFloat = 0.3
    """The encoder's learning rate, as a share of `lr`."""
    max_grad_norm: PositiveFloat = 20.0
    """The norm to which gradients are clipped."""
    rho: Fraction = 0.5
    """Each step of a window weighs this much of the step before."""
    consistency_weight: NonNegativeFloat = 20.0
    """Weight of the latent prediction loss."""
    observation_weight: NonNegativeFloat = 0.5
    """Weight of the loss that predicts the observation in a skip connection."""
    reward_weight: NonNegativeFloat = 0.1
    """Weight of the reward loss."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the Q loss."""
    termination_weight: NonNegativeFloat = 1.0
    """Weight of the termination loss, which starts with the first termination."""
    legality_weight: NonNegativeFloat = 1.0
    """Weight of the loss that predicts action masks, with which a plan's later steps comply."""
    entropy_weight: NonNegativeFloat = 1e-4
    """Weight of the policy's entropy bonus. With `target_entropy`, it is the weight at first."""
    target_entropy: Annotated[float, Field(le=0.69)] | None = None
    """The entropy of each continuous action dimension, for which the bonus's weight is tuned.
    Uniform actions have the most, ln 2.
    """
    choice_entropy_weight: NonNegativeFloat = 0.01
    """Weight of the policy's entropy bonus for discrete actions."""
    saturation_weight: NonNegativeFloat = 0.0
    """Weight of a penalty on the policy's squared mean before tanh. The paper has none."""
    cloning_weight: NonNegativeFloat = 0.0
    """Weight of a loss that draws the policy network towards the actions in `data.path`."""
    tau: Fraction = 0.01
    """How far the target Q and the scale of Q values move in one update."""
    average_rate: Fraction = 1.0
    """How far the weights that act move towards the learner's in one update."""

    plan: bool = True
    """Act by planning. `false` acts with the policy network alone."""
    follow_policy: bool = False
    """Search around the policy network's own actions, and evaluate with the elites' mean."""
    deviation_weight: NonNegativeFloat = 0.1
    """With `follow_policy`, a plan's score loses this times its squared distance from those."""
    exploring_deviation_weight: Annotated[NonNegativeFloat, DERIVED] = 0.02
    """Replaces `deviation_weight` while actors explore. `auto`: 0.02, or 0 if a task has only one
    or two continuous actions.
    """
    policy_share: Annotated[float, Field(ge=0, lt=1), DERIVED] = 0.0
    """The share of an actor's environments that the policy network explores alone, rounded down.
    `auto`: 0.25 in planfleet's own presets, in a run of one task.
    """
    action_change_weight: NonNegativeFloat = 0.0
    """A plan's score loses this times the squared changes of its continuous actions, in [-1, 1]."""
    evaluate_with_novelty: bool = False
    """Plans seek the novelty of `rewards` also in evaluations, agents and exported files."""
    act_by_mean: bool = False
    """Act by the elites' mean, and not by one of them. `follow_policy` does so unless exploring."""
    candidates: PositiveInt = 512
    """Action sequences scored in each iteration."""
    policy_candidates: NonNegativeInt = 24
    """How many of the candidates come from the policy network."""
    elites: PositiveInt = 64
    """The best candidates, to which the next iteration is fitted."""
    iterations: Annotated[PositiveInt, DERIVED] = 6
    """Iterations of a plan. `auto`: the preset's, else 6, or 8 with 20 or more actions."""
    temperature: PositiveFloat = 0.5
    """Elites are weighted by softmax(temperature × score). With `adaptive_bins`, a score is in
    percent of the range of values.
    """
    min_std: PositiveFloat = 0.05
    """The least standard deviation of the candidates, and so of exploration."""
    max_std: PositiveFloat = 2.0
    """The greatest standard deviation of the candidates, with which each plan starts."""
    choice_floor: PositiveFloat = 0.1
    """The probability that a plan spreads evenly over the choices of each discrete branch. It acts
    like the ε of ε-greedy exploration.
    """
    survival: Literal["threshold", "probability"] = "threshold"
    """Whether a plan ends at a likely termination, or is weighted by the probability of none."""
    disagreement_weight: NonNegativeFloat = 0.0
    """A plan's last value is the mean of two Q heads, less this times half their difference."""

    @model_validator(mode="after")
    def _check_planner(self) -> Self:
        fewer = [("elites", "candidates"), ("policy_candidates", "candidates")]
        check_order(self, "tdmpc2", [*fewer, ("min_std", "max_std")])
        return self

    @property
    def policy_steps(self) -> int:
        given = self.policy_horizon
        return self.horizon if given is None else min(given, self.horizon)

    def discounts(self, spec: TaskSpec) -> list[float]:
        """One for each task."""
        given = self.discount
        return given if isinstance(given, list) else [given] * (len(spec.tasks) or 1)

    def without_planner(self) -> Self | None:
        return self.model_copy(update={"plan": False}) if self.plan else None

    def check_task(self, spec: TaskSpec) -> None:
        check_light_batch(self, "tdmpc2", spec)
        if self.skip_connection and spec.images:
            raise InputError("tdmpc2.skip_connection=true needs an observation without images.")
        if len(self.discounts(spec)) != (count := len(spec.tasks) or 1):
            raise InputError(
                f"tdmpc2.discount={self.discount} must be one number, or a list with as many as "
                f"there are tasks: {count}."
            )

    def task_defaults(self, spec: TaskSpec, envs: int) -> dict[str, Any]:
        discounts = [usual_discount(own.episode_steps) for own in spec.tasks.values()]
        action_counts = {own.action.continuous for own in (spec, *spec.tasks.values())}
        return {
            "warmup_steps": max(1000, 5 * (spec.episode_steps or 0)),
            "tdmpc2.discount": discounts or usual_discount(spec.episode_steps),
            "tdmpc2.discount_warmup": 0,
            "tdmpc2.skip_connection": False,
            "tdmpc2.horizon": 3,
            "tdmpc2.policy_share": 0.0,
            "tdmpc2.exploring_deviation_weight": 0.0 if action_counts & {1, 2} else 0.02,
            "tdmpc2.iterations": 8 if spec.action.size >= 20 else 6,
        }

    def preset_defaults(self, preset: str, spec: TaskSpec) -> dict[str, Any]:
        if preset not in ("tiny", "small", "large"):
            return {}
        given, width = self.model_fields_set, _vector_width(spec)
        suits = not spec.images and not spec.raw_boxes and width <= _MOST_SKIPPED_VALUES
        skips = self.skip_connection if "skip_connection" in given else suits
        is_costly = skips and width > _MOST_CHEAP_VALUES
        return {
            "tdmpc2.discount_warmup": 0 if "discount" in given else _DISCOUNT_WARMUP,
            "tdmpc2.skip_connection": skips,
            "tdmpc2.horizon": 1 if is_costly and preset != "large" else 3,
            "tdmpc2.policy_share": 0.0 if spec.tasks else 0.25,
        }

    def many_envs_defaults(self, envs: int, per_actor: int, gpu: bool) -> dict[str, Any]:
        found: dict[str, Any] = {"tdmpc2.batch_size": larger_batch(self.batch_size, gpu)}
        if (candidates := affordable_candidates(self.candidates, per_actor, gpu)) is None:
            return found | {"tdmpc2.plan": False}
        found["tdmpc2.candidates"] = candidates
        return found | self.implied_by(found)

    def implied_by(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return kept_shares(self, "tdmpc2", changes, ["elites", "policy_candidates"])

    def unused_keys(self) -> dict[str, str]:
        idle = {} if self.follow_policy else dict.fromkeys(_DEVIATION_KEYS, "follow_policy=false")
        idle |= {} if self.plan else dict.fromkeys([*_PLANNER_KEYS, *_EXPLORING_KEYS], "plan=false")
        idle.pop("action_change_weight", None)  # The policy network pays it too.
        if "skip_connection" in self.model_fields_set and not self.skip_connection:
            idle["observation_weight"] = "skip_connection=false"
        return {f"tdmpc2.{key}": f"tdmpc2.{reason}" for key, reason in idle.items()}

    def data_needs(self, spec: TaskSpec) -> DataNeeds:
        return DataNeeds(max(self.horizon, self.return_steps), self.batch_size)
