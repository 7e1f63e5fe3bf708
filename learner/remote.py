"""The learner as a Ray actor."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import ray
from ray.actor import ActorHandle

from planfleet.common.arrays import Arrays
from planfleet.common.errors import FAULTS
from planfleet.common.messages import Bundle
from planfleet.common.process import RemoteRole, choose_compute
from planfleet.common.protocols import Compute, Setup
from planfleet.common.reports import LearnerReport

if TYPE_CHECKING:  # The driver imports this module, and has no use for torch.
    from planfleet.learner.learner import Learner

_PUBLISH_SHARE = 0.05
"""Large weights are published less often, so that it takes at most this share of the time."""
_PUBLISH_SECONDS = 0.2
"""Actors take weights only once in many batches. Those of a rollout, though, they wait for."""
_IDLE_SECONDS = 0.25
"""With nothing to do for this long it reports, since the run may be at its end."""


class RemoteLearner(RemoteRole[LearnerReport]):
    """A `Learner` in a Ray actor. It prefetches batches and publishes weights.

    Of several, it is the first. The others learn from each bundle that it passes on.
    """

    def start(self, make: Callable[[Compute], Learner]) -> None:
        self._learner = self._build(make)
        self._published_version, self._publish_after = -1, 0.0
        self._announcement: ray.ObjectRef | None = None
        self._followers: Sequence[ActorHandle] = ()

    def lead(self, followers: Sequence[ActorHandle]) -> None:
        from planfleet.learner.group import Rendezvous

        self._followers, self._rendezvous = followers, Rendezvous(ray.util.get_node_ip_address())
        address, count = self._rendezvous.address, len(followers) + 1
        for rank, follower in enumerate(followers, 1):
            follower.join.remote(address, rank, count)
        self._learner.group = _join(address, 0, count, self._setup)

    def restore(self, updates: int, state: Arrays) -> None:
        self._learner.restore(updates, state)

    def connect(self, replay: ActorHandle) -> None:
        self._replay = replay
        self._next_bundle = replay.sample.remote()
        self.publish_now()

    def _work(self, deadline: float) -> LearnerReport:
        learner = self._learner
        while (left := deadline - time.monotonic()) > 0:
            if not learner.has_batch and not self._receive(min(left, _IDLE_SECONDS)):
                break
            learner.update()
            if learner.updates == 1:
                break  # The display and the summary show at once that training has begun.
        self._publish_if_due()
        return learner.report()

    def _receive(self, seconds: float) -> bool:
        """The next bundle is always on its way while the last is being used.

        A GPU is still working through the last. Publishing waits for that, so it comes second.
        """
        with self._learner.waiting.running():
            if not ray.wait([self._next_bundle], timeout=0.005)[0]:
                self._publish()  # The actors are behind, so it costs the run nothing.
                if not ray.wait([self._next_bundle], timeout=seconds)[0]:
                    return False
        bundle = ray.get(self._next_bundle)
        for follower in self._followers:
            follower.learn.remote(self._next_bundle)
        self._next_bundle = self._replay.sample.remote()
        self._learner.receive(bundle)
        self._publish_if_due()
        return True

    def publish_now(self) -> None:
        """Returns once replay knows of the current weights."""
        self._publish()
        ray.get(self._announcement)

    def state(self) -> tuple[int, Arrays]:
        return self._learner.updates, self._learner.state()

    def _publish_if_due(self) -> None:
        if (start := time.monotonic()) >= self._publish_after:
            least = _PUBLISH_SECONDS if self._learner.updates > self._published_version + 1 else 0
            self._publish()
            self._publish_after = start + max((time.monotonic() - start) / _PUBLISH_SHARE, least)

    def _publish(self) -> None:
        if self._learner.updates > self._published_version:
            weights = self._learner.weights()
            self._announcement = self._replay.announce.remote([ray.put(weights)], weights.version)
            self._published_version = weights.version


class RemoteFollower(RemoteRole[None]):
    """A further `Learner` in a Ray actor. It makes each update with the first, on its own share."""

    def start(self, make: Callable[[Compute], Learner]) -> None:
        self._learner = self._build(make)
        self._failure: BaseException | None = None

    def restore(self, updates: int, state: Arrays) -> None:
        self._learner.restore(updates, state)

    def join(self, address: tuple[str, int], rank: int, count: int) -> None:
        with self._keeping_failure():
            self._learner.group = _join(address, rank, count, self._setup)

    def learn(self, bundle: Bundle) -> None:
        with self._keeping_failure():
            self._learner.receive(bundle)
            while self._learner.has_batch and self._failure is None:
                self._learner.update()

    def _work(self, deadline: float) -> None:
        """Its metrics are the first learner's too, so it has only a failure to report."""
        if self._failure is not None:
            raise self._failure
        self._learner.report()

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        """No one waits for the first learner's calls, so the supervisor's next one raises."""
        try:
            yield
        except FAULTS as error:
            self._failure = self._failure or error


def _join(address: tuple[str, int], rank: int, count: int, setup: Setup) -> Any:
    from planfleet.learner.group import join

    return join(address, rank, count, ray.util.get_node_ip_address(), choose_compute(setup).device)
