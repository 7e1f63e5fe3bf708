"""The tasks of robotics simulators, by names such as `mjlab:ID`. Each is imported late."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import gymnasium as gym

from planfleet.common.errors import InputError, nearest


def factory_of(name: str) -> Callable[..., Any] | None:
    """None if the name is no simulator's. A user's own module wins, and so does an attribute."""
    prefix, _, task = name.partition(":")
    if prefix not in _SIMULATORS or not task:
        return None
    build, module, package = _SIMULATORS[prefix]
    if importlib.util.find_spec(prefix) is not None:
        own = importlib.import_module(prefix)
        is_installed = prefix == module and "-packages/" in str(own.__file__)
        if hasattr(own, task.partition(".")[0]) or (task in gym.registry and not is_installed):
            return None
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"task={name} needs {package}. Its pins may clash with the tested versions, so give it "
            f"a virtual environment of its own: pip install . {package}"
        )
    return partial(build, task)


def is_simulator(name: str) -> bool:
    return name.partition(":")[0] in _SIMULATORS


def _mani_skill(task: str, num_envs: int, render_mode: str | None = None, **kwargs: Any) -> Any:
    """Its dense rewards would favour never finishing, so only the time limit ends an episode.

    It simulates a batch only on a GPU. On a CPU, each environment is a separate one.
    """
    importlib.import_module("mani_skill.envs")
    _check_known(task, importlib.import_module("mani_skill.utils.registration").REGISTERED_ENVS)
    ignores = kwargs.pop("ignore_terminations", True)
    kwargs = {"obs_mode": "state", "render_mode": render_mode} | kwargs
    if not render_mode and kwargs["obs_mode"] in ("state", "state_dict"):
        kwargs.setdefault("render_backend", "none")
    if any(word in kwargs.get("sim_backend", "") for word in ("cuda", "gpu")):
        batch = importlib.import_module("mani_skill.vector.wrappers.gymnasium").ManiSkillVectorEnv
        return batch(gym.make(task, num_envs=num_envs, **kwargs), ignore_terminations=ignores)
    single = importlib.import_module("mani_skill.utils.wrappers.gymnasium").CPUGymWrapper
    return single(gym.make(task, num_envs=1, **kwargs), ignore_terminations=ignores)


def _mjlab(task: str, num_envs: int, render_mode: str | None = None, **kwargs: Any) -> Any:
    """Keywords other than `device` set entries of the task's configuration."""
    import torch

    importlib.import_module("mjlab.tasks")
    registry = importlib.import_module("mjlab.tasks.registry")
    _check_known(task, registry.list_tasks())
    config = registry.load_env_cfg(task)
    device = kwargs.pop("device", "cuda:0" if torch.cuda.is_available() else "cpu")
    config.scene.num_envs = num_envs
    _configure(config, kwargs, "env.kwargs")
    return importlib.import_module("mjlab.envs").ManagerBasedRlEnv(config, device, render_mode)


def _configure(config: Any, values: dict[str, Any], place: str) -> None:
    entries = config if isinstance(config, dict) else vars(config)
    for key, value in values.items():
        if key not in entries:
            raise InputError(
                f"{place}.{key} is unknown. Did you mean {nearest(key, entries or [key])}?"
            )
        if isinstance(value, dict) and entries[key] is not None:
            _configure(entries[key], value, f"{place}.{key}")
        else:
            entries[key] = value


def _envpool(task: str, num_envs: int, **kwargs: Any) -> Any:
    envpool = importlib.import_module("envpool")
    _check_known(task, envpool.list_all_envs())
    return envpool.make_gymnasium(task, num_envs=num_envs, **kwargs)


def _playground(task: str, num_envs: int, **kwargs: Any) -> Any:
    """Keywords override entries of the task's configuration."""
    from planfleet.actors.envs.suites.playground import Playground

    registry = importlib.import_module("mujoco_playground").registry
    _check_known(task, registry.ALL_ENVS)
    limit = kwargs.get("episode_length", registry.get_default_config(task).episode_length)
    return Playground(registry.load(task, config_overrides=kwargs), num_envs, limit)


def _check_known(task: str, known: Iterable[str]) -> None:
    if task not in (names := list(known)):
        raise InputError(f"Unknown task {task!r}. Did you mean {nearest(task, names)}?")


_SIMULATORS: dict[str, tuple[Callable[..., Any], str, str]] = {
    "maniskill": (_mani_skill, "mani_skill", "mani_skill"),
    "mjlab": (_mjlab, "mjlab", "mjlab"),
    "envpool": (_envpool, "envpool", "envpool"),
    "playground": (_playground, "mujoco_playground", "playground"),
}
"""By prefix: what builds a task, the module that it needs, and that one's package."""
