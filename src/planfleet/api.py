"""Training, and reading what a run collected, from Python."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planfleet.commands.results.runs import find_runs, tidy_rows
from planfleet.common.errors import InputError
from planfleet.deploy import launch
from planfleet.deploy.settings.sources import from_given_file, from_mapping
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.files import user_path
from planfleet.deploy.store.recovery import latest_checkpoint


@dataclass(frozen=True)
class Run:
    """A finished run. `dir` is its folder, and `summary` is what its `summary.json` holds."""

    dir: Path
    summary: dict[str, Any]


def train(file: str | os.PathLike[str] | None = None, /, **settings: Any) -> Run:
    """Trains with the settings of a YAML file, of keywords, or of both. Keywords win.

        planfleet.train(task="walker-walk", steps=50_000, actors={"count": 8})

    Keys may be nested or dotted. Where a setting takes a `module:Name`, it also takes the function
    or class itself. It returns a `Run`, and raises `InputError` for bad input and `RunError` for a
    run that fails. Ctrl-C and SIGTERM save a checkpoint, and then raise `KeyboardInterrupt`.
    """
    from_disk = from_given_file(user_path(file)) if file is not None else []
    return Run(*launch.launch(from_disk + from_mapping(settings)))


def resume(run_dir: str | os.PathLike[str], /, **settings: Any) -> Run:
    """Goes on from a run's last checkpoint, with its own settings but for those given.

        planfleet.resume(run.dir, steps=100_000)

    `run_dir` may be a mirror's URL. What was only in memory, such as a lambda for `task`, must
    be given again. It returns a `Run`, at once if the run has finished. It raises as `train` does.
    """
    return Run(*launch.resume(run_dir, from_mapping(settings)))


def sweep(
    file: str | os.PathLike[str] | None = None,
    /,
    *,
    vary: Mapping[str, Any],
    out: str | os.PathLike[str],
    trials: int | None = None,
    prune: bool = False,
    **settings: Any,
) -> list[Run]:
    """Trains a run for each combination of the values in `vary`, as many at once as fit.

        planfleet.sweep(task="walker-walk", vary={"seed": [1, 2, 3]}, out="runs/walker")

    With `trials`, it draws that many settings instead, also from ranges such as `"log(1e-4,1e-2)"`.
    `prune` stops those that do badly. The same call again goes on with the unfinished runs. It
    returns a `Run` for each. One that has failed raises nothing, and its summary says why.
    """
    from planfleet.commands.sweep import axes, command

    from_disk = from_given_file(user_path(file)) if file is not None else []
    given = from_disk + from_mapping(settings)
    return [Run(*own) for own in command.sweep(given, axes.from_values(vary), out, trials, prune)]


def read_episodes(run_dir: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yields the episodes that replay held at the run's last checkpoint, oldest first.

    Each has `obs` (T + 1 rows), `action` and `reward` (T rows) in the environment's units and
    nested as its spaces are. Its flags `terminated` and `truncated` are both false if it was still
    open. Once replay has been full, the oldest ones may lack their first steps. In a run of several
    tasks, `task` names its own.
    """
    checkpoint = latest_checkpoint(run_folder.existing(run_dir))
    if checkpoint is None:
        raise InputError(f"{run_dir} holds no checkpoint yet.")
    return checkpoint.episodes()


def read_metrics(*run_dirs: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Every number that these runs, or the runs in these folders, have logged, one to a row.

        frame = pandas.DataFrame(planfleet.read_metrics("runs/lr"))

    A row has `run`, `task`, `setting`, `seed`, `step`, `seconds`, `tag` and `value`. `setting` is
    the label that `planfleet compare` gives the run, and a value that was not finite is None.
    """
    return list(tidy_rows(find_runs(list(map(user_path, run_dirs)))))
