"""Connects the learners of one run, by NCCL on GPUs and by Gloo on CPUs."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

_TIMEOUT = timedelta(hours=24)
"""The others wait for the first while it waits for data. It is the supervisor that sees a loss."""


class Rendezvous:
    """Where the learners meet: a port of the first one, on no address but its node's."""

    def __init__(self, host: str) -> None:
        listener = socket.create_server((host, 0))
        self.address = host, listener.getsockname()[1]
        self._store = TCPStore(
            *self.address,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )


def join(address: tuple[str, int], rank: int, count: int, own_host: str, device: str) -> Any:
    """Returns the group, once all have joined."""
    backend = "gloo" if device == "cpu" else "nccl"
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == own_host for own in addresses):  # Or it goes by the host's name.
            os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", name)
    store = TCPStore(*address)
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_TIMEOUT)
    return dist.group.WORLD
