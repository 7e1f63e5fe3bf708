"""Keeps the user informed of a run: its metrics, its summary and the progress display."""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from planfleet.common import totals
from planfleet.common.reports import ActorReport, Evaluation, LearnerReport, ReplayReport, log
from planfleet.deploy.runtimes.roles import actor_name
from planfleet.deploy.settings.render import render
from planfleet.deploy.store.checkpoint_writer import CheckpointWriter
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.store.metrics import MetricsWriter, read_rows
from planfleet.deploy.store.policy_file import Score
from planfleet.deploy.store.run_folder import read_notes, write_summary
from planfleet.deploy.supervisor.callbacks import Callbacks
from planfleet.deploy.supervisor.findings import SUBJECTS, Findings
from planfleet.deploy.supervisor.progress import Progress, Status
from planfleet.deploy.supervisor.role_manager import RoleManager
from planfleet.deploy.supervisor.run_statistics import Rates, RunStatistics

_DISPLAY_SECONDS = 0.5
_SUMMARY_SECONDS = 2.0


class RunLogger:
    """Turns the roles' reports into metrics, the run's summary and the progress display."""

    def __init__(
        self,
        roles: RoleManager,
        saved: CheckpointWriter,
        callbacks: Callbacks,
        folder: os.PathLike[str],
        started: float,
    ) -> None:
        self._config, self._roles, self._saved = roles.run_plan.config, roles, saved
        self._folder, self._started, self._progress = folder, started, Progress()
        self._log_every = min(max(self._config.length // 200, 1), 1000)
        self._by_rollouts = bool(self._config.method.data_needs(roles.run_plan.spec).rollouts)
        self._displayed = self._summarized = -math.inf
        self._phase: str | None = None
        self._eval_return: float | None = None
        self._eval_success: float | None = None
        self.eval_steps: int | None = None
        self._callbacks, self._episodes = callbacks, totals.Totals()
        self._data_findings = {
            subject: note
            for subject, note in read_notes(Path(folder)).items()
            if subject not in SUBJECTS
        }
        self.best: Score | None = None
        """That of the run's best policy."""
        self._earlier_seconds = max(self._start_from_checkpoint(), roles.counters.seconds)

    @property
    def clock(self) -> int:
        """Steps so far. An offline run counts its updates in their place."""
        return self.stats.updates if self._config.data.offline else self.stats.steps

    @property
    def seconds_here(self) -> float:
        """Since this command started."""
        return time.monotonic() - self._started

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + self.seconds_here

    def rewind(self) -> None:
        """Goes back to the last checkpoint, as the run has."""
        self.flush()
        self._start_from_checkpoint()

    def add(self, report: ActorReport | LearnerReport | ReplayReport) -> None:
        self.stats.add(report, self._roles.run_plan.config.actors.count)
        if isinstance(report, LearnerReport) and report.findings is not None:
            self._data_findings = report.findings
        if isinstance(report, ReplayReport):
            for step, total_reward, length, success, task in report.episodes:
                scalars = {"train/return": total_reward, "train/length": length}
                scalars |= _if_known("train/success", success)
                own = {} if task is None else _of_task(self._config.tasks[task], scalars)
                self._write(step, scalars | own)
                for tag, value in (scalars | own).items():
                    totals.add(self._episodes, tag, value)
        # The last step is logged once the learner has caught up with it.
        if self._logged_steps + self._log_every <= self.clock < self._config.length:
            self.log_scalars()

    def add_evaluation(self, evaluation: Evaluation, steps: int) -> Score:
        """`steps` is where the run stood when the evaluated weights were taken."""
        self._eval_return, self.eval_steps = evaluation.mean_return, steps
        self._eval_success, scalars = evaluation.success_rate, _scalars_of(evaluation)
        videos = {"eval/video": evaluation.video, "eval/prediction": evaluation.prediction}
        for name, own in evaluation.tasks.items():
            scalars |= _of_task(name, _scalars_of(own))
            videos |= _of_task(name, {"eval/video": own.video})
        for tag, video in videos.items():
            if video is not None:
                self._metrics.write_gif(steps, tag, video)
        self._write(steps, scalars)
        self._callbacks.post("evaluation", steps, scalars)
        return self.findings.add(scalars, steps)

    def log_scalars(self) -> None:
        self._logged_steps = self.clock
        self.stats.mark(self.seconds)
        scalars = self.stats.take_scalars()
        self._write(self.clock, scalars | self._callbacks.scalars)
        self._callbacks.post("progress", self.clock, totals.means(self._episodes) | scalars)
        self._episodes.clear()

    def refresh(self, phase: str) -> None:
        """Cheap unless it is time to show or write something."""
        now = self.seconds
        if now - self._displayed >= _DISPLAY_SECONDS:
            self._displayed = now
            self.stats.mark(now)
            self._progress.show(self._status(phase))
        if now - self._summarized >= _SUMMARY_SECONDS or phase != self._phase:
            self._summarized, self._phase = now, phase
            self.flush()
            with self._surviving_a_full_disk():
                write_summary(self._folder, self._summary("running", phase))

    def flush(self) -> None:
        with self._surviving_a_full_disk():
            self._metrics.flush()

    def counters(self) -> Counters:
        return self._roles.counters.model_copy(update={"seconds": round(self.seconds, 3)})

    def close(self, status: str, reason: str) -> dict[str, Any]:
        self._progress.show(self._status(status)._replace(seconds_left=0.0, bottleneck=None))
        self._progress.close()
        summary: dict[str, Any] = self._summary(status, phase=None) | {"reason": reason}
        for note in summary["notes"].values():
            log.warning(note)
        self.flush()
        with self._surviving_a_full_disk():
            write_summary(self._folder, summary)
        return summary

    def _start_from_checkpoint(self) -> float:
        """Returns the run's clock at the last line of metrics that stays."""
        counts = (0, 0, 0)
        if self._saved.last is not None:
            manifest = self._saved.last.manifest
            counts = manifest.cut.steps, manifest.updates, manifest.cut.episodes
        self.stats = RunStatistics(self._roles.counters, *counts)
        self._logged_steps = self.clock
        self._metrics = MetricsWriter(self._folder, self.clock)
        self._metrics.write_text(self.clock, "settings", render(self._config))
        self.findings = Findings(self._config.eval)
        self._eval_return = self._eval_success = self.eval_steps = None
        seconds = 0.0
        for row in read_rows(self._folder):
            seconds = row["seconds"]
            if row.get("train/return") is not None:
                self.stats.recent_returns.append(row["train/return"])
            if "eval/return" in row:
                self._eval_return, self.eval_steps = row["eval/return"], row["step"]
                self._eval_success = row.get("eval/success")
                self.findings.add(row, row["step"])
        return seconds

    @contextlib.contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("Cannot write to %s: %s.", self._folder, error.strerror)

    def _write(self, step: int, scalars: dict[str, float]) -> None:
        self._metrics.write(step, self.seconds, scalars)

    def _summary(self, status: str, phase: str | None) -> dict[str, Any]:
        stats, counters, last = self.stats, self.counters(), self._saved.last
        roles = self._role_rows(training=phase != "evaluating") if phase else []
        working = [r["role"] for r in roles if r["phase"] in ("working", "leaving")]
        shown = self._status(phase) if phase else None
        return {
            "status": status,
            "phase": phase,
            "steps": stats.steps,
            "frames": stats.steps * self._config.env.action_repeat,
            "updates": stats.updates,
            "episodes": stats.episodes,
            **counters.model_dump(exclude={"incarnations", "evaluations"}),
            "steps_per_second": round(stats.steps / counters.seconds, 3),
            "train_return": self._train_return(),
            "eval_return": self._eval_return,
            "eval_success": self._eval_success,
            "eval_steps": self.eval_steps,
            "best_return": self.best and self.best.mean,
            "best_steps": self.best and self.best.steps,
            "notes": self._data_findings | self.findings.notes(self.best),
            "checkpoint_steps": last.steps if last else None,
            "bottleneck": shown and shown.bottleneck,
            "advice": shown and shown.advice,
            "actors": sum(role.startswith("actor") for role in working),
            "roles": roles,
        }

    def _role_rows(self, training: bool) -> list[dict[str, Any]]:
        lags = {actor_name(number): lag for number, lag in self.stats.lags.items()}
        restarts = self._roles.restart_policy.restarts
        return [
            {**status._asdict(), "lag": lags.get(status.role), "restarts": restarts[status.role]}
            for status in self._roles.fleet.statuses()
            if training or not status.role.startswith("actor")
        ]

    def _train_return(self) -> float | None:
        return fmean(self.stats.recent_returns) if self.stats.recent_returns else None

    def _status(self, phase: str) -> Status:
        rates, training = self.stats.rates(), phase == "training"
        paced = self._config.updates_per_step != "free" and not self._config.data.offline
        return Status(
            phase=phase,
            seconds=self.seconds,
            steps=self.clock,
            total_steps=self._config.length,
            unit=self._config.clock_unit,
            by_rollouts=self._by_rollouts,
            train_return=self._train_return(),
            eval_return=self._eval_return,
            steps_per_second=rates.steps_per_second,
            updates_per_second=rates.updates_per_second,
            seconds_left=self._seconds_left(rates) if training else None,
            bottleneck=rates.bottleneck
            if paced and rates.updates_per_second and training
            else None,
        )

    def _seconds_left(self, rates: Rates) -> float | None:
        """With pacing it goes by updates, which unlike steps keep their rate after the warm-up."""
        config, stats = self._config, self.stats
        if config.data.offline:
            left, rate = float(config.updates - stats.updates), rates.updates_per_second
        elif config.updates_per_step == "free" or self._by_rollouts:
            left, rate = float(config.steps - stats.steps), rates.steps_per_second
        else:
            left = (config.steps - stats.steps) * config.updates_per_step + stats.pending_updates
            rate = rates.updates_per_second
        limits = [left / rate] if rate else []
        if config.max_seconds:
            limits.append(config.max_seconds - self.seconds_here)
        return max(min(limits), 0.0) if limits else None


def _scalars_of(evaluation: Evaluation) -> dict[str, float]:
    return {
        "eval/return": evaluation.mean_return,
        "eval/return_std": pstdev(evaluation.returns),
        "eval/length": fmean(evaluation.lengths),
        **_if_known("eval/success", evaluation.success_rate),
        **totals.means(evaluation.diagnostics, "eval/"),
        **totals.means(evaluation.log, "eval/env/"),
    }


def _of_task(name: str, by_tag: dict[str, Any]) -> dict[str, Any]:
    return {f"{tag}/{name}": value for tag, value in by_tag.items()}


def _if_known(tag: str, value: float | None) -> dict[str, float]:
    return {} if value is None else {tag: float(value)}
