"""Streams a run's data sets to replay."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from planfleet.common.errors import InputError
from planfleet.common.machine import memory_bytes
from planfleet.common.messages import Chunk
from planfleet.common.multitask import Padding
from planfleet.common.packets import Packet, pack
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.console.output import counting
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup.datasets.reading import DataSet, within
from planfleet.replay.config import row_bytes

_PACKET_BYTES = 16 * 2**20


class DataSetLoader:
    """A run's data sets, which it checks against the task and streams to replay."""

    def __init__(self, names: list[str], tick: Callable[[], None]) -> None:
        """`tick` is called for each episode, and may raise to end the loading."""
        self._sets, self._tick = [DataSet(own) for name in names for own in within(name)], tick
        self.steps = sum(one.steps for one in self._sets)
        self.rows = sum(one.rows for one in self._sets)

    def check(self, config: RunConfig, spec: TaskSpec, held: int, local: bool) -> None:
        """`held` counts the run's own rows so far. On a cluster, replay checks its own memory."""
        pairs = self._with_tasks(config)
        for one, task in pairs:
            one.check(config.with_task(task), spec.tasks.get(task, spec))
        for task in sorted(set(config.tasks) - {task for _, task in pairs}):
            if config.data.offline:
                raise InputError(f"data.path has no data set of {task}, so it cannot be learned.")
            log.warning("data.path has no data set of %s, which gets less of the training.", task)
        size = self.rows * row_bytes(spec, config.method.data_needs(spec).extras)
        holds = (
            f"data.path holds {self.steps:,} steps in {self.rows - self.steps:,} episodes, "
            f"which take {self.rows:,} places in replay and {size / 1e9:.3g} GB"
        )
        if local and size > memory_bytes():
            raise InputError(f"{holds}; this machine has {memory_bytes() / 1e9:.1f} GB.")
        own_rows = max(2 * config.actors.total_envs, held) if 0 < config.data.share < 1 else 0
        if self.rows + own_rows > config.replay.capacity:
            more = ", and must also hold the run's own steps" * (own_rows > 0)
            raise InputError(
                f"{holds}; replay.capacity is {config.replay.capacity:,}{more}. Raise it."
            )

    def packets(self, config: RunConfig, spec: TaskSpec) -> Iterator[Packet]:
        """Whole episodes, a few at a time. Their extras are zeros, as in the warm-up."""
        extras = config.method.data_needs(spec).extras
        most = _PACKET_BYTES // row_bytes(spec, extras)
        waiting: list[Chunk] = []
        steps = 0
        with counting("loading", self.steps, "steps") as advance:
            for episode in self._episodes(config, spec):
                self._tick()
                zeros = {name: array.zeros(episode.steps) for name, array in extras.items()}
                waiting.append(replace(episode, extras=zeros))
                advance(episode.steps)
                if (steps := steps + episode.steps) >= most:
                    yield pack(waiting)
                    waiting, steps = [], 0
            if waiting:
                yield pack(waiting)

    def _episodes(self, config: RunConfig, spec: TaskSpec) -> Iterator[Chunk]:
        for one, task in self._with_tasks(config):
            episodes = one.episodes(spec.tasks.get(task, spec), config.data)
            yield from map(Padding(spec, task).pad, episodes) if spec.tasks else episodes

    def _with_tasks(self, config: RunConfig) -> list[tuple[DataSet, str]]:
        """Each belongs to the task that it names. Unless all name one, they go by their places."""
        tasks, sets = config.tasks, self._sets
        if len(tasks) == 1:
            return [(one, tasks[0]) for one in sets]
        by_name = {task.partition(":")[2]: task for task in tasks} | {task: task for task in tasks}
        named = [by_name.get(one.task) if one.task else None for one in sets]
        if None not in named:
            return list(zip(sets, map(str, named), strict=True))
        if len(sets) != len(tasks) or any(
            a not in (None, b) for a, b in zip(named, tasks, strict=True)
        ):
            raise InputError(
                f"The data set {sets[named.index(None)].name} does not name one of the run's tasks "
                "as its own. Give data.path one data set for each task, in the same order."
            )
        for one, task in zip(sets, tasks, strict=True):
            made_on = one.task or "a task that it does not name"
            log.warning("By its place, %s serves %s. It was made on %s.", one.name, task, made_on)
        return list(zip(sets, tasks, strict=True))
