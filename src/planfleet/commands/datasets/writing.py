"""Writes episodes as a Minari data set, which appears whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from planfleet.common import nests
from planfleet.common.actions import ActionPart, ActionSpec
from planfleet.common.errors import InputError
from planfleet.common.messages import Chunk
from planfleet.common.reports import log
from planfleet.common.specs import MASK, ObsSpec, TaskSpec
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup.datasets.minari_format import DATA, VERSION, folder_of
from planfleet.deploy.store.files import stamp, writing_to

_ID = re.compile(r"(\w[-\w]+/)*\w[-\w]*-v\d+")


def check_new(name: str, spec: TaskSpec) -> Path:
    """The folder that the data set will have."""
    if not _ID.fullmatch(name):
        raise InputError(
            f"{name!r} is no Minari id, such as walker/expert-v0: any namespaces, of at least two "
            "characters each, then a name and a version."
        )
    for place in [p.place for p in spec.obs.values()] + [p.place for p in spec.action.parts]:
        if any("/" in key or key in ("", ".") for key in map(str, place)):
            raise InputError(f"Minari cannot store the key {nests.dotted(place)!r}. Rename it.")
    if (folder := folder_of(name)).exists():
        raise InputError(f"{folder} exists, and is never overwritten. Choose another id.")
    return folder


class Writer:
    """Writes one Minari data set. Call `close` to keep what was added."""

    def __init__(self, name: str, spec: TaskSpec, config: RunConfig, origin: str) -> None:
        self.folder = check_new(name, spec)
        import minari

        self._name, self._spec, self.episodes, self.steps = name, spec, 0, 0
        self._draft = self.folder.with_name(f".{self.folder.name}.{os.getpid()}.partial")
        own = {"task": config.task, "action_repeat": config.env.action_repeat}
        self._torn = False
        with writing_to(self.folder):
            self._draft.mkdir(parents=True)
            self._storage = minari.dataset.minari_storage.MinariStorage.new(
                self._draft / DATA,
                observation_space=_nest((part.place, _seen(part)) for part in spec.obs.values()),
                action_space=_nest(_actions(spec.action)),
                jpeg_encoding=False,
            )
            self._storage.update_metadata(
                {
                    "dataset_id": name,
                    "minari_version": minari.__version__,
                    "algorithm_name": config.algorithm,
                    "description": f"{config.task}: {origin}",
                    "planfleet": stamp("dataset", VERSION, own),
                }
            )

    def __str__(self) -> str:
        return f"Wrote {self.episodes:,} episodes of {self.steps:,} steps in all to {self.folder}."

    def add(self, episodes: Iterable[Chunk]) -> None:
        self._torn = True
        with writing_to(self.folder):
            self._storage.update_episodes(map(self._buffer, episodes))
            self.episodes, self.steps = self._storage.total_episodes, self._storage.total_steps
        self._torn = False

    def close(self) -> None:
        """After a write that failed, the files may be damaged, and do not get the id."""
        from minari import namespace

        if not self.episodes:
            self.discard()
            return
        try:
            if not self._torn:
                with writing_to(self.folder):
                    group = self._name.rpartition("/")[0]
                    if group and group not in namespace.list_local_namespaces():
                        namespace.create_namespace(group)
                    self._draft.rename(self.folder)
        finally:
            if self._draft.exists():
                log.error("The %d episodes so far are in %s.", self.episodes, self._draft)

    def discard(self) -> None:
        """Does nothing once it is closed."""
        shutil.rmtree(self._draft, ignore_errors=True)

    def _buffer(self, episode: Chunk) -> Any:
        """Minari has no open episodes, so one that has not terminated is truncated."""
        from minari.data_collector import EpisodeBuffer

        spec, steps = self._spec, episode.steps
        last = np.arange(steps) == steps - 1
        return EpisodeBuffer(
            observations=_filled(spec.join_obs(episode.obs), steps + 1),
            actions=_filled(spec.action.unpack(episode.action), steps),
            rewards=episode.reward,
            terminations=last & episode.terminated,
            truncations=last & (episode.truncated or not episode.terminated),
            infos={"action_mask": episode.obs[MASK]} if spec.masked else {},
        )


def _filled(nest: Any, rows: int) -> Any:
    """Zeros stand for the entries of a tuple that a run left out."""
    if isinstance(nest, dict):
        return {key: _filled(inner, rows) for key, inner in nest.items()}
    if isinstance(nest, tuple):
        return tuple(_filled(inner, rows) for inner in nest)
    return np.zeros(rows, np.int64) if nest is None else nest


def _nest(leaves: Iterable[tuple[nests.Place, Any]]) -> Any:
    def space(nest: Any) -> Any:
        if isinstance(nest, dict):
            return spaces.Dict([(key, space(inner)) for key, inner in nest.items()])
        if isinstance(nest, tuple):
            return spaces.Tuple(map(space, nest))
        return spaces.Discrete(1) if nest is None else nest

    return space(nests.assemble(leaves))


def _seen(part: ObsSpec) -> Any:
    """A run does not keep the bounds of a Box, so they are those of its type."""
    if part.kind in ("discrete", "binary"):
        return _space(part, np.array(part.low), np.array(part.high))
    dtype = np.dtype(part.dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(low, high, part.shape, dtype.type)


def _actions(action: ActionSpec) -> Iterator[tuple[nests.Place, Any]]:
    for part, span in action.spans():
        yield part.place, _space(part, np.array(action.low[span]), np.array(action.high[span]))


def _space(part: ObsSpec | ActionPart, low: np.ndarray, high: np.ndarray) -> Any:
    if part.kind == "binary":
        return spaces.MultiBinary(part.shape)
    dtype: Any = np.dtype(part.dtype).type
    low, high = (bound.reshape(part.shape).astype(dtype) for bound in (low, high))
    if part.kind == "box":
        return spaces.Box(low, high, part.shape, dtype)
    if part.shape:
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    return spaces.Discrete(int(high - low + 1), start=int(low))
