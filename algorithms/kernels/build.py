"""Builds the C++ files here, and generated code, for this CPU, once for each machine."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from planfleet.common.machine import compiler_name

_SOURCES = sorted(Path(__file__).parent.glob("*.cpp"))
_HEADERS = sorted(Path(__file__).parent.glob("*.h"))
# No -ffast-math: a NaN must stay one, so that its update is skipped.
_FLAGS = ["-std=c++17", "-O3", "-march=native", "-fno-math-errno", "-fPIC"]
if sys.platform == "linux":  # There it shares torch's threads; elsewhere it would clash with them.
    _FLAGS.append("-fopenmp")


class BuildError(Exception):
    """Its message is one line."""


def library() -> ctypes.CDLL:
    return _loaded(_SOURCES)


def generated(code: str) -> ctypes.CDLL:
    """Its loops are short, and optimising them further would take longer than it saves."""
    return _loaded([], code, "-O1")


def _loaded(sources: Sequence[Path], code: str = "", *flags: str) -> ctypes.CDLL:
    try:
        path = _built(sources, code, *flags)
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(path))
        path.unlink(missing_ok=True)  # It may be damaged.
        return ctypes.CDLL(str(_built(sources, code, *flags)))
    except OSError as error:
        raise BuildError(str(error)) from None


def _built(sources: Sequence[Path], code: str = "", *flags: str) -> Path:
    # The predefined macros name the compiler's version and the CPU's features.
    macros = _compile("-E", "-dM", "-x", "c++", os.devnull)
    files = b"".join(source.read_bytes() for source in [*sources, *_HEADERS])
    key = hashlib.sha256(files + f"{code}{_FLAGS}{flags}{macros}".encode()).hexdigest()
    path = _cache() / f"kernels-{key[:16]}.so"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Roles start together, and one builds for all.
        if not path.exists():
            draft, inputs = path.with_suffix(".draft"), [*map(str, sources)] or ["-x", "c++", "-"]
            _compile(*flags, "-shared", *inputs, "-o", str(draft), code=code)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    return path


def _cache() -> Path:
    """Code is loaded from it, so no other user may be able to write there."""
    root = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir()
    folder = Path(root, f"planfleet-kernels-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise BuildError(f"others can write to {folder}. Remove it.")
    return folder


def _compile(*arguments: str, code: str = "") -> str:
    name = compiler_name()
    try:
        done = subprocess.run(
            [name, *_FLAGS, *arguments],
            input=code,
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
