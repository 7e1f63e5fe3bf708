"""Finds a task by name and builds one environment of it."""

import importlib
import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs import control_suite
from planfleet.common.errors import InputError, nearest

AnyEnv = gym.Env[Any, Any]


def is_factory(name: str) -> bool:
    return ":" in name


def default_action_repeat(name: str) -> int:
    return 2 if _is_control_suite(name) else 1


@dataclass(frozen=True)
class Task:
    """All that another process needs to build the same environments."""

    name: str
    config: EnvConfig
    folder: Path = field(default_factory=Path.cwd)
    """Where a factory's module is looked for."""

    def with_kwargs(self, overrides: dict[str, Any]) -> "Task":
        kwargs = self.config.kwargs | overrides
        return replace(self, config=self.config.model_copy(update={"kwargs": kwargs}))

    def build(self, index: int) -> AnyEnv:
        """The environment as its author wrote it, without action repeat or `env.max_steps`."""
        kwargs: dict[str, Any] = dict(self.config.kwargs)
        own_limit = self.config.max_steps is not None
        if is_factory(self.name):
            factory = self._import_factory()
            if "index" in inspect.signature(factory).parameters:
                kwargs["index"] = index
            return factory(**kwargs)
        if _is_control_suite(self.name):
            if own_limit:
                kwargs.setdefault("time_limit", math.inf)
            return control_suite.ControlSuiteEnv(self.name, **kwargs)
        if self.name in gym.registry:
            if own_limit:
                kwargs.setdefault("max_episode_steps", -1)
            kwargs.setdefault("disable_env_checker", True)
            return gym.make(self.name, **kwargs)
        known = [*control_suite.task_names(), *gym.registry]
        raise InputError(
            f"Unknown task {self.name!r}. Did you mean {nearest(self.name, known)}? "
            "`planfleet tasks` lists them; name your own as module:factory."
        )

    def _import_factory(self) -> Callable[..., AnyEnv]:
        module_name, _, attribute = self.name.partition(":")
        if module_name == "__main__" or not all(map(str.isidentifier, module_name.split("."))):
            raise InputError(
                f"task={self.name}: other processes must be able to import the part before the "
                "colon. For a function `make` in envs/robot.py, write task=envs.robot:make."
            )
        if str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))
        try:
            module = importlib.import_module(module_name)
        except ImportError as error:
            raise InputError(
                f"task={self.name}: cannot import {module_name} from {self.folder}: {error}"
            ) from error
        factory = getattr(module, attribute, None)
        if not callable(factory):
            names = [name for name, value in vars(module).items() if callable(value)]
            hint = f" Did you mean {nearest(attribute, names)}?" if names else ""
            raise InputError(
                f"task={self.name}: {module_name} has no function or class {attribute!r}.{hint}"
            )
        return factory


def _is_control_suite(name: str) -> bool:
    # The cheap tests come first: dm_control takes half a second to import.
    return not is_factory(name) and name not in gym.registry and name in control_suite.task_names()
