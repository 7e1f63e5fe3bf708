"""`planfleet dataset import-tdmpc2`: the authors' offline data, as a data set for each task."""

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from planfleet.algorithms.tdmpc2 import authors_data
from planfleet.commands.datasets.writing import Writer
from planfleet.common.errors import InputError
from planfleet.common.messages import STORED_VERSION, Chunk, Stream
from planfleet.common.specs import STATE, TaskSpec
from planfleet.deploy.console.output import counting
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import task_specs

_EPISODES_AT_ONCE = 64


def import_data(namespace: str, files: Sequence[Path], given: Sequence[Setting]) -> str:
    """Returns what to tell the user. If it fails, it leaves no data set."""
    for setting in given:
        if setting.key not in ("task", "env.action_repeat", "env.kwargs"):
            raise setting.error(
                f"{setting.key} has no effect on dataset import-tdmpc2, which takes task, "
                "env.action_repeat and env.kwargs."
            )
    config = resolve(given)
    if not config.task or not files:
        raise InputError("Name the files, and the tasks that they are of, such as task=mt30.")
    counts = [_count(file, config) for file in files]
    specs, writers = dict[int, TaskSpec](), dict[int, Writer]()
    with contextlib.ExitStack() as stack:
        for number in np.flatnonzero(sum(counts)).tolist():
            own = config.with_task(config.tasks[number])
            with contextlib.redirect_stdout(sys.stderr):  # An environment may print.
                specs[number] = task_specs.inspect(task_specs.find_task(own), own.eval)[0]
            name = re.sub(r"\W", "-", own.task_label)
            origin = "the offline data of Hansen, Su and Wang"
            writers[number] = Writer(f"{namespace}/{name}-v0", specs[number], own, origin)
            stack.callback(writers[number].discard)
        with counting("converting", int(np.sum(counts)), "episodes") as advance:
            for file in files:
                data = authors_data.read(file, len(config.tasks))
                for number, writer in writers.items():
                    rows = np.flatnonzero(data.task == number)
                    for first in range(0, len(rows), _EPISODES_AT_ONCE):
                        some = rows[first : first + _EPISODES_AT_ONCE].tolist()
                        where = f"{file}, as task={config.tasks[number]}"
                        writer.add([_episode(data, row, specs[number], where) for row in some])
                        advance(len(some))
        for writer in writers.values():
            writer.close()
    return "\n".join([*map(str, writers.values()), f"Train on them with data.path={namespace}"])


def _count(file: Path, config: RunConfig) -> np.ndarray:
    """Each task's episodes."""
    numbers = authors_data.read(file, count := len(config.tasks)).task
    if (beyond := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise InputError(
            f"{file} has an episode of task number {beyond[0]}, counted from 0, but "
            f"task={config.task_label} has only {count}."
        )
    return np.bincount(numbers, minlength=count)


def _episode(data: authors_data.Episodes, row: int, spec: TaskSpec, where: str) -> Chunk:
    """Without its padding, and in the task's own units."""
    if spec.obs.keys() != {STATE} or spec.obs[STATE].kind != "box" or spec.action.choices:
        raise InputError(f"{where}: the task must observe one vector, and have continuous actions.")
    part, width = spec.obs[STATE], spec.action.width
    obs, action, reward = data.obs[row], data.action[row, 1:, :width], data.reward[row, 1:]
    if obs.shape[1] < part.size or obs[:, part.size :].any() or action.shape[1] < width:
        raise InputError(
            f"{where}: episode {row} does not have the task's {part.size} observations and {width} "
            "actions, padded with zeros. Is it of another list of tasks?"
        )
    if not all(np.isfinite(own).all() for own in (obs, action, reward)):
        raise InputError(f"{where}: episode {row} holds a value that is not finite.")
    seen = {STATE: obs[:, : part.size].reshape(-1, *part.shape).astype(part.dtype)}
    steps = spec.action.to_env(action), reward.astype(float)
    return Chunk(Stream(0, 0, 0), 0, STORED_VERSION, seen, *steps, first=True, truncated=True)
