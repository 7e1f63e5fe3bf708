"""A sweep's runs. Each has a placement group, and its supervisor is on the driver's node."""

import contextlib
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.errors import FAULTS, InputError, RunError
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.hardware import Hardware
from planfleet.deploy.placement.node_selection import describe
from planfleet.deploy.placement.reservations import Needs
from planfleet.deploy.runtimes.fleet import Fleet
from planfleet.deploy.runtimes.on_ray.fleet import RayFleet
from planfleet.deploy.runtimes.on_ray.shipping import Shipment
from planfleet.deploy.runtimes.on_ray.worker import Bundle, on_node
from planfleet.deploy.runtimes.roles import EVALUATOR, LEARNER, REPLAY, actor_name, follower_name
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup.run_plan import RunPlan
from planfleet.deploy.store.checkpoint import Checkpoint

_SLOW_SECONDS = 30.0
_MOST_CRASHES = 2
_INTERRUPTED = "it was stopped by a signal."
_OF_THE_WORKER = ("RAY_", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


@dataclass
class _Reserved:
    """A `Site` that is one placement group. Ray moves a bundle whose node is lost."""

    found: tuple[Task, TaskSpec, TaskSpec]
    whole: Hardware
    shipment: Shipment
    needs: Needs
    bundles: list[Bundle]
    """One for each of the `needs`."""
    stop: StopRequest | None = None

    @contextlib.contextmanager
    def opened(self, _: RunConfig, stop: StopRequest) -> Iterator["_Reserved"]:
        with stop.listening():
            yield replace(self, stop=stop)

    def hardware(self) -> Hardware:
        return self.whole

    def may_grow(self) -> bool:
        return False

    def wait_for(self, config: RunConfig) -> Hardware:
        return self.whole

    def inspect(self, config: RunConfig) -> tuple[Task, TaskSpec, TaskSpec]:
        return self.found

    def start_ray(self) -> Shipment:
        return self.shipment

    def fleet(self, run_plan: RunPlan, checkpoint: Checkpoint | None) -> Fleet:
        assert self.stop is not None
        config, run_plan = run_plan.config, replace(run_plan, placement=self.needs.placement)
        roles = [LEARNER, *map(follower_name, range(1, config.learner_count))]
        roles += map(actor_name, range(config.actor_count))
        by_role = dict(zip(roles, self.bundles, strict=False))
        by_role |= {REPLAY: self.bundles[0], EVALUATOR: self.bundles[-1]}
        return RayFleet(run_plan, checkpoint, tuple, self.shipment, self.stop, by_role)


class Job:
    """One run, from its wait for resources to its end."""

    def __init__(
        self,
        train: Callable[..., object],
        run_plan: RunPlan,
        needs: Needs,
        hardware: Hardware,
        shipment: Shipment,
    ) -> None:
        """`train` may be given what opens its site. It is called again if its process dies."""
        self._is_inline = run_plan.config.runtime == "inline"
        self._node = ray.get_runtime_context().get_node_id()
        # A group takes no empty bundle. Such a role goes with the one before it.
        kept = [{name: n for name, n in own.items() if n} for own in needs.bundles]
        kept[0] = kept[0] or {"memory": 1.0}
        here = [{"ray.io/node-id": self._node}] if self._is_inline else None
        self._resources = list(filter(None, kept))
        self._group = ray.util.placement_group(self._resources, "PACK", bundle_label_selector=here)
        if not self._is_inline:
            places = (sum(map(bool, kept[: number + 1])) - 1 for number in range(len(kept)))
            bundles = [Bundle(self._group, place) for place in places]
            found = run_plan.task, run_plan.spec, run_plan.eval_spec
            train = partial(train, _Reserved(found, hardware, shipment, needs, bundles).opened)
        self._train, self._call = Shipment.local().parcel(train), None
        self._since, self._crashes, self._is_stopping = time.monotonic(), 0, False
        self._pid: ray.ObjectRef | None = None
        self.has_ended = False
        self.failure: str | None = None

    @property
    def has_started(self) -> bool:
        return self._call is not None

    def advance(self) -> None:
        if self._call is None:
            if ray.util.placement_group_table(self._group)["state"] == "CREATED":
                self._start()
            return
        try:
            if self._is_stopping and self._pid and ray.wait([self._pid], timeout=0)[0]:
                pid, self._pid = ray.get(self._pid), None
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            if not ray.wait([self._call], timeout=0)[0]:
                return
            failure = ray.get(self._call)
            self.failure = None if self._is_stopping and failure == _INTERRUPTED else failure
        except RayError as error:
            self._crashes += 1
            if self._crashes <= _MOST_CRASHES and not self._is_stopping:
                self._start()
                return
            if not self._is_stopping:
                self.failure = f"its process died.\n{error}"
        self.close()

    def warn_if_stranded(self) -> None:
        if time.monotonic() - self._since > _SLOW_SECONDS:
            needs = ", ".join(dict.fromkeys(map(describe, self._resources)))
            log.warning("Waiting for room for a run: %s. `ray status` shows what is in use.", needs)

    def stop(self) -> None:
        """The run saves first. Go on calling `advance`."""
        self._is_stopping = True
        if self._call is None:
            self.close()

    def close(self) -> None:
        if not self.has_ended:
            if self._call is not None:
                ray.kill(self._supervisor)
            ray.util.remove_placement_group(self._group)
            self.has_ended = True

    def _start(self) -> None:
        options: dict[str, Any] = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(self._node, soft=False),
        }
        if self._is_inline:
            options = {"num_cpus": 1, "num_gpus": self._resources[0].get("GPU", 0)}
            options |= on_node(Bundle(self._group, 0), pinned=True)
        # As an argument the environment, which may hold credentials, reaches none of Ray's logs.
        shared = {k: v for k, v in os.environ.items() if not k.startswith(_OF_THE_WORKER)}
        self._supervisor = ray.remote(**options)(_Supervisor).remote()
        self._pid = self._supervisor.pid.remote()
        self._call = self._supervisor.run.remote(self._train, Path.cwd(), shared)


class _Supervisor:
    """The process of one run. It prints nothing, and its notes are in the run's folder."""

    def pid(self) -> int:
        return os.getpid()

    def run(
        self, train: Callable[[], object], folder: Path, environment: dict[str, str]
    ) -> str | None:
        """Returns why the run failed, if it did."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Until the run listens for it.
        os.chdir(folder)
        os.environ.update(environment)
        with (
            Path(os.devnull).open("w", errors="replace") as nowhere,
            contextlib.redirect_stdout(nowhere),
            contextlib.redirect_stderr(nowhere),
        ):
            try:
                train()
            except KeyboardInterrupt:
                return _INTERRUPTED
            except (InputError, RunError) as error:
                return str(error)
            except FAULTS:
                return traceback.format_exc().rstrip()
        return None
