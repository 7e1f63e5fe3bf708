"""Distributed actor-learner reinforcement learning with world models.

The names here and in `planfleet.methods`, the command line, the settings' keys and the stored files
are public. The other subpackages are not, and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from planfleet.common.errors import InputError, RunError

if TYPE_CHECKING:
    from planfleet.agent import Agent, load
    from planfleet.api import Run, read_episodes, read_metrics, resume, sweep, train
    from planfleet.deploy.supervisor.callbacks import Event
    from planfleet.exported import ExportedPolicy

__all__ = [
    "Agent",
    "Event",
    "ExportedPolicy",
    "InputError",
    "Run",
    "RunError",
    "load",
    "read_episodes",
    "read_metrics",
    "resume",
    "sweep",
    "train",
]

# Every worker and environment process imports this package, so the rest loads on first use.
_HOMES = {
    **dict.fromkeys(["Agent", "load"], "agent"),
    **dict.fromkeys(["Run", "read_episodes", "read_metrics", "resume", "sweep", "train"], "api"),
    "ExportedPolicy": "exported",
    "Event": "deploy.supervisor.callbacks",
}


def __getattr__(name: str) -> Any:
    if name == "methods":
        return importlib.import_module("planfleet.methods")
    if name not in _HOMES:
        raise AttributeError(f"module 'planfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"planfleet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
