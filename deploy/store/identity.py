"""`identity.json`: the name by which a run's mirror and Weights & Biases know it."""

import os
import secrets
from pathlib import Path

from planfleet.deploy.store.files import read_stamped, stamp, write_atomically

NAME = "identity.json"
VERSION = 1


def of(folder: os.PathLike[str]) -> str:
    """The run gets one when it is first asked for."""
    if not (path := Path(folder, NAME)).exists():
        give(folder, None)
    return parse(path.read_bytes(), path)


def give(folder: os.PathLike[str], run_id: str | None) -> None:
    """That one, or a new one."""
    content = {"id": run_id or secrets.token_hex(8), "folder": str(Path(folder).resolve())}
    write_atomically(Path(folder, NAME), stamp("identity", VERSION, content).encode())


def part_from_original(folder: Path) -> None:
    """A folder that has moved is the same run. A copy beside its original gets a new name."""
    if not (path := folder / NAME).exists():
        return
    content = read_stamped(path.read_bytes(), "identity", VERSION, path)
    if (first := Path(str(content.get("folder")))) != folder.resolve():
        is_copy = os.path.exists(first / NAME) and of(first) == content["id"]  # noqa: PTH110
        give(folder, None if is_copy else content["id"])


def parse(data: bytes, path: Path) -> str:
    return str(read_stamped(data, "identity", VERSION, path).get("id"))
