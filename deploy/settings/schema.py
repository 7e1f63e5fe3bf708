"""Every setting of a run."""

import functools
import operator
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    create_model,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from planfleet.actors.config import ActorsConfig, EnvConfig, EvalConfig
from planfleet.actors.envs.suites import task_lists
from planfleet.algorithms.ppo.config import PPOConfig
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.algorithms.rewards.config import BUILT_IN, RewardsConfig
from planfleet.common.errors import InputError
from planfleet.common.protocols import Algorithm, CompileMode, group_of
from planfleet.common.references import Objects
from planfleet.common.settings import DERIVED, Names, Settings, fields_by_key
from planfleet.common.specs import TaskSpec
from planfleet.deploy.settings import limits
from planfleet.deploy.settings.data import DataConfig
from planfleet.learner.config import LearnerConfig
from planfleet.replay.config import ReplayConfig

FIXED_IN_ENV = (
    *("action_repeat", "obs", "image_size", "keys", "privileged_keys", "frame_stack"),
    *("normalize", "obs_mean", "obs_std", "reward_scale", "reward_clip"),
)


def task_names(value: Any) -> list[str]:
    """From a name, a list, or the text `a,b` or `[a,b]`. Raises `ValueError` for anything else."""
    if isinstance(value, str):
        value = [name.strip(" '\"") for name in value.strip("[ ]").split(",") if value.strip("[ ]")]
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise ValueError("it must be a task's name, a function that makes one, or a list of them")
    value = task_lists.expanded(value)
    for name in value:
        if "," in name:
            raise ValueError(f"{name!r} is several tasks, so it cannot be one entry of a list")
        if value.count(name) > 1:
            raise ValueError(f"it names {name} twice")
    return value


class RayConfig(Settings):
    """The settings under `ray`: the cluster to join."""

    address: str | None = None
    """A running cluster. By default `RAY_ADDRESS`, or else a private Ray on this machine."""
    ship_code: bool = True
    """Send the folders of your own task, wrappers and algorithm to a cluster's nodes."""
    wait_seconds: NonNegativeFloat | Literal["auto"] = "auto"
    """How long to wait for nodes that are missing. `auto`: 900 under an autoscaler, else 0."""


class CheckpointConfig(Settings):
    """The settings under `checkpoint`."""

    every_seconds: PositiveFloat = 60.0
    """The most time between checkpoints, and so about the most that a crash can cost."""
    keep: PositiveInt = 3
    """How many are kept. They share replay's files."""
    mirror: str | None = None
    """An fsspec URL, such as `s3://bucket/run`, to which the run folder is copied with each."""


class WandbConfig(Settings):
    """The settings under `wandb`: where in Weights & Biases the run is shown."""

    project: str | None = None
    """Sends the metrics, the settings and the videos to this project."""
    entity: str | None = None
    """The project's team or user. By default that of your login."""
    group: str | None = None
    """The group of runs that it belongs to. A sweep's is named after its folder."""


