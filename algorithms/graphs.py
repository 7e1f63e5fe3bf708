"""`torch.compile` that never holds a run up, for GPUs.

A cold compile takes minutes, more than it saves in a short run. So with `compile=auto` a function
runs eagerly until it has proved hot. A helper process then compiles it on spare CPU time, which
fills torch's cache on disk, and switching over costs the run a few seconds.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch.utils import _pytree

from planfleet.common import pauses
from planfleet.common.errors import InputError
from planfleet.common.machine import compiler_name
from planfleet.common.protocols import Compute
from planfleet.common.reports import log

P = ParamSpec("P")
R = TypeVar("R")

HOT_SECONDS = 20.0
"""Eager time in one function after which it is worth compiling."""


class Graph(Generic[P, R]):
    """A pure function, always called with the same shapes, as one graph; on a GPU, a CUDA graph."""

    def __init__(self, function: Callable[P, R], compute: Compute) -> None:
        self._function = self._run = function
        self._device = compute.device
        self._eager_seconds = 0.0
        self._helper: _Helper | None = None
        self._pending = self._has_run = False
        compiler = compiler_name()
        if shutil.which(compiler) is None:
            if compute.compile is True:
                raise InputError(f"compile=true needs a C++ compiler, and {compiler} is not found.")
            log.warning("No C++ compiler (%s) was found, so networks run uncompiled.", compiler)
        elif compute.compile is True:
            self._run = _compile(function, compute.device)
        else:
            self._pending = True

    @property
    def is_compiled(self) -> bool:
        return self._run is not self._function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.is_compiled and not self._has_run:
            self._has_run = True
            with pauses.announced():
                return self._run(*args, **kwargs)
        if not self._pending:
            return self._run(*args, **kwargs)
        start = time.perf_counter()
        result = self._function(*args, **kwargs)
        self._eager_seconds += time.perf_counter() - start
        if self._helper is not None:
            self._check_helper(self._helper)
        elif self._eager_seconds >= HOT_SECONDS:
            try:
                self._helper = _Helper.start_if_free(self._function, self._device, args, kwargs)
            except (OSError, RuntimeError) as error:  # Such as a full temporary folder.
                self._give_up(str(error))
        return result

    def _check_helper(self, helper: "_Helper") -> None:
        if not helper.finished():
            return
        self._pending, self._helper = False, None
        if error := helper.close():
            self._give_up(error)
        else:
            self._run = _compile(self._function, self._device)

    def _give_up(self, reason: str) -> None:
        self._pending = False
        log.warning("Compiling failed, so networks run uncompiled: %s", reason)


def _compile(function: Callable[P, R], device: str) -> Callable[P, R]:
    # Roles that share a process compile one function for several shapes.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
    mode = "reduce-overhead" if device.startswith("cuda") else None
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


class _Helper:
    """A process that compiles one call. It ends when its input closes, so also with its parent."""

    @classmethod
    def start_if_free(cls, function: Any, device: str, args: Any, kwargs: Any) -> "_Helper | None":
        """One runs on a machine at a time: the next often finds its work in the cache."""
        path = Path(tempfile.gettempdir(), f"planfleet-compile-{os.getuid()}.lock")
        with path.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            with tempfile.TemporaryFile() as job:
                context = torch.get_num_threads(), torch.is_grad_enabled()
                torch.save((function, device, args, kwargs, *context), job)
                job.seek(0)
                return cls(job.fileno(), lock.fileno())

    def __init__(self, job: int, lock: int) -> None:
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            pass_fds=(job, lock),
            process_group=0,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
            if sys.platform == "linux":
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))

    def finished(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> str | None:
        """Returns why it failed, if it did."""
        with self._errors, self._process:
            self._errors.seek(0)
            lines = self._errors.read().strip().splitlines()
        code = self._process.returncode
        return None if code == 0 else lines[-1] if lines else f"exit status {code}"


def _trained(args: Any) -> list[torch.Tensor]:
    """The tensors among the arguments, and in their modules, that take a gradient."""
    found = []
    for leaf in _pytree.tree_leaves(args):
        found += list(leaf.parameters()) if isinstance(leaf, torch.nn.Module) else [leaf]
    return [leaf for leaf in found if isinstance(leaf, torch.Tensor) and leaf.requires_grad]


def _help(job: int) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)  # Its own group: itself and the compilers that it started.

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        with os.fdopen(job, "rb") as file:
            function, device, args, kwargs, threads, grad = torch.load(file, weights_only=False)
        torch.set_num_threads(threads)
        compiled = _compile(function, device)
        for _ in range(3):  # A CUDA graph is warmed up, captured and replayed; all must work.
            torch.compiler.cudagraph_mark_step_begin()
            with torch.set_grad_enabled(grad):
                outputs = _pytree.tree_leaves(compiled(*args, **kwargs))
            # The backward graph is only compiled, and the pair only cached, once it has run.
            if losses := [output.sum() for output in outputs if output.requires_grad]:
                torch.autograd.grad(losses, _trained(args), allow_unused=True)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")


if __name__ == "__main__":
    _help(int(sys.argv[1]))
