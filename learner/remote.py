"""The learner as a Ray actor."""

import time
from collections.abc import Callable

import ray
from ray.actor import ActorHandle

from planfleet.common.arrays import Arrays
from planfleet.common.process import RemoteRole
from planfleet.common.protocols import Compute
from planfleet.common.reports import LearnerReport
from planfleet.learner.learner import Learner

_PUBLISH_SHARE = 0.05
"""Large weights are published less often, so that it takes at most this share of the time."""
_IDLE_SECONDS = 0.25
"""With nothing to do for this long it reports, since the run may be at its end."""


class RemoteLearner(RemoteRole[LearnerReport]):
    def start(self, make: Callable[[Compute], Learner]) -> None:
        self._learner = make(self.compute)
        self._published_version, self._publish_after = -1, 0.0
        self._announcement: ray.ObjectRef | None = None

    def restore(self, updates: int, state: Arrays) -> None:
        self._learner.restore(updates, state)

    def connect(self, replay: ActorHandle) -> None:
        self._replay = replay
        self._next_bundle = replay.sample.remote()
        self.publish_now()

    def _work(self, deadline: float) -> LearnerReport:
        """The next bundle is always on its way while the last is being used."""
        learner = self._learner
        while (left := deadline - time.monotonic()) > 0:
            if learner.has_batch:
                learner.update()
                continue
            self._publish_if_due()
            with learner.waiting.running():
                if not ray.wait([self._next_bundle], timeout=0.005)[0]:
                    self._publish()  # The actors are behind, so it costs the run nothing.
                    if not ray.wait([self._next_bundle], timeout=min(left, _IDLE_SECONDS))[0]:
                        break
            bundle = ray.get(self._next_bundle)
            self._next_bundle = self._replay.sample.remote()
            learner.receive(bundle)
        self._publish_if_due()
        return learner.report()

    def publish_now(self) -> None:
        """Returns once replay knows of the current weights."""
        self._publish()
        ray.get(self._announcement)

    def state(self) -> tuple[int, Arrays]:
        return self._learner.updates, self._learner.state()

    def _publish_if_due(self) -> None:
        if (start := time.monotonic()) >= self._publish_after:
            self._publish()
            self._publish_after = start + (time.monotonic() - start) / _PUBLISH_SHARE

    def _publish(self) -> None:
        if self._learner.updates > self._published_version:
            weights = self._learner.weights()
            self._announcement = self._replay.announce.remote([ray.put(weights)], weights.version)
            self._published_version = weights.version
