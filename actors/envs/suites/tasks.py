"""Finds a task by name and builds one environment of it."""

import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from planfleet.actors import keywords
from planfleet.actors.config import EnvConfig, EvalConfig
from planfleet.actors.envs import faults, process_state
from planfleet.actors.envs.suites import control_suite, manipulation, simulators, task_lists
from planfleet.actors.envs.suites.dm_adapter import DmEnv, is_dm_env
from planfleet.actors.envs.suites.tensor_adapter import TensorSimulator, is_tensor_simulator
from planfleet.actors.envs.teams.adapter import Team, as_parallel, is_team
from planfleet.actors.rendering import back_ends, video
from planfleet.actors.rendering.camera import camera_number, simplify
from planfleet.common import references
from planfleet.common.errors import FAULTS, InputError, nearest
from planfleet.common.references import Objects, is_code
from planfleet.common.seeds import Use, derive_seed, seed_generators
from planfleet.common.specs import TaskSpec

AnyEnv = gym.Env[Any, Any]

_built = weakref.WeakValueDictionary[int, Any]()


def default_action_repeat(name: str) -> int:
    """2 for dm_control and Meta-World. It imports neither, since rendering is prepared first."""
    is_unrepeated = is_code(name) or name in gym.registry or manipulation.is_myo_suite(name)
    return 1 if is_unrepeated else 2


