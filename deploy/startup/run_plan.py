"""How to make each role of a run. The makers can be sent to other processes.

Classes that need torch are named by their paths, so that the driver never loads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from planfleet.actors.envs.suites.simulators import is_simulator
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.arrays import Arrays
from planfleet.common.loading import construct
from planfleet.common.packets import Packet
from planfleet.common.protocols import Compute
from planfleet.common.references import is_code
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec
from planfleet.deploy.placement.resources import Placement
from planfleet.deploy.settings import reward_streams
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup.datasets.loader import DataSetLoader
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.learner.agents import ByAgent
from planfleet.replay.config import DataSetShare
from planfleet.replay.pacing import Schedule
from planfleet.replay.server import ReplayServer

if TYPE_CHECKING:
    from planfleet.actors.actor import Actor
    from planfleet.actors.evaluator import AnyEvaluator
    from planfleet.learner.learner import Learner

_ACTOR = partial(construct, "planfleet.actors.actor:Actor")
_EVALUATOR = partial(construct, "planfleet.actors.evaluator:Evaluator")
_TASK_BY_TASK = partial(construct, "planfleet.actors.evaluator:TaskByTask")
_LEARNER = partial(construct, "planfleet.learner.learner:Learner")
_HINDSIGHT = partial(construct, "planfleet.actors.envs.goals:Hindsight")
_LABELLER = partial(construct, "planfleet.algorithms.rewards.labeller:StreamLabeller")
_CHAIN = partial(construct, "planfleet.algorithms.transforms.chain:Chain")


@dataclass(frozen=True)
class RunPlan:
    """All that was decided before a run starts, and a factory for each of its roles."""

    config: RunConfig
    task: Task
    spec: TaskSpec
    eval_spec: TaskSpec
    """Differs from `spec` in nothing that the networks depend on."""
    placement: Placement
    start: Arrays | None = None
    """The weights that `init_from` names, unless a checkpoint has taken their place."""
    loader: DataSetLoader | None = None
    """The run's data sets, unless a checkpoint holds their steps."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """What callbacks have set on the training environments."""

    def __str__(self) -> str:
        config = self.config
        actors = f"{config.actors.count} × {config.actors.envs} environments"
        learners = "learner" if config.learner_count == 1 else f"{config.learner_count} learners"
        return (
            f"{config.task_label} with {config.algorithm}, preset {config.preset}: "
            f"{'offline' if config.data.offline else actors}, "
            f"{learners} on the {'GPU' if self.placement.learner.gpus else 'CPU'}"
        )

    @property
    def schedule(self) -> Schedule:
        config = self.config
        if config.data.offline:
            return Schedule(0, 0, 1.0, 1, 1, first_updates=config.updates)
        ratio = 1.0 if config.method.data_needs(self.spec).rollouts else config.updates_per_step
        return Schedule(
            steps=config.steps,
            warmup_steps=config.warmup_steps,
            updates_per_step=None if ratio == "free" else ratio,
            envs_per_actor=config.actors.envs,
            total_envs=config.actors.total_envs,
            random_warmup=config.init_from is None,
            first_updates=config.data.first_updates if config.data.path else 0,
        )

    @property
    def starts_randomly(self) -> bool:
        return self.schedule.random_warmup and self.schedule.warmup_steps > 0

    def makes_way_for(self, forecast: float, cpus: float) -> bool:
        """Whether actors should leave the CPU to an evaluation that looks set to end the run.

        That pays where the learner and they leave it none of the `cpus`. Without pacing they may be
        stepping in real time, and never wait.
        """
        goal, is_paced = self.config.stop_at_return, self.config.updates_per_step != "free"
        is_crowded = cpus < self.config.actor_count * (self.placement.actor.cpus or 1) + 2
        return is_crowded and is_paced and goal is not None and forecast >= goal

    def data_set_packets(self, checkpoint: Checkpoint | None) -> Iterator[Packet]:
        """The episodes of the data sets that a new replay needs beside that checkpoint."""
        if self.loader is not None and (self.config.data.share or checkpoint is None):
            yield from self.loader.packets(self.config, self.spec)

    def replay(self) -> Callable[[], ReplayServer]:
        config = self.config
        needs, seed = config.method.data_needs(self.spec), derive_seed(config.seed, Use.REPLAY)
        share = config.data.share
        rows = self.loader.rows if self.loader and share else 0
        data_sets = DataSetShare(share, rows) if config.data.path else None
        return partial(
            ReplayServer, config.replay, self.spec, needs, self.schedule, seed, data_sets
        )

    def learner(self) -> Callable[[Compute], Learner]:
        config, replay, transform = self.config, self.config.replay, None
        spec = self.spec.one_agent
        if replay.symmetry or replay.augment:
            transform = partial(_CHAIN, spec, replay.symmetry, replay.augment)
        seed = derive_seed(config.seed, Use.LEARNER)
        relabel: Any = partial(_HINDSIGHT, self.task, spec) if replay.hindsight else None
        if self.spec.team is not None:
            relabel = partial(ByAgent, self.spec, config.method.team_credit == "shared")
        options: dict[str, Any] = {"start": self.start, "transform": transform, "relabel": relabel}
        if self.spec.streams:
            streams, needs = reward_streams.find(config), config.method.data_needs(self.spec)
            of_streams = derive_seed(config.seed, Use.REWARDS)
            options["labeller"] = partial(_LABELLER, streams, spec, needs.rollouts, of_streams)
        is_own = is_code(self.task.name) and not is_simulator(self.task.name) and not self.spec.team
        return partial(_LEARNER, config.method, spec, seed, is_own_task=is_own, **options)

    def actor(self, number: int, incarnation: int) -> Callable[[Compute], Actor]:
        """The environment that was inspected has index 0, and the evaluator's come next."""
        config = self.config
        first = 1 + config.eval.used_envs + number * config.actors.envs
        indices = range(first, first + config.actors.envs)
        arguments = config.method, self.spec, self.task, indices, config.seed, number, incarnation
        return partial(_ACTOR, *arguments, attributes=self.attributes)

    def evaluator(self) -> Callable[[Compute], AnyEvaluator]:
        kind = _TASK_BY_TASK if self.spec.tasks else _EVALUATOR
        return partial(kind, self.config.method, self.eval_spec, self.task, self.config.eval)
