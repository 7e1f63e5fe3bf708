"""Finds runs, and groups those that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from planfleet.deploy.settings.dialect import to_text
from planfleet.deploy.settings.resolve import resolve_run
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.store import metrics, run_folder

_NAMES = ("task", "seed", "run_dir", "resume", "checkpoint.mirror", "wandb")
_INCIDENTAL = (
    *("steps", "updates", "max_seconds", "stop_at_return", "runtime", "checkpoint", "ray"),
    *("eval.every", "eval.episodes", "eval.envs", "eval.video", "eval.policy_every"),
    *("actors.timeout_seconds", "actors.resources", "env.log_keys"),
)
"""These say where, how long and how closely a run was watched, and not what was tried."""


class Run(NamedTuple):
    """A run folder, with its settings."""

    folder: Path
    config: RunConfig
    method: dict[str, Any]
    """Its algorithm's settings by key, as stored, so that a plug-in need not be imported."""

    @classmethod
    def read(cls, folder: Path) -> "Run":
        stored = run_folder.read_settings(folder)
        own = (s for s in stored if s.key.partition(".")[0] not in RunConfig.model_fields)
        method: dict[str, Any] = {}
        for setting in own:
            is_group = "." not in setting.key
            inner = setting.value if is_group else {"": setting.value}
            method |= {f"{setting.key}.{key}".rstrip("."): value for key, value in inner.items()}
        return cls(folder, resolve_run(stored), method)

    def choices(self, incidental: bool = False) -> dict[str, str]:
        """Its settings by key. The size of a replay that is never full is incidental."""
        config = self.config
        found = {s.key: s.value for s in from_mapping(config.model_dump())} | self.method
        if config.replay.capacity >= config.steps and not incidental:
            found["replay.capacity"] = "auto"
        unwanted = _NAMES if incidental else _NAMES + _INCIDENTAL
        return {
            key: to_text(value)
            for key, value in found.items()
            if key not in unwanted and key.split(".")[0] not in unwanted
        }


class Group(NamedTuple):
    """The seeds of one setting."""

    task: str
    label: str
    runs: list[Run]


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, or has runs somewhere below it."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = list(_runs_under(path)) or [run_folder.existing(path)]
        folders |= {folder.resolve(): folder for folder in found}
    for folder in folders.values():
        run_folder.read_summary(folder)  # It refuses a newer version.
    return list(map(Run.read, folders.values()))


def grouped(runs: Sequence[Run]) -> list[Group]:
    """Where a seed comes twice in a group, its incidental settings must be what was tried."""
    found = []
    for task in dict.fromkeys(run.config.task_label for run in runs):
        settings = _alike([run for run in runs if run.config.task_label == task], False)
        for members in settings:
            algorithm = members[0].config.algorithm
            rivals = [own[0] for own in settings if own[0].config.algorithm == algorithm]
            label = [algorithm, *_differences(members[0], rivals, False)]
            repeats = len({run.config.seed for run in members}) < len(members)
            parts = _alike(members, True) if repeats else [members]
            for part in parts:
                more = _differences(part[0], [own[0] for own in parts], True)
                found.append(Group(task, ", ".join(label + more), part))
    return found


def tidy_rows(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    for task, label, members in grouped(runs):
        for run in members:
            names = {
                "run": str(run.folder),
                "task": task,
                "setting": label,
                "seed": run.config.seed,
            }
            for row in metrics.read_rows(run.folder):
                moment = names | {key: row.pop(key) for key in ("step", "seconds")}
                yield from (moment | {"tag": tag, "value": value} for tag, value in row.items())


def _alike(runs: Sequence[Run], incidental: bool) -> list[list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[json.dumps(run.choices(incidental))].append(run)
    return list(groups.values())


def _runs_under(path: Path) -> Iterator[Path]:
    if run_folder.holds_run(path):
        yield path
    elif path.is_dir():
        below = sorted(config.parent for config in path.rglob(run_folder.CONFIG))
        yield from filter(run_folder.holds_run, below)


def _differences(run: Run, rivals: Sequence[Run], incidental: bool) -> list[str]:
    """Each setting that parts it from the rivals that are alike up to there."""
    alike, named = [rival.choices(incidental) for rival in rivals], []
    for key, value in run.choices(incidental).items():
        if any(other.get(key) != value for other in alike):
            named.append(f"{key}={value}")
            alike = [other for other in alike if other.get(key) == value]
    return named
