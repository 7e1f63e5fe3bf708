"""Writes checkpoints and policy files in a thread, so that a slow disk holds no role up."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path

from planfleet.common.arrays import Arrays
from planfleet.common.messages import ReplaySnapshot, Weights
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.runtimes.fleet import LearnerState
from planfleet.deploy.runtimes.roles import RoleFailure
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.store import policy_file, run_folder
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.deploy.store.checkpoint_writer import CheckpointWriter
from planfleet.deploy.store.manifest import Counters
from planfleet.deploy.store.policy_file import Score

_POLICY_SECONDS = 30.0
"""How often the policy file follows the learner."""


class Checkpointer:
    """Knows when a checkpoint or a policy file is due, and writes it in a thread."""

    def __init__(
        self, folder: os.PathLike[str], config: RunConfig, spec: TaskSpec, last: Checkpoint | None
    ) -> None:
        self._folder, self._config, self._spec = folder, config, spec
        keep = config.checkpoint.keep
        self.writer = CheckpointWriter(folder, config.fixed_values(), spec, keep, last)
        self._thread = ThreadPoolExecutor(1, "planfleet-checkpointer")
        self._newest = self._thread.submit(lambda: None)
        # Early, since a snapshot waits for the learner and lacks the steps that actors hold.
        every = config.checkpoint.every_seconds
        self._interval = max(every - 1, 0.8 * every)
        self._checkpoint_at = time.monotonic() + self._interval
        self._policy_at = 0.0
        self._closing = False

    @property
    def idle(self) -> bool:
        return self._newest.done()

    @property
    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._checkpoint_at

    @property
    def policy_due(self) -> bool:
        return time.monotonic() >= self._policy_at

    def last_learner(self) -> LearnerState:
        """What stands in for the state of a learner that is lost."""
        last = self.writer.last
        return LearnerState(
            *(last.manifest.updates, last.learner_state) if last else (0, lambda: None)
        )

    def checkpoint(
        self,
        counters: Counters,
        learner: LearnerState,
        snapshot: ReplaySnapshot,
        segments: list[range],
        export: Callable[[range], Arrays],
        learner_failed: bool,
    ) -> Future[None]:
        """Call only while `idle`: the snapshot must follow on from the last checkpoint."""

        def rows() -> Iterator[tuple[range, Arrays]]:
            for segment in segments:
                if self._closing:
                    raise CancelledError
                yield segment, export(segment)

        def write() -> None:
            if not Path(self._folder, run_folder.CONFIG).exists():  # It has been deleted.
                Path(self._folder).mkdir(parents=True, exist_ok=True)
                run_folder.write_config(self._folder, self._config)
            state = learner.fetch()
            self.writer.write(counters, learner.updates, state, snapshot, rows(), learner_failed)

        self._checkpoint_at = time.monotonic() + self._interval
        return self._submit(write)

    def policy(self, weights: Weights, score: Score | None = None) -> Future[None]:
        self._policy_at = time.monotonic() + _POLICY_SECONDS
        return self._write_policy(policy_file.NAME, weights, score)

    def best_policy(self, weights: Weights, score: Score) -> Future[None]:
        return self._write_policy(policy_file.BEST, weights, score)

    def wait(self) -> None:
        self._newest.exception()

    def close(self) -> None:
        self._closing = True
        self._thread.shutdown()

    def _write_policy(self, name: str, weights: Weights, score: Score | None) -> Future[None]:
        content = self._config, self._spec, weights, score
        return self._submit(lambda: policy_file.write_policy(Path(self._folder, name), *content))

    def _submit(self, job: Callable[[], None]) -> Future[None]:
        self._newest = self._thread.submit(job)
        return self._newest


def in_background(saving: Future[None], what: str, confirm: bool = False) -> None:
    """A save that fails does not end the run, since the next may work."""

    def report(done: Future[None]) -> None:
        error = done.exception()
        if error is None and confirm:
            log.error("Saved %s.", what)
        elif error is not None and not isinstance(error, RoleFailure | CancelledError):
            log.error("Could not save %s: %s. The previous one stands.", what, error)

    saving.add_done_callback(report)
