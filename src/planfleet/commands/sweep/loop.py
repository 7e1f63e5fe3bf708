"""Hands a sweep's trials to Ray, and follows them to their ends."""

from __future__ import annotations

import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING

from planfleet.commands.sweep.candidates import Candidate, Space
from planfleet.commands.sweep.trials import Planner, Trial
from planfleet.common.errors import InputError
from planfleet.common.reports import log
from planfleet.deploy.console import notices
from planfleet.deploy.console.notices import without_controls
from planfleet.deploy.console.output import say
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.reservations import needs_of
from planfleet.deploy.runtimes.on_ray.jobs import Job
from planfleet.deploy.store import run_folder

if TYPE_CHECKING:
    from planfleet.commands.sweep.search import Study

_POLL_SECONDS, _PRUNING_SECONDS, _PROGRESS_SECONDS = 0.1, 2.0, 30.0
_MOST_WAITING = 16
"""So many wait in Ray, where an autoscaler sees them."""


class Loop:
    """A search draws a setting only when no trial is waiting, so that it knows most."""

    def __init__(self, space: Space, planner: Planner, study: Study | None, prunes: bool) -> None:
        self._space, self._planner, self._study, self._prunes = space, planner, study, prunes
        self._queue, self._jobs = deque[Trial](), dict[Path, Job]()
        self._open, self._evaluated = list[Candidate](), dict[Path, object]()
        self._pruning_at, self._progress_at = 0.0, time.monotonic() + _PROGRESS_SECONDS
        self._earlier_notes: dict[Path, int] = {}
        self.trials: list[Trial] = []
        self.failures: dict[Path, str] = {}
        for candidate in space.known():
            self._add(candidate)

    def run(self, stop: StopRequest) -> None:
        """After a signal, the trials save before it raises."""
        try:
            while stop.number is None and self._hand_over():
                self._advance()
                self._prune()
            for job in self._jobs.values():
                job.stop()
            while self._jobs:
                self._advance()
            stop.check()
        finally:
            for job in self._jobs.values():
                job.close()

    def _add(self, candidate: Candidate) -> None:
        self.trials += candidate.trials
        self._open.append(candidate)
        wanted = (own for own in candidate.trials if own.folder.name not in self._space.pruned)
        self._queue += (trial for trial in wanted if not trial.has_finished())

    def _hand_over(self) -> bool:
        """Returns whether there is anything left to wait for."""
        while True:
            self._conclude()
            waiting = sum(not job.has_started for job in self._jobs.values())
            if self._queue and waiting < _MOST_WAITING:
                self._submit(self._queue.popleft())
            elif self._study and not waiting and len(self._space.drawn) < (self._space.draws or 0):
                self._add(self._study.draw())
            else:
                return bool(self._jobs)

    def _submit(self, trial: Trial) -> None:
        planner = self._planner
        self._earlier_notes[trial.folder] = len(notices.kept_in(trial.folder))
        try:
            run_plan, shipment = planner.plan(trial)
        except InputError as error:  # A drawn value may not suit, although the range's ends do.
            self._note_end(trial.folder, str(error))
            return
        runs, shipment = self._space.trial_count, shipment or planner.site.start_ray()
        needs = needs_of(run_plan.config, run_plan.spec, run_plan.placement, planner.hardware, runs)
        self._jobs[trial.folder] = Job(trial.train, run_plan, needs, planner.hardware, shipment)

    def _advance(self) -> None:
        time.sleep(_POLL_SECONDS)
        for folder, job in list(self._jobs.items()):
            had_started = job.has_started
            if not job.has_ended:
                job.advance()
            if job.has_started and not had_started:
                say(f"{folder.name}: started")
            if job.has_ended:
                del self._jobs[folder]
                if job.has_started:
                    self._note_end(folder, job.failure)
        running = [folder for folder, job in self._jobs.items() if job.has_started]
        if self._jobs and not running:
            next(iter(self._jobs.values())).warn_if_stranded()
        if running and time.monotonic() >= self._progress_at:
            self._progress_at = time.monotonic() + _PROGRESS_SECONDS
            say("\n".join(f"{folder.name}: {_standing(folder)}" for folder in running))

    def _note_end(self, folder: Path, failure: str | None) -> None:
        if failure is not None:
            self.failures[folder] = failure
            lines = failure.splitlines() or [""]
            said = f"failed: {without_controls(lines[-1 if 'Traceback' in failure else 0])}"
        else:
            said = "pruned" if folder.name in self._space.pruned else _standing(folder)
        say(f"{folder.name}: {said}")
        for note in notices.kept_in(folder)[self._earlier_notes.get(folder, 0) :]:
            if not note.startswith("error: ") and "planfleet resume` can go on" not in note:
                log.warning("%s", note)

    def _conclude(self) -> None:
        unended = {*self._jobs, *(trial.folder for trial in self._queue)}
        for candidate in list(self._open) if self._study else ():
            if self._study and unended.isdisjoint(trial.folder for trial in candidate.trials):
                self._open.remove(candidate)
                self._study.conclude(candidate)

    def _prune(self) -> None:
        if not self._study or not self._prunes or time.monotonic() < self._pruning_at:
            return
        self._pruning_at = time.monotonic() + _PRUNING_SECONDS
        for candidate in self._open:
            folders = [trial.folder for trial in candidate.trials]
            jobs = [self._jobs[folder] for folder in folders if folder in self._jobs]
            if jobs and self._has_news(folders) and self._study.should_prune(candidate):
                self._space.prune(candidate)
                self._queue = deque(own for own in self._queue if own.folder not in folders)
                for job in jobs:
                    job.stop()

    def _has_news(self, folders: list[Path]) -> bool:
        steps = [run_folder.read_summary(folder).get("eval_steps") for folder in folders]
        before, self._evaluated[folders[0]] = self._evaluated.get(folders[0]), steps
        return None not in steps and steps != before and folders[0].name not in self._space.pruned


def _standing(folder: Path) -> str:
    if not (summary := run_folder.read_summary(folder)):
        return "starting"
    score = "" if summary["eval_return"] is None else f", eval {summary['eval_return']:.1f}"
    done = f"{summary['steps']:,} steps" if summary["steps"] else f"{summary['updates']:,} updates"
    return f"{summary['phase'] or summary['status']}, {done}{score}"