@dataclass(frozen=True)
class Task:
    """All that another process needs to build the same environments."""

    name: str
    config: EnvConfig
    folder: Path | None
    """Where the user's own modules are looked for, unless they have been sent to the worker."""
    registry: Mapping[str, EnvSpec]
    """A Gymnasium id may be registered in this process alone, so its entry travels along."""
    objects: Objects = field(default_factory=dict, compare=False)
    """What it is built with that is only in memory."""
    records_video: bool = False
    """It will be rendered for a video."""
    members: tuple[str, ...] = ()
    """Several tasks. Only a `member` can then be built."""
    has_critic: bool = False
    """The algorithm can keep a simulator's privileged group of observations from its actions."""
    seed: int = 0
    """The run's, for what an environment draws from global generators while it is built."""

    @classmethod
    def find(
        cls, name: str | list[str], config: EnvConfig, seed: int = 0, eval_name: str | None = None
    ) -> "Task":
        names = [name] if isinstance(name, str) else name
        registry = {own: gym.registry[own] for own in gym.registry.keys() & {*names, eval_name}}
        members = tuple(names) if len(names) > 1 else ()
        return cls(",".join(names), config, Path.cwd(), registry, members=members, seed=seed)

    def member(self, name: str) -> "Task":
        return replace(self, name=name, members=())

    def for_evaluation(self, evaluation: EvalConfig, spec: TaskSpec) -> "Task":
        """The images that a task observes are its video, unless it draws a better one."""
        config = self.config.model_copy(update={"kwargs": self.config.kwargs | evaluation.kwargs})
        records_video = evaluation.video is True and not spec.images
        records_video = records_video or bool(evaluation.video and spec.draws_itself)
        name = evaluation.task or self.name
        return replace(self, name=name, config=config, records_video=records_video)

    def build(self, index: int, count: int = 1) -> Any:
        """The environment within its `env.wrappers`, without action repeat or `env.max_steps`.

        A factory that takes `num_envs` is asked for a batch of `count`.
        """
        # So that it finds its own files, such as a robot's model, wherever the last one has gone.
        process_state.return_to_first_folder(self.folder)
        if self.folder is not None:
            references.look_in(self.folder)
        if is_code(self.name) and self._picture_size:
            back_ends.prepare_if_possible()  # It may well draw without MuJoCo.
        source, wrappers = self._source(), self._wrappers()
        process_state.return_to_first_folder(self.folder, self.name.partition(":")[0])  # Its own.
        seed_generators(derive_seed(self.seed, Use.BUILDING, index))
        env = self._bare(source, index, count)
        for name, wrap in wrappers:
            env = _wrapped(env, name, wrap)
        if not is_team(env):
            return env
        return Team(as_parallel(env, self.name), self.config, self.records_video)

    @property
    def takes_count(self) -> bool:
        """Whether `build` decides the size of a batch. Ask only once it has been built."""
        takes = callable(source := self._source()) and "num_envs" in _open_parameters(source)
        return takes and "num_envs" not in self.config.kwargs

    @property
    def can_ask_for_pictures(self) -> bool:
        """Whether `build` can pass on a `render_mode`. Ask only once it has been built."""
        if not callable(source := self._source()):
            return source is not None
        return "render_mode" in _open_parameters(source)

    @property
    def _keywords(self) -> dict[str, Any]:
        return keywords.decoded(self.config.kwargs, self.objects, "env.kwargs")

    @property
    def _picture_size(self) -> int | None:
        if self.config.obs != "state":
            return self.config.image_size
        return video.SIZE if self.records_video else None

    def _bare(self, source: Callable[..., Any] | EnvSpec | None, index: int, count: int) -> Any:
        if source is None:
            return self._from_suite()
        if isinstance(source, EnvSpec):
            env = self._from_registry(source)
        else:
            env = self._from_factory(source, index, count)
        if is_dm_env(env):
            return DmEnv(env, self._picture_size, self.config.camera)
        if self.config.camera is not None and not _is_gymnasium_mujoco(source):
            raise InputError(
                f"env.camera has no effect on task={self.name}, which chooses its own view."
            )
        is_sized = callable(source) and "num_envs" in _open_parameters(source)
        return TensorSimulator(env) if is_tensor_simulator(env, is_sized) else env

    def _from_factory(self, factory: Callable[..., Any], index: int, count: int) -> Any:
        """It gets what it has a parameter for. Only `index` wins over `env.kwargs`."""
        takes = _open_parameters(factory)
        kwargs: dict[str, Any] = {"num_envs": count} if "num_envs" in takes else {}
        if self._picture_size and "render_mode" in takes:
            kwargs["render_mode"] = "rgb_array"
        kwargs |= self._keywords
        if "index" in takes:
            kwargs["index"] = index
        env = factory(**kwargs)
        is_env = isinstance(env, gym.Env | gym.vector.VectorEnv) or is_team(env)
        if references.is_in_memory(self.name) and is_env:
            _check_is_new(env.unwrapped, self.name)
        return env

    def _from_registry(self, entry: EnvSpec) -> Any:
        kwargs: dict[str, Any] = {"disable_env_checker": True}
        given = self._keywords
        size, camera = self._picture_size, self.config.camera
        if self.config.max_steps is not None:
            kwargs["max_episode_steps"] = -1
        if size:
            kwargs["render_mode"] = "rgb_array"
        if not size or not _is_gymnasium_mujoco(entry):
            return gym.make(entry, **kwargs | given)
        back_ends.prepare()
        kwargs |= {"width": size, "height": size}
        if not {"camera_id", "camera_name"} & given.keys():
            kwargs["camera_name"] = "track"  # Or the robot runs out of the picture.
        env: Any = gym.make(entry, **kwargs | given)
        simplify(env.unwrapped.model, max(env.unwrapped.width, env.unwrapped.height))
        if camera is not None:
            env.unwrapped.mujoco_renderer.camera_id = camera_number(env.unwrapped.model, camera)
        return env

    def _from_suite(self) -> AnyEnv:
        name, config, size = self.name, self.config, self._picture_size
        given = self._keywords
        if size:
            back_ends.prepare()
        if manipulation.is_meta_world(name) or manipulation.is_myo_suite(name):
            limit = None if config.max_steps else config.action_repeat * manipulation.EPISODE_STEPS
            env = manipulation.build(name, size, config.camera, given)
            return gym.wrappers.TimeLimit(env, limit) if limit else env
        if name in control_suite.task_names():
            kwargs = {"time_limit": math.inf} if config.max_steps else {}
            return control_suite.ControlSuiteEnv(name, size, config.camera, kwargs | given)
        if (hint := control_suite.install_hint()) and name.islower():
            raise InputError(f"task={name} is not installed. {hint}")
        known = [*control_suite.task_names(), *gym.registry, *task_lists.LISTS]
        raise InputError(
            f"Unknown task {self.name!r}. Did you mean {nearest(self.name, known)}? "
            "`planfleet tasks` lists them; name your own as module:factory."
        )

    def _source(self) -> Callable[..., Any] | EnvSpec | None:
        """A factory, or a Gymnasium id, which importing a module may register. None for a suite."""
        if not is_code(self.name):
            return self.registry.get(self.name)
        if (simulator := simulators.factory_of(self.name)) is not None:
            return simulator
        if not references.is_in_memory(self.name):
            module, attribute = references.module_of("task", self.name), self.name.partition(":")[2]
            if not hasattr(module, attribute) and attribute in gym.registry:
                return gym.registry[attribute]
        if not callable(factory := references.find("task", self.name, self.objects)):
            raise InputError(f"task={self.name} is no factory: it cannot be called.")
        return factory

    def _wrappers(self) -> list[tuple[str, Callable[[Any], Any]]]:
        key, found = "env.wrappers", list[tuple[str, Callable[[Any], Any]]]()
        for name, given in self.config.wrapper_calls:
            if not callable(wrapper := references.find(key, name, self.objects)):
                raise InputError(f"{key}={name} is no wrapper: it cannot be called.")
            found.append((name, partial(wrapper, **keywords.decoded(given, self.objects, key))))
        return found


def _open_parameters(factory: Callable[..., Any]) -> set[str]:
    """Its parameters, but for those that a `partial` has filled."""
    filled = factory.keywords if isinstance(factory, partial) else ()
    return set(inspect.signature(factory).parameters).difference(filled)


def _check_is_new(env: Any, name: str) -> None:
    """`lambda: env` is an easy slip, and its copies would all step one simulator."""
    if id(env) in _built:
        raise InputError(
            f"task={name} gives the same environment each time. It must make a new one."
        )
    _built[id(env)] = env


def _wrapped(env: Any, name: str, wrap: Callable[[Any], Any]) -> Any:
    try:
        wrapped = wrap(env)
    except FAULTS as error:
        faults.close(env)
        raise InputError(f"env.wrappers={name} failed: {references.brief(error)}") from error
    if not isinstance(wrapped, gym.Env | gym.vector.VectorEnv) and not is_team(wrapped):
        faults.close(env)
        raise InputError(f"env.wrappers={name} gave {type(wrapped).__name__}, not an environment.")
    return wrapped


def _is_gymnasium_mujoco(source: object) -> bool:
    return str(getattr(source, "entry_point", "")).startswith("gymnasium.envs.mujoco")
