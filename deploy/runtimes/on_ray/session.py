"""A private Ray on this machine, which no other host can see or hears from."""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ray

from planfleet.deploy.placement.hardware import Hardware

_MAX_TEMP_PATH = 35
"""Ray adds up to 68 bytes to reach its sockets, and a socket's path may have 103."""
_FIRST_WORKERS = 3
"""The learner, replay and an actor. Ray would start one for each CPU."""
_WORKER_TIMEOUTS = {
    "RAY_gcs_rpc_server_connect_timeout_s": "2",
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_nums_py_gcs_reconnect_retry": "1",
    "RAY_raylet_client_num_connect_attempts": "3",
}
"""A worker that is starting when the driver is killed would look for the head for over a minute."""
_OWN_TOKEN = secrets.token_hex(32)
"""One for the life of the process, since Ray reads it only once."""


def tidy_output() -> None:
    """Ray colours what an environment prints, wherever that goes.

    It would also print each call that a lost role took with it, although the run reports the cause.
    """
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    if not sys.stdout.isatty():
        os.environ.setdefault("RAY_COLOR_PREFIX", "0")


@contextlib.contextmanager
def local_ray(hardware: Hardware) -> Iterator[None]:
    tidy_output()
    environment = {
        # Despite its name, the only switch that makes all of Ray listen on loopback alone.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        environment["RAY_AUTH_TOKEN"] = _OWN_TOKEN  # Or Ray would write one to the home folder.
    options: dict[str, Any] = {}
    if len(os.fsencode(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()))) > _MAX_TEMP_PATH:
        options["_temp_dir"] = f"/tmp/ray-{os.getuid()}"
    patches: dict[str, Any] = {
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
        # Even with the dashboard and usage statistics off, this server asks cloud metadata
        # addresses where it is. A run needs nothing from it, and Ray has no switch for it.
        "ray._private.services.start_api_server": lambda *_, **__: (None, None),
        "ray._private.node.Node.start_monitor": lambda _: None,  # One node needs no autoscaler.
    }
    # `timeout` and a closing terminal signal our whole process group, and Ray must outlast the last
    # checkpoint. So it gets a group of its own, whose leader ends it when this process ends.
    leader = subprocess.Popen(
        ["sh", "-c", "trap '' INT TERM HUP USR1; read _; kill -KILL 0"],
        stdin=subprocess.PIPE,
        process_group=0,
    )
    patches["ray._private.services.ConsolePopen"] = partial(_start_process, leader.pid, hardware)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, environment))
            for target, replacement in patches.items():
                stack.enter_context(mock.patch(target, replacement))
            ray.init(
                address="local",
                num_cpus=hardware.cpus,
                num_gpus=hardware.gpus,
                resources=dict(hardware.resources),
                include_dashboard=False,
                logging_level=logging.ERROR,
                _system_config={
                    # Ray's default of 15 leaves no room to rank the roles below one another.
                    "worker_niceness": 0,
                    "enable_metrics_collection": False,  # Nothing would read them.
                },
                **options,
            )
        yield
    finally:
        with leader:
            ray.shutdown()


def _start_process(
    group: int, hardware: Hardware, command: list[str], **options: Any
) -> subprocess.Popen[bytes]:
    """Starts one of Ray's servers. The raylet gets flags that `ray.init` has no arguments for."""
    if Path(command[0]).name == "raylet":
        flags = {
            # No worker starts until the dashboard's agent has, which takes seconds and serves
            # nothing here. The raylet needs a process in its place, and -1 means no port.
            "dashboard_agent_command": 'sh -c "read _"',
            "dashboard_agent_listen_port": -1,
            "metrics_agent_port": -1,
            "metrics_export_port": -1,
            "num_prestart_python_workers": _FIRST_WORKERS,
            # Ray warns of a leak once there are four times as many workers.
            "maximum_startup_concurrency": max(2 * hardware.cpus, 16),
        }
        flags["undefok"] = ",".join(flags)  # A later Ray that lacks one ignores it.
        command = [*command, *(f"--{name}={value}" for name, value in flags.items())]
        options["env"] = _WORKER_TIMEOUTS | options["env"]
    return subprocess.Popen(command, process_group=group, **options)
