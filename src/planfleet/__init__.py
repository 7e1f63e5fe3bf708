"""Distributed actor-learner reinforcement learning with world models.

The names here, the command line, the settings' keys and the stored files are public. The
subpackages are not, and may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from planfleet.common.errors import InputError, RunError

if TYPE_CHECKING:
    from planfleet.agent import Agent, load
    from planfleet.api import Run, read_episodes, resume, train

__all__ = ["Agent", "InputError", "Run", "RunError", "load", "read_episodes", "resume", "train"]

# Every worker and environment process imports this package, so the rest loads on first use.
_HOMES = {
    **dict.fromkeys(["Agent", "load"], "agent"),
    **dict.fromkeys(["Run", "read_episodes", "resume", "train"], "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"planfleet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
