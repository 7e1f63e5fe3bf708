"""Reads a Minari data set as episodes of a task, and refuses what that task could not have made."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.masks import find_mask, read_mask
from planfleet.actors.envs.spaces import action_spec, obs_specs
from planfleet.common import nests
from planfleet.common.errors import InputError, nearest
from planfleet.common.messages import STORED_VERSION, Chunk, Stream
from planfleet.common.nests import row
from planfleet.common.reports import log
from planfleet.common.specs import MASK, STATE, TaskSpec
from planfleet.deploy.settings.data import DataConfig
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.startup.datasets.minari_format import DATA, VERSION, folder_of
from planfleet.deploy.store.files import read_stamped

_METADATA = "metadata.json"
_STRICT = DataConfig()
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AssertionError)
"""What Minari and h5py raise for files that they cannot read."""


class DataSet:
    """One Minari data set, opened for reading."""

    def __init__(self, name: str) -> None:
        """`name` is an id or a folder."""
        self.name, folder = name, _find(name)
        import minari

        try:
            self._about = json.loads((folder / _METADATA).read_bytes())
            # Without them Minari would build the environment that the file names, which runs code.
            for key in {"observation_space", "action_space"} - set(self._about):
                raise ValueError(f"its metadata has no {key}")
            self._minari = minari.MinariDataset(folder)
            self.steps = int(self._minari.total_steps)
            self.rows = self.steps + int(self._minari.total_episodes)
            """The places that it takes in replay."""
        except (*_DAMAGE, ImportError) as error:
            raise InputError(
                f"Cannot open the data set {name}. Its {_METADATA} may be damaged: {error!r}."
            ) from None
        if not self.steps:
            raise InputError(f"The data set {name} holds no steps.")

    @property
    def task(self) -> str | None:
        """The one that it was made on, if it says."""
        for entry, key in [("planfleet", "task"), ("env_spec", "id")]:
            with contextlib.suppress(*_DAMAGE):
                return str(json.loads(self._about[entry])[key])
        return None

    def check(self, config: RunConfig, spec: TaskSpec) -> None:
        try:
            self._check_spaces(spec)
        except ValueError as error:
            raise InputError(
                f"The data set {self.name} does not fit task={config.task}: "
                f"{str(error).rstrip('.')}."
            ) from None
        repeat = config.env.action_repeat
        if "planfleet" not in self._about:
            if repeat > 1:
                log.warning(
                    "Each step of %s is taken for one decision, which lasts env.action_repeat=%d "
                    "frames. If it holds every frame, set that to 1.",
                    *(self.name, repeat),
                )
            return
        own = read_stamped(str(self._about["planfleet"]), "dataset", VERSION, Path(self.name))
        if own.get("action_repeat") != repeat:
            raise InputError(
                f"The data set {self.name} was made with "
                f"env.action_repeat={own.get('action_repeat')}, and this run has {repeat}."
            )
        if own.get("task") != config.task:
            log.warning("%s was made on task=%s, whose rewards it has.", self.name, own.get("task"))

    def episodes(self, spec: TaskSpec, config: DataConfig = _STRICT) -> Iterator[Chunk]:
        rows, clipped, broken, total = 0, 0, list[str](), self._minari.total_episodes
        for index, stored in enumerate(self._stored()):
            try:
                if isinstance(stored, Exception):
                    raise stored
                episode, outside = _as_chunk(stored, spec)
            except _DAMAGE as error:
                broken.append(f"episode {index}: {error}")
                if not config.skip_broken:
                    raise self._refusal(broken[0], "data.skip_broken=true leaves it out") from None
                continue
            if outside and not config.clip_actions:
                step, action = next(iter(outside.items()))
                raise self._refusal(
                    f"episode {index}: the action of step {step}, {action}, is outside its space",
                    "data.clip_actions=true clips such actions to their bounds",
                )
            if (rows := rows + episode.steps + 1) > self.rows:
                count = f"the metadata counts only {self.steps:,} steps in all"
                raise self._refusal(f"episode {index}: {count}", "It is damaged")
            clipped += len(outside)
            yield episode
        if broken and len(broken) == total:
            raise self._refusal(broken[0], "No other episode of it can be used either")
        if rows < self.rows and not broken:
            raise InputError(
                f"The data set {self.name} is damaged: its episodes hold fewer than the "
                f"{self.steps:,} steps that its metadata counts."
            )
        if broken:
            message = "Skipped %d of the %d episodes of %s. The first was %s."
            log.warning(message, len(broken), total, self.name, broken[0])
        if clipped:
            log.warning("Clipped %d of the %d actions of %s.", clipped, self.steps, self.name)

    def _stored(self) -> Iterator[Any]:
        """Each episode, or the error that reading it raises."""
        indices = list(self._minari.episode_indices)
        stored = self._minari.iterate_episodes(indices)
        for place in range(len(indices)):
            try:
                yield next(stored)
            except _DAMAGE as error:
                yield error
                stored = self._minari.iterate_episodes(indices[place + 1 :])

    def _refusal(self, problem: str, advice: str) -> InputError:
        return InputError(f"The data set {self.name}, {problem}. {advice}.")

    def _check_spaces(self, spec: TaskSpec) -> None:
        """It may hold parts of the observation that the run leaves out."""
        for name, part in spec.obs.items():
            try:
                leaf = nests.pick(self._minari.observation_space, part.place)
                found = _squeezed(obs_specs(leaf, EnvConfig())[STATE]).form
            except (LookupError, TypeError):
                found = None
            if found != _squeezed(part).form:
                raise ValueError(
                    f"the task observes {name} as {part.form}, and the data set "
                    f"{self._minari.observation_space}"
                )
        ours, theirs = (
            {p.place: (p.kind, _squeezed(p).shape, own.low[s], own.high[s]) for p, s in own.spans()}
            for own in (spec.action, action_spec(self._minari.action_space))
        )
        for place in ours | theirs:
            a, b = ours.get(place), theirs.get(place)
            if not (a and b and a[:2] == b[:2] and np.allclose(a[2:], b[2:])):
                raise ValueError(
                    f"its actions are {self._minari.action_space}, and the task's {spec.action}"
                )


def _squeezed(part: Any) -> Any:
    return part.model_copy(update={"shape": tuple(size for size in part.shape if size != 1)})


def within(name: str) -> list[str]:
    """The data sets in the namespace or the folder of this name, or else the name itself."""
    folder = folder_of(name)
    if any((folder / inner / _METADATA).exists() for inner in ("", DATA)):
        return [name]
    found = (path.parent.parent.name for path in folder.glob(f"[!.]*/{DATA}/{_METADATA}"))
    return sorted(f"{name.rstrip('/')}/{own}" for own in found) or [name]


def _find(name: str) -> Path:
    by_id = folder_of(name)
    for folder in (by_id / DATA, by_id):
        if (folder / _METADATA).is_file():
            return folder.absolute()
    root = folder_of("")
    ids = [str(found.parent.parent.relative_to(root)) for found in root.rglob(f"data/{_METADATA}")]
    raise InputError(
        f"data.path={name} is neither a data set's folder nor an id under {root}. "
        + (f"Did you mean {nearest(name, ids)}? " if ids else "")
        + "`minari download ID` fetches a public one."
    )


def _as_chunk(episode: Any, spec: TaskSpec) -> tuple[Chunk, dict[int, np.ndarray]]:
    """Also gives the actions that were clipped. Raises `ValueError` with what is wrong."""
    reward = np.atleast_1d(np.squeeze(np.asarray(episode.rewards, float)))
    if reward.ndim != 1 or not (steps := len(reward)):
        raise ValueError(f"its rewards have shape {reward.shape}, not one for each of some steps")
    if not np.isfinite(reward).all():
        raise ValueError(f"the reward of step {np.isfinite(reward).argmin()} is not finite")
    stored_flags = episode.terminations, episode.truncations
    flags = [np.atleast_1d(np.squeeze(own)) != 0 for own in stored_flags]
    if any(own.shape != reward.shape for own in flags):
        raise ValueError(f"it lacks a termination and a truncation for each of its {steps} steps")
    if (ends := (flags[0] | flags[1])[:-1]).any():
        raise ValueError(f"it ends at step {ends.argmax()}, and goes on to step {steps - 1}")
    obs = spec.split_obs(episode.observations, (steps + 1,))
    if spec.masked:
        masks = find_mask(episode.observations, episode.infos)
        if masks is None and not spec.mask_method:
            raise ValueError("it has no action_mask. Minari records it with record_infos=True")
        obs[MASK] = np.stack([read_mask(spec, row(masks, t))[MASK] for t in range(steps + 1)])
    terminated = bool(flags[0][-1])
    action, clipped = spec.action.pack(episode.actions, steps)
    episode = Chunk(
        stream=Stream(0, 0, 0),
        sequence=0,
        version=STORED_VERSION,
        obs=obs,
        action=action,
        reward=reward,
        first=True,
        terminated=terminated,
        truncated=bool(flags[1][-1]) or not terminated,
    )
    return episode, clipped
