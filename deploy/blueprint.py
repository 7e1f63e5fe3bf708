"""How to make each role of a run. The makers can be sent to other processes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from planfleet.actors.actor import Actor
from planfleet.actors.envs.tasks import Task
from planfleet.actors.evaluator import Evaluator
from planfleet.common.arrays import Arrays
from planfleet.common.protocols import Compute
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec
from planfleet.deploy.placement import Placement
from planfleet.deploy.settings.schema import RunConfig
from planfleet.learner.learner import Learner
from planfleet.replay.pacing import Schedule
from planfleet.replay.server import ReplayServer


@dataclass(frozen=True)
class Blueprint:
    config: RunConfig
    task: Task
    spec: TaskSpec
    eval_spec: TaskSpec
    """Differs from `spec` in nothing that the networks depend on."""
    placement: Placement
    start: Arrays | None = None
    """The weights that `init_from` names, unless a checkpoint has taken their place."""

    @property
    def schedule(self) -> Schedule:
        config = self.config
        return Schedule(
            steps=config.steps,
            warmup_steps=config.warmup_steps,
            updates_per_step=None if config.updates_per_step == "free" else config.updates_per_step,
            envs_per_actor=config.actors.envs,
            total_envs=config.actors.total_envs,
            random_warmup=config.init_from is None,
        )

    def replay(self) -> Callable[[], ReplayServer]:
        config = self.config
        needs, seed = config.method.data_needs(self.spec), derive_seed(config.seed, Use.REPLAY)
        return partial(ReplayServer, config.replay, self.spec, needs, self.schedule, seed)

    def learner(self) -> Callable[[Compute], Learner]:
        seed = derive_seed(self.config.seed, Use.LEARNER)
        return partial(Learner, self.config.method, self.spec, seed, start=self.start)

    def actor(self, number: int, incarnation: int) -> Callable[[Compute], Actor]:
        """The environment that was inspected has index 0, and the evaluator's come next."""
        config = self.config
        first = 1 + config.eval.used_envs + number * config.actors.envs
        indices = range(first, first + config.actors.envs)
        return partial(
            Actor, config.method, self.spec, self.task, indices, config.seed, number, incarnation
        )

    def evaluator(self) -> Callable[[Compute], Evaluator]:
        return partial(Evaluator, self.config.method, self.eval_spec, self.task, self.config.eval)
