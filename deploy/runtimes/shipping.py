"""A cluster has no shared file system: code must be sent to it, and results must outlast it."""

import importlib.util
import os
import sys
from pathlib import Path

from planfleet.actors.envs.parcel import Parcel
from planfleet.actors.envs.tasks import Task, is_import_path
from planfleet.common.errors import InputError

_JOB_CACHE = "runtime_resources"
"""Where Ray unpacks a job's working folder, on every node, and deletes it afterwards."""
_ELSEWHERE = {_JOB_CACHE, "site-packages", "dist-packages"}


def parcel_for(task: Task) -> Parcel | None:
    """The folder from which the task's module is imported, unless the nodes have it anyway."""
    name = task.name.partition(":")[0].partition(".")[0]
    if not is_import_path(task.name) or not name.isidentifier() or name == "__main__":
        return None
    if str(task.folder) not in sys.path:
        sys.path.insert(0, str(task.folder))
    spec = importlib.util.find_spec(name)
    place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
    if not place or not Path(place).exists():
        return None
    folder = Path(place).parent
    return None if _ELSEWHERE & set(folder.parts) else Parcel.pack(folder)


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
