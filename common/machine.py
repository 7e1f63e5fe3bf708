"""How much of this machine is ours. A container or a batch job may get less than the host has."""

import contextlib
import math
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
PROBE_SECONDS = 60.0


def cpu_count() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, period in _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus


def memory_bytes() -> int:
    limits = _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])
    memory = min([psutil.virtual_memory().total, *(limit for [limit] in limits)])
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    return memory if allowed == resource.RLIM_INFINITY else min(memory, allowed)


def _limits(controller: str, unified: list[str], separate: list[str]) -> Iterator[list[int]]:
    """Those of this process's cgroup and of all above it, since Slurm limits the job's.

    It is given the files' names in cgroups of version 2, and of version 1.
    """
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_CGROUP / controller, separate) if controllers else (_CGROUP, unified)
        for group in (path := Path(own.lstrip("/")), *path.parents):
            with contextlib.suppress(OSError, ValueError):  # It has none, or says `max`.
                yield [int(n) for name in names for n in (root / group / name).read_text().split()]


def compiler_name() -> str:
    """The C++ compiler that builds tapes."""
    return os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")


def probe(command: list[str], **environment: str) -> tuple[bool, str]:
    """Whether it worked, and its last line. In a process of its own, since drivers can crash."""
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
            env=os.environ | environment,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return done.returncode == 0, lines[-1] if lines else ""
