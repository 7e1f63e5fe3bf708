"""What there is to run on: this machine, or a cluster's nodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from planfleet.common.errors import InputError
from planfleet.common.machine import cpu_count, memory_bytes


class Shortage(InputError):
    """A request that more nodes could meet."""


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    resources: Mapping[str, float]
    """By Ray's names: `CPU`, `GPU` and custom ones."""
    free: Mapping[str, float]
    """What no job held when this was read."""
    is_head: bool = False

    @property
    def cpus(self) -> float:
        return self.resources.get("CPU", 0)


@dataclass(frozen=True)
class Hardware:
    cpus: int
    gpus: int
    resources: Mapping[str, float] = field(default_factory=dict)
    name: str = "the cluster"
    nodes: tuple[Node, ...] = ()
    """Empty for this machine alone, where there is no node to choose."""
    memory_bytes: float = math.inf


def local_hardware() -> Hardware:
    """Asks torch, since a GPU that this build of it cannot use is no use."""
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Hardware(cpu_count(), gpus, name="this machine", memory_bytes=memory_bytes())
