"""A batch in which several tasks share the environments."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planfleet.actors.envs.batches.batch import EnvBatch, Outcome
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common import totals
from planfleet.common.arrays import Arrays
from planfleet.common.multitask import Padding
from planfleet.common.specs import TaskSpec


class _Group(NamedTuple):
    """The environments of one task, and their rows in the batch."""

    envs: EnvBatch
    padding: Padding
    rows: slice


class MixedEnvs:
    """An `EnvBatch` of the joint task. The tasks take turns at the run's environment numbers."""

    def __init__(
        self,
        task: Task,
        spec: TaskSpec,
        indices: Sequence[int],
        open_one: Callable[[Task, TaskSpec, Sequence[int]], EnvBatch],
    ) -> None:
        self.size = 0
        self.obs: Arrays = {}
        self.is_first = np.ones(len(indices), bool)
        self._groups: list[_Group] = []
        with contextlib.ExitStack() as stack:
            for number, (name, own) in enumerate(spec.tasks.items()):
                if mine := [index for index in indices if index % len(spec.tasks) == number]:
                    envs = open_one(task.member(name), own, mine)
                    stack.callback(envs.close)
                    rows = slice(self.size, self.size + len(mine))
                    self._groups.append(_Group(envs, Padding(spec, name), rows))
                    self.size = rows.stop
            self._closing = stack.pop_all()

    def reset(self, seeds: Sequence[int]) -> None:
        for group in self._groups:
            group.envs.reset(seeds[group.rows])
        self._look()

    def step(self, action: np.ndarray) -> Outcome:
        outcomes = []
        for envs, padding, rows in self._groups:
            outcome = envs.step(padding.trim_action(action[rows]))
            lost = np.zeros(envs.size, bool) if outcome.lost is None else outcome.lost
            outcomes.append(outcome._replace(obs=padding.pad_obs(outcome.obs), lost=lost))
        self._look()
        return Outcome(*map(_joined, zip(*outcomes, strict=True)))

    def take_log(self, which: np.ndarray) -> totals.Totals:
        found: totals.Totals = {}
        for group in self._groups:
            totals.merge(found, group.envs.take_log(which[group.rows]))
        return found

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        for group in self._groups:
            group.envs.set_attributes(values)

    def render(self) -> np.ndarray:
        return self._groups[0].envs.render()

    def close(self) -> None:
        self._closing.close()

    def _look(self) -> None:
        self.obs = _joined([group.padding.pad_obs(group.envs.obs) for group in self._groups])
        self.is_first = _joined([group.envs.is_first for group in self._groups])


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], dict):
        return {name: _joined([piece[name] for piece in pieces]) for name in pieces[0]}
    return max(pieces) if isinstance(pieces[0], str) else np.concatenate(pieces)
