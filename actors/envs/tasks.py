"""Finds a task by name and builds one environment of it."""

import importlib
import inspect
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs import control_suite
from planfleet.actors.envs.parcel import Parcel
from planfleet.common.errors import InputError, nearest

AnyEnv = gym.Env[Any, Any]


def is_import_path(name: str) -> bool:
    return ":" in name


def default_action_repeat(name: str) -> int:
    return 2 if _is_control_suite(name) else 1


@dataclass(frozen=True)
class Task:
    """All that another process needs to build the same environments."""

    name: str
    config: EnvConfig
    folder: Path
    """Where the user's own modules are looked for."""
    registration: EnvSpec | None
    """A Gymnasium id may be registered in this process alone, so its entry travels along."""
    parcel: Parcel | None = None
    """The user's code, for nodes that lack it. It takes the place of `folder`."""

    @classmethod
    def find(cls, name: str, config: EnvConfig) -> "Task":
        return cls(name, config, Path.cwd(), gym.registry.get(name))

    def with_kwargs(self, overrides: dict[str, Any]) -> "Task":
        kwargs = self.config.kwargs | overrides
        return replace(self, config=self.config.model_copy(update={"kwargs": kwargs}))

    def build(self, index: int) -> AnyEnv:
        """The environment as its author wrote it, without action repeat or `env.max_steps`."""
        folder = self.folder
        if self.parcel is not None:
            folder = self.parcel.unpack()
            os.chdir(folder)  # So that it finds its own files, such as a robot's model.
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        kwargs: dict[str, Any] = dict(self.config.kwargs)
        own_limit = self.config.max_steps is not None
        source = self._import() if is_import_path(self.name) else self.registration
        if isinstance(source, EnvSpec):
            if own_limit:
                kwargs.setdefault("max_episode_steps", -1)
            kwargs.setdefault("disable_env_checker", True)
            return gym.make(source, **kwargs)
        if source is not None:
            if "index" in inspect.signature(source).parameters:
                kwargs["index"] = index
            return source(**kwargs)
        if _is_control_suite(self.name):
            if own_limit:
                kwargs.setdefault("time_limit", math.inf)
            return control_suite.ControlSuiteEnv(self.name, **kwargs)
        known = [*control_suite.task_names(), *gym.registry]
        raise InputError(
            f"Unknown task {self.name!r}. Did you mean {nearest(self.name, known)}? "
            "`planfleet tasks` lists them; name your own as module:factory."
        )

    def _import(self) -> Callable[..., AnyEnv] | EnvSpec:
        """A factory in the module, or an id that importing the module registers."""
        module_name, _, attribute = self.name.partition(":")
        if module_name == "__main__" or not all(map(str.isidentifier, module_name.split("."))):
            raise InputError(
                f"task={self.name}: other processes must be able to import the part before the "
                "colon. For a function `make` in envs/robot.py, write task=envs.robot:make."
            )
        try:
            module = importlib.import_module(module_name)
        except ImportError as error:
            raise InputError(
                f"task={self.name}: cannot import {module_name} from {self.folder}: {error}"
            ) from error
        factory = getattr(module, attribute, None)
        if factory is None and attribute in gym.registry:
            return gym.registry[attribute]
        if not callable(factory):
            names = [name for name, value in vars(module).items() if callable(value)]
            hint = f" Did you mean {nearest(attribute, names)}?" if names else ""
            raise InputError(
                f"task={self.name}: {module_name} has no factory or id {attribute!r}.{hint}"
            )
        return factory


def _is_control_suite(name: str) -> bool:
    # The cheap tests come first: dm_control takes half a second to import.
    return (
        not is_import_path(name) and name not in gym.registry and name in control_suite.task_names()
    )
