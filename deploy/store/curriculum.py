"""`set_env.json`: the attributes that callbacks have set on the training environments."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planfleet.common.errors import InputError
from planfleet.deploy.store.files import Damaged, read_stamped, stamp, write_atomically

NAME = "set_env.json"
VERSION = 1


def write(folder: os.PathLike[str], attributes: Mapping[str, Any]) -> None:
    text = stamp("curriculum", VERSION, {"attributes": dict(attributes)})
    write_atomically(Path(folder, NAME), text.encode())


def forget(folder: os.PathLike[str]) -> None:
    Path(folder, NAME).unlink(missing_ok=True)


def read(folder: os.PathLike[str]) -> dict[str, Any]:
    path = Path(folder, NAME)
    try:
        found = read_stamped(path.read_bytes(), "curriculum", VERSION, path).get("attributes")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(found, dict):
        raise Damaged(f"{path} is damaged: it lacks `attributes`.")
    return found
