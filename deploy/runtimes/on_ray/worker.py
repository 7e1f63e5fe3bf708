"""One role's Ray actor, as the driver sees it. No wait for it is without a limit."""

import os
import time
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from planfleet.common.errors import InputError, ProcessLost, RunError
from planfleet.common.reports import log
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.hardware import Node
from planfleet.deploy.placement.node_selection import ResourceRequest, describe
from planfleet.deploy.runtimes.fleet import RoleStatus
from planfleet.deploy.runtimes.roles import RoleFailure, titled

LONG_SECONDS = 900.0
"""For a role to start, or to compile."""
POLL_SECONDS = 0.25
WORK_SECONDS = 0.5
"""The length of a call to an actor or the evaluator. Each costs both sides milliseconds of CPU."""
_STOPPING_SECONDS = 30.0
"""After a signal, which may have ended Ray too, a call gets no longer than this."""
_SLOW_PLACING_SECONDS = 30.0


class Bundle(NamedTuple):
    """A place in a placement group, which a role may be given in place of a node."""

    group: Any
    number: int


class LostContact(RoleFailure):
    """The role could not reach another, which is the likelier culprit."""


class Worker:
    """One role's Ray actor. It has one call outstanding, `call`, whose result decides the next."""

    def __init__(
        self,
        role: str,
        cls: type,
        request: ResourceRequest | None,
        node: Node | Bundle | None,
        pinned: bool,
        timeout: float,
        stop: StopRequest,
    ) -> None:
        """One that is not `pinned` goes elsewhere if its node is full or gone."""
        self.role, self.request, self.timeout, self._stop = role, request, timeout, stop
        self.phase = "waiting"
        self.failure: RoleFailure | None = None
        self.call: ray.ObjectRef | None = None
        self.method = ""
        self.asked_at = time.monotonic()
        self.node_id = node.id if isinstance(node, Node) else ""
        self._address: str | None = None
        self._pid: int | None = None
        if request is None:  # Replay, in which every actor keeps a call open.
            options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 10**6}
        else:
            options = {"num_cpus": request.cpus, "num_gpus": request.gpus}
            options["resources"] = dict(request.resources)
            # Ray puts those that reserve nothing just anywhere.
            pinned = pinned or not request.needs
        # Ray would keep a record of each call, which grows its head by megabytes a minute.
        options["enable_task_events"] = False
        arguments = [request.setup] if request else []
        self.handle = ray.remote(**options, **on_node(node, pinned))(cls).remote(*arguments)
        self._location = self.handle.__ray_call__.remote(_locate)

    @property
    def seconds_unplaced(self) -> float:
        return time.monotonic() - self.asked_at if self.phase == "waiting" else 0.0

    def status(self) -> RoleStatus:
        return RoleStatus(self.role, self.phase, self._address, self._pid)

    def ask(self, method: str, *arguments: Any) -> None:
        self.call = getattr(self.handle, method).remote(*arguments)
        self.method, self.asked_at = method, time.monotonic()

    def answer(self) -> Any:
        """The result of `call`, which has ended."""
        call, self.call = self.call, None
        self._find()
        return self.wait(call)

    def get(self, method: str, *arguments: Any) -> Any:
        """A call beside the outstanding one, waited for."""
        return self.wait(getattr(self.handle, method).remote(*arguments))

    def probe(self, seconds: float | None = None) -> None:
        """Raises unless it is alive."""
        self.wait(self.handle.__ray_ready__.remote(), seconds)

    def wait(self, call: ray.ObjectRef, seconds: float | None = None) -> Any:
        if self.failure is not None:
            raise self.failure
        since = time.monotonic()
        while not ray.wait([call], timeout=POLL_SECONDS)[0]:
            self.check_silence(since, seconds or self.timeout)
        try:
            return ray.get(call)
        except RayError as error:
            self.failure = explain(self.role, error)
            raise self.failure from None

    def watch(self) -> None:
        """Raises if `call` is overdue. Waiting for a node is no fault, but is reported."""
        self._find()
        if self.phase != "waiting":
            limit = max(LONG_SECONDS, self.timeout) if self.method == "start" else self.timeout
            self.check_silence(self.asked_at + WORK_SECONDS, limit)
        elif self.seconds_unplaced > _SLOW_PLACING_SECONDS:
            needs = describe(self.request.needs) if self.request else ""
            if is_own_ray():
                log.warning("%s is slow to start. This machine may be busy.", titled(self.role))
                return
            log.warning(
                "%s is waiting for a node%s. `ray status` shows what is in use.",
                *(titled(self.role), needs and f" with {needs} free"),
            )

    def check_silence(self, since: float, seconds: float) -> None:
        silent = time.monotonic() - since
        if silent > seconds or min(silent, self._stop.seconds_waited) > _STOPPING_SECONDS:
            self.failure = RoleFailure(self.role, f"it was silent for {silent:.0f} s.", False)
            raise self.failure

    def kill(self) -> None:
        self.call = None
        ray.kill(self.handle)

    def _find(self) -> None:
        if self.phase == "waiting" and ray.wait([self._location], timeout=0)[0]:
            self.phase, self.asked_at = "starting", time.monotonic()
            self.node_id, self._address, self._pid = self.wait(self._location)


def on_node(node: Node | Bundle | None, pinned: bool) -> dict[str, Any]:
    """Ray's options for that."""
    if node is None:
        return {}
    if isinstance(node, Bundle):
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(*node)}
    soft = not pinned
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft, soft)}


def is_own_ray() -> bool:
    """Whether this program started it, on this machine."""
    return ray._private.worker._global_node.is_head()


def explain(role: str, error: RayError) -> RoleFailure:
    """Raises bad input as it is."""
    cause: BaseException = error
    while isinstance(cause, RayTaskError):
        cause = cause.cause
    if isinstance(cause, InputError):
        raise InputError(str(cause)) from None
    if isinstance(cause, RunError):
        return RoleFailure(role, str(cause), raised=not isinstance(cause, ProcessLost))
    if not isinstance(cause, RayError):
        return RoleFailure(role, str(error).strip(), raised=True)
    kind = RoleFailure if cause is error else LostContact
    summary = "its process or its node was lost" if cause is error else "it lost another role"
    return kind(role, f"{summary}.\n{cause}", raised=False)


def _locate(_: object) -> tuple[str, str, int]:
    return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), os.getpid()
