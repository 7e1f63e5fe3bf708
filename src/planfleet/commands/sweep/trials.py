"""A sweep's trials: their folders, their settings, and the check of those before any starts."""

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from planfleet.commands.results.runs import Run
from planfleet.commands.sweep.axes import Axes, settings_of
from planfleet.common.errors import InputError
from planfleet.deploy import launch
from planfleet.deploy.runtimes.sites import Site, SiteOpener, open_site
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import fine_tuning, preflight, resuming
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store import lock, run_folder
from planfleet.deploy.store.mirror.storage import Storage
from planfleet.deploy.supervisor import callbacks
from planfleet.deploy.supervisor.wandb import link

ORIGIN = "the sweep"
_LONGEST_NAME = 120
_DYING_SECONDS = 60.0


class Trial(NamedTuple):
    """One run of a sweep."""

    folder: Path
    settings: list[Setting]
    is_mirrored: bool = False
    """The mirror held it when the sweep began. Others start without asking, even in an outage."""

    @classmethod
    def of(
        cls,
        given: Sequence[Setting],
        axes: Axes,
        values: Mapping[str, Any],
        out: Path,
        prefix: str = "",
    ) -> "Trial":
        folder = out / (prefix + name_of(values))
        settings = [Setting("wandb.group", out.name, ORIGIN), *given, *settings_of(axes, values)]
        settings.append(Setting("run_dir", str(folder), ORIGIN))
        mirror = {own.key: own.value for own in settings}.get("checkpoint.mirror")
        if mirror and isinstance(mirror, str):
            settings.append(
                Setting("checkpoint.mirror", f"{mirror.rstrip('/')}/{folder.name}", ORIGIN)
            )
        return cls(folder, settings)

    def layered(self) -> list[Setting]:
        """Its settings over those that it has stored, or that it inherits."""
        if run_folder.holds_run(self.folder):
            return resuming.settings_for(self.folder, self.settings)
        return fine_tuning.with_inherited(self.settings)

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"With {self.folder.name}: {error}") from error.__cause__

    def has_finished(self) -> bool:
        """A limit of time holds for the whole trial, and so does a callback's word."""
        summary = run_folder.read_summary(self.folder)
        if summary.get("status") == "finished" and summary["reason"] in ("max_seconds", "callback"):
            return True
        return bool(summary and resuming.why_finished(summary, resolve(self.layered())))

    def ignored_keys(self) -> list[str]:
        """Those that are given otherwise than its folder has them."""
        algorithm = [own for own in self.settings if own.key == "algorithm"]  # It may be in memory.
        stored = resolve(resuming.settings_for(self.folder, algorithm))
        before, now = (
            Run(self.folder, own, {}).choices() for own in (stored, resolve(self.layered()))
        )
        return [key for key in now if now[key] != before.get(key) and key != "replay.capacity"]

    def train(self, opening: SiteOpener = open_site) -> None:
        """The supervisor of a sweep that was killed may take a moment to follow it."""
        deadline = time.monotonic() + _DYING_SECONDS
        while lock.is_held(self.folder) and time.monotonic() < deadline:
            time.sleep(0.2)
        has_begun = self.is_mirrored or run_folder.holds_run(self.folder)
        launch.launch([*self.settings, Setting("resume", "auto" if has_begun else None)], opening)


def name_of(values: Mapping[str, Any]) -> str:
    """Where some of the text cannot be in a folder's name, a checksum keeps it apart."""
    text = ",".join(f"{key}={value}" for key, value in values.items())
    name = re.sub(r"[^\w=,.+-]+", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    return (
        name if name == text else f"{name}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    )


class Planner:
    """Makes the checks that `train` would. It builds each kind of environment once."""

    def __init__(self, site: Site) -> None:
        self.site, self.hardware = site, site.hardware()
        self._inspected: dict[str, Any] = {}
        self._shipment: Any = None

    def plan(self, trial: Trial) -> tuple[RunPlan, Any]:
        """Also returns what brings its code to a cluster's nodes."""
        with trial.named_in_errors():
            draft = resolve(settings := trial.layered())
            has_begun = run_folder.holds_run(trial.folder)
            if not has_begun and not draft.checkpoint.mirror:
                run_folder.check_usable(str(trial.folder))
            callbacks.find(draft)
            link.check(draft.wandb)
            if draft.checkpoint.mirror:
                Storage(draft.checkpoint.mirror).check_apart_from(trial.folder)
            task, spec, eval_spec = preflight.inspected(settings, self._inspect)
            if self.hardware.nodes:
                self.hardware = self.site.wait_for(draft)
            loader = None if has_begun else preflight.open_data(draft, None, lambda: None)
            run_plan = preflight.plan_run(
                settings, task, spec, eval_spec, self.hardware, loader, None, has_begun
            )
        return run_plan, self._shipment

    def _inspect(self, config: RunConfig) -> preflight.Found:
        of_envs = config.model_dump(include={"task", "algorithm", "env", "eval"}, mode="json")
        key = json.dumps([of_envs, config.has_critic, config.rewards.own])
        if key not in self._inspected:
            found = self.site.inspect(config)
            self._inspected[key] = found, self.site.start_ray() if self.hardware.nodes else None
        found, self._shipment = self._inspected[key]
        return found
