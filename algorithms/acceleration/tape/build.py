"""Builds the runtime and a tape's kernels for this CPU, once for each machine."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planfleet.algorithms.acceleration.compiler import BuildError, codegen
from planfleet.common.machine import compiler_name

_HERE = Path(__file__).parent
# No -ffast-math: a NaN must stay one, so that its update is skipped.
_FLAGS = ["-std=c++17", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fPIC"]
# On Linux it shares torch's threads. Elsewhere it would clash with them.
_FOR_RUNTIME = ["-O2", "-pthread", *["-fopenmp"] * (sys.platform == "linux")]
# Kernels are vector code already, and -O2 would take twice as long. The second flag fuses
# multiplications with additions.
_FOR_KERNELS = ["-O1", "-fexpensive-optimizations"]
_FUNCTION = 'extern "C" void {}(const Size* arguments, Size part, Size parts) {{\n{}\n}}'


@functools.cache
def runtime() -> ctypes.CDLL:
    return _loaded((_HERE / "runtime.cpp").read_text(), _FOR_RUNTIME)


def address(name: str, library: ctypes.CDLL | None = None) -> int:
    """The address of a function in that library, or else in the runtime."""
    return ctypes.cast((library or runtime())[name], ctypes.c_void_p).value or 0


def body(code: codegen.Code) -> str:
    """Of a function whose `arguments` are the number of rows and the addresses."""
    lines = [
        f"auto* const p{number} = ({codegen.C_TYPES[access.dtype]}*)arguments[{number + 1}];"
        for number, access in enumerate(code.pointers)
    ]
    end = "const Size end = arguments[0] * (part + 1) / parts;"
    loop = "for (Size r = arguments[0] * part / parts; r < end; ++r) {"
    return "\n".join([*lines, *code.start, end, loop, *code.row, "}"])


def kernels(bodies: Sequence[str]) -> list[int]:
    """The addresses of kernels with these bodies."""
    names = [f"kernel_{number}" for number in range(len(bodies))]
    source = "\n".join(['#include "vectors.h"', *map(_FUNCTION.format, names, bodies)])
    with ThreadPoolExecutor(1) as beside:
        built = beside.submit(runtime)
        library = _loaded(source, _FOR_KERNELS)
        built.result()
    return [address(name, library) for name in names]


def _loaded(source: str, flags: Sequence[str]) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(_built(source, flags)))
    except OSError as error:
        raise BuildError(str(error)) from None


def _built(source: str, flags: Sequence[str]) -> Path:
    # The predefined macros name the compiler's version and the CPU's features.
    macros, header = _compile("-E", "-dM"), (_HERE / "vectors.h").read_text()
    key = hashlib.sha256(f"{source}{header}{_FLAGS}{flags}{macros}".encode()).hexdigest()
    path = _cache() / f"kernels-{key[:16]}.so"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Roles start together, and one builds for all.
        if not _is_whole(path):
            draft = path.with_suffix(".draft")
            _compile(*flags, "-I", str(_HERE), "-shared", "-o", str(draft), source=source)
            draft.replace(path)
            path.with_suffix(".sha256").write_bytes(_digest(path))
    return path


def _is_whole(path: Path) -> bool:
    """Loading a library that was cut short ends the process with SIGBUS."""
    with contextlib.suppress(FileNotFoundError):
        return path.with_suffix(".sha256").read_bytes() == _digest(path)
    return False


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _cache() -> Path:
    """Code is loaded from it, so no other user may be able to write there."""
    root = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir()
    folder = Path(root, f"planfleet-kernels-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise BuildError(f"others can write to {folder}. Remove it.")
    return folder


def _compile(*arguments: str, source: str = "") -> str:
    name = compiler_name()
    try:
        done = subprocess.run(
            [name, *_FLAGS, *arguments, "-x", "c++", "-"],
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise BuildError(f"no C++ compiler ({name}) was found.") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise BuildError(errors[0] if errors else f"{name} ended with status {done.returncode}.")
    return done.stdout
