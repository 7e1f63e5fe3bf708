"""Keeps the user informed of a run: its metrics, its summary and the progress display."""

import math
import time
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from planfleet.common.reports import ActorReport, Evaluation, LearnerReport, ReplayReport
from planfleet.deploy.progress import Progress, Status
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.store.metrics import MetricsWriter
from planfleet.deploy.store.run_folder import write_summary
from planfleet.deploy.tally import Rates, Tally

_DISPLAY_SECONDS = 0.5
_SUMMARY_SECONDS = 2.0


class Recorder:
    def __init__(self, config: RunConfig, folder: Path, started: float) -> None:
        self.tally = Tally()
        self._config, self._folder, self._started = config, folder, started
        self._metrics, self._progress = MetricsWriter(folder), Progress()
        self._log_every = min(max(config.steps // 200, 1), 1000)
        self._logged = (0, 0)
        self._displayed = self._summarized = -math.inf
        self._eval_return: float | None = None
        self._eval_steps: int | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add(self, report: ActorReport | LearnerReport | ReplayReport) -> None:
        self.tally.add(report)
        if isinstance(report, ReplayReport):
            for step, total_reward, length in report.episodes:
                self._write(step, {"train/return": total_reward, "train/length": length})
            if report.steps - self._logged[0] >= self._log_every:
                self.log_scalars()

    def add_evaluation(self, evaluation: Evaluation, steps: int) -> None:
        """`steps` is where the run stood when the evaluated weights were taken."""
        self._eval_return, self._eval_steps = evaluation.mean_return, steps
        scalars = {
            "eval/return": evaluation.mean_return,
            "eval/return_std": pstdev(evaluation.returns),
            "eval/length": fmean(evaluation.lengths),
        }
        self._write(steps, scalars)

    def log_scalars(self) -> None:
        tally = self.tally
        if (tally.steps, tally.updates) != self._logged:
            self._logged = tally.steps, tally.updates
            tally.mark(self.seconds)
            self._write(tally.steps, tally.take_scalars())

    def refresh(self, phase: str, actors: int) -> None:
        """Cheap unless it is time to show or write something."""
        now = self.seconds
        if now - self._displayed >= _DISPLAY_SECONDS:
            self._displayed = now
            self.tally.mark(now)
            self._progress.show(self._status(phase))
        if now - self._summarized >= _SUMMARY_SECONDS:
            self._summarized = now
            self._metrics.flush()
            write_summary(self._folder, self._summary("running", actors))

    def counters(self) -> dict[str, Any]:
        tally = self.tally
        return {
            "steps": tally.steps,
            "frames": tally.steps * self._config.env.action_repeat,
            "updates": tally.updates,
            "episodes": tally.episodes,
            "dropped_steps": tally.dropped_steps,
            "seconds": round(self.seconds, 3),
        }

    def close(self, status: str, reason: str) -> dict[str, Any]:
        self._progress.show(self._status(status)._replace(seconds_left=0.0, bottleneck=None))
        self._progress.close()
        summary = self._summary(status, actors=0) | {"reason": reason}
        write_summary(self._folder, summary)
        self._metrics.close()
        return summary

    def _write(self, step: int, scalars: dict[str, float]) -> None:
        self._metrics.write(step, self.seconds, scalars)

    def _summary(self, status: str, actors: int) -> dict[str, Any]:
        return {
            "status": status,
            **self.counters(),
            "steps_per_second": round(self.tally.steps / self.seconds, 3),
            "train_return": self._train_return(),
            "eval_return": self._eval_return,
            "eval_steps": self._eval_steps,
            "actors": actors,
            "actor_restarts": 0,
        }

    def _train_return(self) -> float | None:
        return fmean(self.tally.recent_returns) if self.tally.recent_returns else None

    def _status(self, phase: str) -> Status:
        rates, training = self.tally.rates(), phase == "training"
        paced = self._config.updates_per_step != "free"
        return Status(
            phase=phase,
            seconds=self.seconds,
            steps=self.tally.steps,
            total_steps=self._config.steps,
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
        config, tally = self._config, self.tally
        if config.updates_per_step == "free":
            left, rate = float(config.steps - tally.steps), rates.steps_per_second
        else:
            left = config.steps * config.updates_per_step - tally.updates
            rate = rates.updates_per_second
        limits = [left / rate] if rate else []
        if config.max_seconds:
            limits.append(config.max_seconds - self.seconds)
        return max(min(limits), 0.0) if limits else None
