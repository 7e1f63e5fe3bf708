"""What an environment shares with its whole process: global generators, and the folder."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_first_folders: dict[tuple[object, ...], Path] = {}


def return_to_first_folder(*occasion: object) -> None:
    """Goes to where this process was at the first call with these arguments."""
    _change_folder(_first_folders.get(occasion) or _first_folders.setdefault(occasion, Path.cwd()))


def _change_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # It has been renamed, and the process has gone with it.
        os.chdir(folder)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """For environments in a process that is not ours alone."""
    with contextlib.ExitStack() as stack:
        stack.callback(_change_folder, Path.cwd())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            used = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(used))
        yield