class RunConfig(Settings):
    """All the settings of a run, but for those of its algorithm."""

    task: str | list[str] = ""
    """A dm_control task such as `walker-walk`, a Gymnasium id, `module:factory`, or a list."""
    algorithm: str = "tdmpc2"
    """The algorithm, whose own settings go under its name, or `module:Class` for your own.
    For a team of agents the default is `poca`.
    """
    preset: Annotated[str, DERIVED] = ""
    """A named set of defaults. `auto`: `small`, or with a GPU `large` or else `published`."""
    steps: PositiveInt = 500_000
    """Steps to collect, over all actors. A step is one decision."""
    updates: Annotated[PositiveInt, DERIVED] = 1
    """Updates to make with `data.offline`. `auto`: `updates_per_step` × the preset's steps."""
    warmup_steps: Annotated[NonNegativeInt, DERIVED] = 0
    """Random steps before the first update. `auto`: 5 episodes or 1,000 steps, by algorithm, and at
    least 50 for each environment, but at most half of `steps`. It is 0 with a data set.
    """
    updates_per_step: PositiveFloat | Literal["free"] = 1.0
    """The learner's updates for each step. Whichever side is ahead waits; with `free`, neither."""
    seed: NonNegativeInt = 0
    """Seeds the networks, the environments, exploration and sampling."""
    max_seconds: PositiveFloat | None = None
    """Stop training this long after the command started."""
    stop_at_return: float | None = None
    """Stop once an evaluation's mean reaches this. Its weights become the run's policy."""
    run_dir: str | None = None
    """The run's folder. By default a new one under `runs/`."""
    resume: Literal["auto"] | None = None
    """`auto`: start the run in `run_dir`, go on with it, or do nothing if it has finished."""
    init_from: str | None = None
    """A run folder or a policy file to fine-tune. Its settings become the defaults."""
    runtime: Literal["ray", "inline"] = "ray"
    """`inline` runs every role in turn in one process, and on a CPU repeats bit for bit."""
    compile: CompileMode = "auto"
    """Capture and replay updates and plans. `auto` waits 50 calls on a CPU; `true` must succeed."""
    callbacks: Names = Field(default=[])
    """Functions, each as `module:name`, that are called with the run's progress and evaluations."""

    env: EnvConfig = EnvConfig()
    actors: ActorsConfig = ActorsConfig()
    learner: LearnerConfig = LearnerConfig()
    replay: ReplayConfig = ReplayConfig()
    data: DataConfig = DataConfig()
    rewards: RewardsConfig = RewardsConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    ray: RayConfig = RayConfig()
    wandb: WandbConfig = WandbConfig()

    _objects: Objects = PrivateAttr(default={})

    @field_validator("task", mode="before")
    @classmethod
    def _read_task(cls, value: Any) -> Any:
        names = task_names(value)
        return names if len(names) > 1 else names[0] if names else ""

    @property
    def tasks(self) -> list[str]:
        return task_names(self.task)

    @property
    def task_label(self) -> str:
        """As the command line takes it."""
        return task_lists.label(self.tasks)

    @property
    def objects(self) -> Objects:
        """What these settings name that is only in memory."""
        return self._objects

    @property
    def group(self) -> str:
        """The name that the algorithm's settings go under."""
        [name] = type(self).model_fields.keys() - RunConfig.model_fields.keys()
        return name

    @property
    def method(self) -> Algorithm:
        """The chosen algorithm's settings."""
        return getattr(self, self.group)

    @property
    def has_critic(self) -> bool:
        """False for a run's settings without its algorithm's."""
        return type(self) is not RunConfig and self.method.has_critic

    @property
    def actor_count(self) -> int:
        return 0 if self.data.offline else self.actors.count

    @property
    def learner_count(self) -> int:
        return 1 if self.runtime == "inline" else self.learner.count

    @property
    def length(self) -> int:
        """In the unit of the run's clock, by which it evaluates and logs: steps, or updates."""
        return self.updates if self.data.offline else self.steps

    @property
    def clock_unit(self) -> str:
        return "updates" if self.data.offline else "steps"

    def with_actors(self, count: int) -> "RunConfig":
        return self.model_copy(update={"actors": self.actors.model_copy(update={"count": count})})

    def with_task(self, name: str) -> "RunConfig":
        return self.model_copy(update={"task": name})

    def check_envs(self, spec: TaskSpec) -> None:
        """Call it once `actors.envs` is derived."""
        actors, count = self.actors, len(self.tasks)
        most = limits.MOST_PROCESSES if self.env.subprocess else limits.MOST_SEPARATE_ENVS
        for name, envs in [
            ("actors.count × actors.envs", self.actor_count * actors.envs),
            ("eval.envs", self.eval.used_envs),
        ]:
            if envs > most and not spec.batched:
                raise InputError(
                    f"{name} is {envs:,}, and the limit for separate environments is {most:,}."
                )
        if actors.total_envs < count and not self.data.offline:
            raise InputError(
                f"actors.count={actors.count} × actors.envs={actors.envs} leaves some of the "
                f"{count} tasks without an environment. Raise either."
            )

    def check_learners(self, spec: TaskSpec) -> None:
        if (count := self.learner_count) == 1:
            return
        if group_of(type(self.method)) not in ALGORITHMS:
            raise InputError(
                f"learner.count={count} needs one of {', '.join(ALGORITHMS)}, or a subclass of "
                f"one. {self.algorithm} does not split its updates."
            )
        if (windows := self.method.data_needs(spec).batch_size) % count:
            raise InputError(
                f"learner.count={count} cannot split a batch of {windows} windows evenly. "
                f"Change it, or {self.group}.batch_size."
            )

    def fixed_values(self) -> dict[str, Any]:
        """The settings that the networks and the stored steps depend on, by key."""
        keys = ["algorithm", "task", "preset", "seed", "init_from", "data.offline"]
        keys += [f"env.{key}" for key in FIXED_IN_ENV]
        keys += ["env.camera"] * (self.env.obs != "state")
        keys += [f"{self.group}.{key}" for key in self.method.fixed_keys]
        keys += self._multitask_keys * (len(self.tasks) > 1)
        values = {key: to_jsonable_python(operator.attrgetter(key)(self)) for key in keys}
        return values | self.rewards.fixed_values()

    def unused_keys(self) -> dict[str, str]:
        """Keys that have no effect with these settings, each with the reason."""
        unused = self.method.unused_keys() | self.rewards.unused_keys()
        if not self.eval.episodes:
            keys = ["eval.every", "eval.envs", "eval.max_steps", "eval.kwargs", "eval.video"]
            keys += ["eval.task", "eval.policy_every"]
            unused |= dict.fromkeys(keys, "eval.episodes=0")
        if self.env.obs == "state":
            keys = ["env.image_size", *["env.camera"] * (self.eval.video is not True)]
            unused |= dict.fromkeys(keys, "env.obs=state")
        if self.env.normalize != "fixed":
            reason = f"env.normalize={str(self.env.normalize).lower()}; set it to fixed"
            unused |= dict.fromkeys(["env.obs_mean", "env.obs_std"], reason)
        if not self.wandb.project:
            unused |= dict.fromkeys(["wandb.entity", "wandb.group"], "no wandb.project")
        if len(self.tasks) == 1:
            unused |= dict.fromkeys(self._multitask_keys, "a single task")
        unused |= self._unused_with_this_data()
        if self.runtime == "inline":
            keys = [*fields_by_key(RayConfig, "ray.")]
            keys += ["actors.cpus", "actors.resources", "actors.timeout_seconds", "learner.count"]
            unused |= dict.fromkeys(keys, "runtime=inline")
        return unused

    def unused_with(self, spec: TaskSpec) -> dict[str, str]:
        """Keys that have no effect on this task, each with what the task lacks."""
        method = self.method
        needs = {
            "images": (spec.images, method.image_keys),
            "continuous actions": (spec.action.continuous, method.continuous_keys),
            "discrete actions": (spec.action.choices, method.discrete_keys),
            "a reward stream of novelty": (spec.novelty_streams, method.novelty_keys),
        }
        idle = [] if method.data_needs(spec).rollouts else [f"{name}.epochs" for name in BUILT_IN]
        idle += ["gail.discount"] * bool(method.novelty_keys)  # A planner adds it to the task's.
        return {f"rewards.{key}": f"algorithm={self.algorithm}" for key in idle} | {
            f"{self.group}.{key}": f"a task without {name}"
            for name, (found, keys) in needs.items()
            if not found
            for key in keys
        }

    @property
    def clones(self) -> bool:
        return bool(getattr(self.method, "cloning_weight", 0))

    @property
    def ignores_data(self) -> bool:
        """Whether nothing but a reward stream would read a data set."""
        return isinstance(self.method, PPOConfig) and not self.clones

    @property
    def _multitask_keys(self) -> list[str]:
        return [f"{self.group}.{key}" for key in self.method.multitask_keys]

    def _unused_with_this_data(self) -> dict[str, str]:
        if self.data.offline:
            keys = ["steps", "warmup_steps", "updates_per_step", "actors.count", "actors.envs"]
            keys += ["actors.precision", "data.demo_share", "data.first_updates"]
            unused = dict.fromkeys(keys, "data.offline=true, which makes `updates` and no steps")
        else:
            unused = {"updates": "data.offline=false; steps and updates_per_step decide them"}
        if not self.data.path:
            keys = ["data.first_updates", "data.clip_actions", "data.skip_broken"]
            keys += [f"{self.group}.{key}" for key in self.method.data_keys]
            unused |= dict.fromkeys(keys, "no data.path")
        elif self.ignores_data and not (self.rewards.gail.strength or self.rewards.own):
            unused["data.path"] = f"{self.group}.cloning_weight=0, and no reward stream to read it"
        elif (
            self.updates_per_step == "free" and "updates_per_step" not in self.method.unused_keys()
        ):
            unused.setdefault("data.first_updates", "updates_per_step=free")
        return unused


@functools.cache
def run_config_type(name: str, algorithm: type[Algorithm]) -> type[RunConfig]:
    """`RunConfig` with one algorithm's settings under its name."""
    fields: dict = {name: (algorithm, algorithm())}  # type: ignore[type-arg]
    return create_model("RunConfig", __base__=RunConfig, **fields)


def all_fields(plug_in: type[Algorithm] | None = None) -> dict[str, FieldInfo]:
    """Every key there is, for any algorithm that planfleet comes with, and for that one."""
    fields = fields_by_key(RunConfig)
    for name, algorithm in (ALGORITHMS | ({group_of(plug_in): plug_in} if plug_in else {})).items():
        fields |= fields_by_key(algorithm, f"{name}.")
    return fields
