"""Where a run takes place: on this machine, or on a cluster that it joins."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.specs import TaskSpec
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.hardware import Hardware, local_hardware
from planfleet.deploy.placement.resources import place
from planfleet.deploy.runtimes.fleet import Fleet
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup import task_specs
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.replay.config import check_fits, columns

if TYPE_CHECKING:
    from planfleet.deploy.runtimes.on_ray.shipping import Shipment


class Site(Protocol):
    """Where a run takes place: it knows the hardware, and starts fleets on it."""

    def hardware(self) -> Hardware: ...

    def may_grow(self) -> bool:
        """Whether nodes that are missing are worth waiting for."""

    def wait_for(self, config: RunConfig) -> Hardware:
        """The hardware, once the run fits it. Raises `Shortage` if it never does."""

    def inspect(self, config: RunConfig) -> tuple[Task, TaskSpec, TaskSpec]:
        """The task as workers can build it, its spec in training, and its spec in evaluation."""

    def start_ray(self) -> "Shipment":
        """Unless it is running. Call it after `inspect`."""

    def fleet(self, run_plan: RunPlan, checkpoint: Checkpoint | None) -> Fleet: ...


SiteOpener = Callable[[RunConfig, StopRequest], contextlib.AbstractContextManager[Site]]


def cluster_address(given: str | None) -> str | None:
    """None where there is no cluster to join."""
    address = given or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def has_cluster(config: RunConfig) -> bool:
    return cluster_address(config.ray.address) is not None or _has_ray()


def _has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextlib.contextmanager
def open_site(config: RunConfig, stop: StopRequest) -> Iterator[Site]:
    """A program that has called `ray.init` keeps that Ray."""
    if config.runtime == "ray" and config.objects:
        from planfleet.deploy.runtimes.on_ray.shipping import check_sendable

        check_sendable(config)
    if config.runtime == "ray" and has_cluster(config):
        from planfleet.deploy.runtimes.on_ray.cluster import Cluster, joined

        with joined(cluster_address(config.ray.address)), stop.listening():
            yield Cluster(config.ray, stop)
    else:
        with contextlib.ExitStack() as stack:
            yield _ThisMachine(stack, stop)


class _ThisMachine:
    """The local `Site`. It imports torch and Ray late, so that bad input does not wait for them."""

    def __init__(self, stack: contextlib.ExitStack, stop: StopRequest) -> None:
        self._stack, self._stop = stack, stop

    def hardware(self) -> Hardware:
        return local_hardware()

    def may_grow(self) -> bool:
        return False

    def wait_for(self, config: RunConfig) -> Hardware:
        place(config, hardware := self.hardware())
        return hardware

    def inspect(self, config: RunConfig) -> tuple[Task, TaskSpec, TaskSpec]:
        task = task_specs.find_task(config)
        specs = task_specs.inspect(task, config.eval)
        self._stack.enter_context(self._stop.listening())  # Until now a signal just ends us.
        return task, *specs

    def fleet(self, run_plan: RunPlan, checkpoint: Checkpoint | None) -> Fleet:
        config, spec = run_plan.config, run_plan.spec
        if config.runtime == "inline":  # It works where Ray is not installed.
            from planfleet.deploy.runtimes.inline import InlineFleet

            return InlineFleet(run_plan, checkpoint)
        check_fits(config.replay.capacity, columns(spec, config.method.data_needs(spec).extras))
        from planfleet.deploy.runtimes.on_ray.fleet import RayFleet

        return RayFleet(run_plan, checkpoint, tuple, self.start_ray(), self._stop)

    def start_ray(self) -> "Shipment":
        from planfleet.deploy.runtimes.on_ray.session import local_ray
        from planfleet.deploy.runtimes.on_ray.shipping import Shipment

        if not _has_ray():
            self._stack.enter_context(local_ray(self.hardware()))
            self._stack.enter_context(self._stop.listening())
        return Shipment.local()
