"""A cluster has no shared file system: code must be sent to it, and results must outlast it."""

import importlib.util
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ray import cloudpickle

from planfleet.common import fingerprints, references
from planfleet.common.errors import FAULTS, InputError, RunError
from planfleet.deploy.runtimes.on_ray.code_archive import CodeArchive
from planfleet.deploy.settings import code
from planfleet.deploy.settings.schema import RunConfig

T = TypeVar("T")

_JOB_CACHE = "runtime_resources"
"""Where Ray unpacks a job's working folder, on every node, and deletes it afterwards."""
_ELSEWHERE = {_JOB_CACHE, "site-packages", "dist-packages"}


@dataclass(frozen=True)
class Shipment:
    """What lets a worker import the user's code."""

    search_path: tuple[str, ...] = ()
    """The driver's, for workers on the same machine."""
    archives: tuple[CodeArchive, ...] = ()
    """For other nodes. Workers run in the first."""

    @classmethod
    def local(cls) -> "Shipment":
        return cls(tuple(str(Path(place).absolute()) for place in sys.path))

    @classmethod
    def packed(cls, config: RunConfig) -> "Shipment":
        """The folders of the run's own code, but for what the nodes have anyway."""
        references.look_in(Path.cwd())
        modules = (module for _, name in _travelling(config) for module in _modules(name, config))
        folders = dict.fromkeys(filter(None, map(_folder_of, modules)))
        return cls(archives=tuple(map(CodeArchive.pack, folders)))

    def parcel(self, function: Callable[..., T]) -> Callable[..., T]:
        """The same function. Ray would unpickle it on arrival, before its code can be imported."""
        return partial(self._call, cloudpickle.dumps(function))

    def _call(self, pickled: bytes, *arguments: Any) -> Any:
        try:
            _ = self.archives or Path.cwd()
        except FileNotFoundError:  # MKL would end the process for that, and not say why.
            raise RunError(
                "This node's copy of the job's working folder has been deleted. If several Ray "
                "nodes run on one machine, give each a --temp-dir of its own."
            ) from None
        sys.path += [place for place in self.search_path if place not in sys.path]
        for archive in reversed(self.archives):
            os.chdir(folder := archive.unpack())
            references.look_in(folder)
        return pickle.loads(pickled)(*arguments)


def _travelling(config: RunConfig) -> Iterator[tuple[str, str]]:
    """The key and the name of each piece of a user's code that workers run."""
    yield from ((key, name) for key, name, _ in code.of_environments(config))
    if references.is_code(config.algorithm):
        yield "algorithm", config.algorithm
    for name, given in config.rewards.own.items():
        yield f"rewards.own.{name}", str(given["stream"])


def check_sendable(config: RunConfig) -> None:
    for key, name in _travelling(config):
        try:
            cloudpickle.dumps(config.objects.get(name))
        except FAULTS as error:
            raise InputError(
                f"{key}={name} cannot be sent to other processes: {error}. Make what it refers to "
                "inside the environment, or use runtime=inline."
            ) from None


def _modules(name: str, config: RunConfig) -> list[str]:
    """What is in memory may use the modules that it refers to, and any file beside its script."""
    if not references.is_in_memory(name):
        return [name.partition(":")[0]]
    thing = config.objects.get(name)
    used = (inspect.getmodule(own) for own in (thing, *fingerprints.held_by(thing)))
    return ["__main__", *(module.__name__ for module in used if module is not None)]


def _folder_of(module: str) -> Path | None:
    name = module.partition(".")[0]
    if name == "__main__":  # A notebook has no file.
        place = getattr(sys.modules[name], "__file__", None)
        folder = Path(place).absolute().parent if place else Path.cwd()
    elif name.isidentifier() and name not in ("planfleet", *sys.stdlib_module_names):
        spec = importlib.util.find_spec(name)
        place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        if not place or not Path(place).exists():
            return None
        folder = Path(place).parent
    else:
        return None
    return None if _ELSEWHERE & set(folder.parts) else folder


def check_lasting(folder: Path) -> None:
    """Refuses a place for a run that would vanish with the job."""
    folder = folder.resolve()
    if _JOB_CACHE in folder.parts:
        raise InputError(
            f"The run would be written to {folder}, in the job's working folder, which Ray deletes "
            "after the job. Give run_dir an absolute path on the head that lasts."
        )
    if {"KUBERNETES_SERVICE_HOST", "RAY_CLUSTER_NAME"} <= os.environ.keys():
        present = next(path for path in (folder, *folder.parents) if path.exists())
        if present.stat().st_dev == Path("/").stat().st_dev:
            raise InputError(
                f"The run would be written to {folder}, on the pod's own disk, which goes with the "
                "pod. Mount a persistent volume, and put run_dir on it."
            )
