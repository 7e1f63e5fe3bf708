"""An actor, the evaluator and a collector as Ray actors."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import ray
from ray.actor import ActorHandle

from planfleet.common import pauses
from planfleet.common.messages import Chunk, EvaluationRequest, StepQuota
from planfleet.common.packets import pack
from planfleet.common.process import RemoteRole
from planfleet.common.protocols import Compute
from planfleet.common.reports import ActorReport, Evaluation, Forecast, Notice

if TYPE_CHECKING:  # The driver imports this module, and has no use for torch.
    from planfleet.actors.actor import Actor
    from planfleet.actors.collector import Collector
    from planfleet.actors.evaluator import AnyEvaluator

R = TypeVar("R")

_IDLE_SECONDS = 0.2
_WARM_UP_SECONDS = 1.0


def _report_pauses(replay: ActorHandle) -> None:
    worker = ray.get_runtime_context().get_actor_id()
    pauses.listeners.append(lambda paused: replay.note_pause.remote(worker, paused))


class RemoteActor(RemoteRole[ActorReport]):
    """An `Actor` in a Ray actor. It trades its chunks with replay for quotas of new steps."""

    def start(
        self, make: Callable[[Compute], Actor], replay: ActorHandle, starts_randomly: bool
    ) -> None:
        """Its policy can wait until the learner is busy with the warm-up's steps.

        A GPU or a lower precision may be refused, though, and that should come before the run.
        """
        _report_pauses(replay)
        self._actor = self._build(make, with_torch=False)
        if not starts_randomly or self._setup.gpu or self._setup.precision != "float32":
            self._build_policy()
        self._warming: Iterator[None] | None = None
        self._asked_at = math.inf
        self._replay = replay
        self._quota = StepQuota(steps=0, random=True)
        self._sent: list[Chunk] = []
        self._exchange: ray.ObjectRef | None = None
        self._newest: list[ray.ObjectRef] = []
        self._loaded: list[ray.ObjectRef] = []

    def _work(self, deadline: float) -> ActorReport:
        while (left := deadline - time.monotonic()) > 0:
            if not self._quota.steps and not self._renew_quota(left):
                if self._actor.version is None and self._is_idle():
                    with self._actor.waiting.running():
                        self._warm_up()
                break
            if not self._quota.random:
                self._build_policy()
                self._refresh_weights()
            self._actor.step(self._quota.random)
            self._quota = self._quota._replace(steps=self._quota.steps - 1)
        return self._actor.report()

    def halt(self) -> None:
        """Hands over its last steps. Those sent before may still be on their way, so go again."""
        actor = self._actor
        with contextlib.closing(actor):
            packet = pack(self._sent + actor.flush())
            ray.get(self._replay.push.remote(actor.number, actor.incarnation, packet))

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._actor.set_attributes(values)

    def _renew_quota(self, seconds: float) -> bool:
        actor = self._actor
        if self._exchange is None:
            self._sent, self._asked_at = actor.flush(), time.monotonic()
            packet = pack(self._sent)
            self._exchange = self._replay.exchange.remote(actor.number, actor.incarnation, packet)
        with actor.waiting.running():
            if not ray.wait([self._exchange], timeout=seconds)[0]:
                return False
        (self._quota, self._newest), self._exchange = ray.get(self._exchange), None
        return self._quota.steps > 0

    def _is_idle(self) -> bool:
        """The warm-up's quotas come at once. After the last, the learner has much to do."""
        if not self._sent or time.monotonic() - self._asked_at < _IDLE_SECONDS:
            return False
        return self._exchange is not None and not ray.wait([self._exchange], timeout=0)[0]

    def _build_policy(self) -> None:
        if not self._actor.has_policy:
            with pauses.announced():
                self._build(lambda _: self._actor.build_policy())

    def _warm_up(self) -> None:
        """Or the learner would wait for it later. Untrained weights give too many ties to check."""
        self._build_policy()
        if self._warming is None:
            [newest] = ray.get(self._replay.newest_weights.remote())
            if not (weights := ray.get(newest)).version:
                return
            self._warming = self._actor.warm_up(weights)
        deadline = time.monotonic() + _WARM_UP_SECONDS
        for _ in self._warming:
            if time.monotonic() >= deadline or not self._is_idle():
                break

    def _refresh_weights(self) -> None:
        """Goes on with the old weights while newer ones travel here, if its quota allows."""
        version = self._actor.version
        too_old = version is None or version < self._quota.least_version
        if self._newest != self._loaded and (too_old or ray.wait(self._newest, timeout=0)[0]):
            self._actor.controller.load(ray.get(self._newest[0]))
            self._loaded = self._newest


class _Player(RemoteRole[R]):
    """Plays episodes in steps, each of which gives None but the last."""

    _steps: Iterator[R | None] = iter(())

    def _work(self, deadline: float) -> R | None:
        for result in self._steps:
            if result is not None or time.monotonic() >= deadline:
                return result
        return None


class RemoteEvaluator(_Player[Evaluation | Forecast]):
    """An evaluator in a Ray actor."""

    def start(self, make: Callable[[Compute], AnyEvaluator], replay: ActorHandle) -> None:
        _report_pauses(replay)
        self._evaluator = self._build(make)

    def begin(
        self, request: EvaluationRequest
    ) -> tuple[Evaluation | Forecast | None, list[Notice]]:
        self._steps = self._evaluator.stepwise(*request)
        return self.work(0)

    def halt(self) -> None:
        self._evaluator.close()

    def _work(self, deadline: float) -> Evaluation | Forecast:
        return super()._work(deadline) or Forecast(self._evaluator.forecast)


class RemoteCollector(_Player[list[Chunk]]):
    """A `Collector` in a Ray actor."""

    def start(self, make: Callable[[Compute], Collector]) -> None:
        self._collector = self._build(lambda own: make(Compute.at_once(own.device, own.precision)))

    def begin(self, seeds: list[int]) -> tuple[list[Chunk] | None, list[Notice]]:
        self._steps = self._collector.play(seeds)
        return self.work(0)

    def halt(self) -> None:
        self._collector.close()
