"""A Ray cluster that was there before the run: joining it, its nodes, and waiting for more."""

import contextlib
import logging
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import AuthenticationError, RayError

from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.errors import InputError
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement import node_selection
from planfleet.deploy.placement.hardware import Hardware, Node, Shortage
from planfleet.deploy.placement.resources import place
from planfleet.deploy.runtimes.fleet import Fleet
from planfleet.deploy.runtimes.on_ray import shipping
from planfleet.deploy.runtimes.on_ray.fleet import RayFleet
from planfleet.deploy.runtimes.on_ray.session import tidy_output
from planfleet.deploy.runtimes.on_ray.worker import (
    LONG_SECONDS,
    POLL_SECONDS,
    Worker,
    is_own_ray,
    on_node,
)
from planfleet.deploy.runtimes.roles import RoleFailure
from planfleet.deploy.settings.schema import RayConfig, RunConfig
from planfleet.deploy.startup import task_specs
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.checkpoint import Checkpoint

T = TypeVar("T")

_AUTOSCALER_SECONDS = 900.0
_CONNECT_SECONDS = 10.0
_GROUP_LABEL = "ray.io/node-group"
"""Only the nodes that the cluster launcher or KubeRay made have it."""


@contextlib.contextmanager
def joined(address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    assert address is not None
    _check_reachable(address)
    tidy_output()
    try:
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise InputError(
                f"The Ray cluster at {address} did not accept this process: "
                f"{str(error).splitlines()[0]}\nSet RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN_PATH "
                "to a copy of the cluster's token file."
            ) from None
        except (ConnectionError, ValueError, RuntimeError, RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray would try for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"{address} is not the address of a Ray head, such as 10.0.0.1:6379 or `auto`. "
            "From a machine outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot reach a Ray head at {address}: {error}.") from None


def nodes() -> tuple[Node, ...]:
    free = available_resources_per_node()
    return tuple(
        Node(
            id=node["NodeID"],
            address=node["NodeManagerAddress"],
            resources=node["Resources"],
            free=free.get(node["NodeID"], {}),
            is_head="node:__internal_head__" in node["Resources"],
        )
        for node in sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
        if node["Alive"]
    )


def ask_every_node(
    function: Callable[..., T], *arguments: Any, seconds: float
) -> list[tuple[Node, T | str]]:
    """Each node's result, or the last line of its error."""
    calls = [
        (node, ray.remote(function).options(num_cpus=0, **on_node(node, True)).remote(*arguments))
        for node in nodes()
    ]
    ray.wait([call for _, call in calls], num_returns=len(calls), timeout=seconds)

    def result(call: ray.ObjectRef) -> T | str:
        try:
            return ray.get(call, timeout=POLL_SECONDS)
        except RayError as error:
            return str(error).strip().splitlines()[-1]

    return [(node, result(call)) for node, call in calls]


class Cluster:
    """A `Site` that is a running Ray cluster."""

    def __init__(self, config: RayConfig, stop: StopRequest) -> None:
        self._config, self._stop = config, stop
        self._shipment = shipping.Shipment()

    def hardware(self) -> Hardware:
        found, totals = nodes(), Counter[Any]()
        for node in found:
            totals.update(node.resources)
        cpus, gpus, memory = int(totals["CPU"]), int(totals["GPU"]), totals["memory"]
        return Hardware(cpus, gpus, totals, nodes=found, memory_bytes=memory or math.inf)

    def may_grow(self) -> bool:
        return self._wait_seconds() > 0

    def wait_for(self, config: RunConfig) -> Hardware:
        deadline, demand = time.monotonic() + self._wait_seconds(), None
        try:
            while True:
                try:
                    place(config, hardware := self.hardware())
                except Shortage as shortage:
                    if time.monotonic() >= deadline:
                        raise
                    log.warning(
                        "Waiting up to %.0f s for nodes. %s", self._wait_seconds(), shortage
                    )
                    # An autoscaler adds nodes for what is asked of Ray, and this asks for it all.
                    demand = demand or ray.util.placement_group(_bundles(config))
                    self._stop.check()
                    time.sleep(4 * POLL_SECONDS)
                else:
                    return hardware
        finally:
            if demand is not None:
                ray.util.remove_placement_group(demand)

    def inspect(self, config: RunConfig) -> tuple[Task, TaskSpec, TaskSpec]:
        """On a node that an actor could have, since the head may lack the simulator."""
        task = task_specs.find_task(config)
        if is_own_ray():
            specs = task_specs.inspect(task, config.eval)
            self._shipment = shipping.Shipment.local()
            return task, *specs
        shipping.check_lasting(run_folder.location(config.run_dir))
        if config.ray.ship_code:
            self._shipment = shipping.Shipment.packed(config)
            task = replace(task, folder=None) if self._shipment.archives else task
        hardware = self.wait_for(config)
        request = place(config, hardware).actor
        node = node_selection.least_loaded(hardware.nodes, request, ())
        role, cls = "first environment", task_specs.Inspector
        worker = Worker(role, cls, request, node, False, LONG_SECONDS, self._stop)
        try:
            worker.ask(
                "start", self._shipment.parcel(partial(task_specs.inspect, task, config.eval))
            )
            while not ray.wait([worker.call], timeout=POLL_SECONDS)[0]:
                self._stop.check()
                worker.watch()
            spec, eval_spec = worker.answer()
            return task, spec, eval_spec
        except RoleFailure as failure:
            raise InputError(
                f"task={task.name} could not be built on a worker: {failure.cause}"
            ) from None
        finally:
            worker.kill()

    def start_ray(self) -> shipping.Shipment:
        return self._shipment

    def fleet(self, run_plan: RunPlan, checkpoint: Checkpoint | None) -> Fleet:
        return RayFleet(run_plan, checkpoint, nodes, self._shipment, self._stop)

    def _wait_seconds(self) -> float:
        if self._config.wait_seconds != "auto":
            return self._config.wait_seconds
        managed = any(_GROUP_LABEL in node["Labels"] for node in ray.nodes())
        return _AUTOSCALER_SECONDS if managed else 0.0


def _bundles(config: RunConfig) -> list[dict[str, float]]:
    """What the settings ask for by name, and a CPU for each learner."""
    actors, learner = config.actors, config.learner
    asked = {"CPU": actors.cpus, "GPU": actors.gpus, **actors.resources}
    each = {name: amount for name, amount in asked.items() if amount != "auto" and amount}
    gpus = float(learner.device == "cuda") if learner.gpus == "auto" else learner.gpus
    bundles = [{"CPU": 1.0, "GPU": gpus}] * config.learner_count + [each] * config.actor_count
    bundles += [dict(actors.resources)] * bool(config.eval.episodes)
    return [bundle for bundle in bundles if bundle]
