"""Several tasks as one, whose spaces are padded with zeros to hold any of them.

Replay and the learner know only that joint task. Its observation has each part that any of the
tasks has, and the task's number.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, chain, zip_longest

import numpy as np

from planfleet.common.actions import ActionPart, ActionSpec
from planfleet.common.arrays import Arrays, ArraySpec
from planfleet.common.errors import InputError
from planfleet.common.messages import Chunk
from planfleet.common.specs import TASK, ObsSpec, TaskSpec


def join(tasks: Mapping[str, TaskSpec], pads_choices: bool = False) -> TaskSpec:
    """Refuses tasks that padding cannot reconcile. Choices that are padded are masked."""
    specs, (first, *_) = list(tasks.values()), tasks
    widest = max(tasks, key=lambda name: len(tasks[name].max_action_change))
    for name, spec in tasks.items():
        if spec.team is not None:
            raise InputError(f"task={name} has a team of agents, and so must be a run's only task.")
        if spec.batch_size is not None:
            raise InputError(
                f"task={name} makes a batch of {spec.batch_size}, and among several tasks it must "
                "make one of any size. Give its factory a num_envs parameter."
            )
        if spec.max_action_change != tasks[widest].max_action_change[: len(spec.max_action_change)]:
            raise InputError(
                f"env.max_action_change needs tasks whose actions have the same ranges, and those "
                f"of {widest} and {name} differ."
            )
        if spec.masked != specs[0].masked and not pads_choices:
            raise InputError(f"Of {first} and {name}, only one masks its actions. Both must.")
    parts = {
        part: _join_part(part, {name: s.obs[part] for name, s in tasks.items() if part in s.obs})
        for spec in specs
        for part in spec.obs
    }
    number = ObsSpec(kind="discrete", shape=(), dtype="int16", low=(0,), high=(len(tasks) - 1,))
    limits = [spec.episode_steps or 0 for spec in specs]
    action = _join_actions({name: spec.action for name, spec in tasks.items()}, pads_choices)
    return specs[0].model_copy(
        update={
            "obs": parts | {TASK: number},
            "action": action,
            "masked": any(own.masked or own.action.branches != action.branches for own in specs),
            "episode_steps": max(limits) if all(limits) else None,
            "max_action_change": tasks[widest].max_action_change,
            "symmetry": None,
            "tasks": dict(tasks),
        }
    )


def _join_part(part: str, by_task: Mapping[str, ObsSpec]) -> ObsSpec:
    (first, usual), *_ = by_task.items()
    placed = {name: own.model_copy(update={"place": usual.place}) for name, own in by_task.items()}
    differing = {name: own for name, own in placed.items() if own != usual}
    if not differing:
        return usual
    for name, own in differing.items():
        if {own.kind, usual.kind} != {"box"}:
            raise InputError(
                f"{first} observes {part} as {usual.form}, and {name} as {own.form}. Only a Box "
                "that is no image may differ between tasks. Give the two parts different names."
            )
        if own.mean or usual.mean:
            raise InputError(
                f"env.normalize=fixed gives {part} other statistics in {name} than in {first}, and "
                "one model has one set. Try env.normalize=true."
            )
    dtype = np.result_type(*(own.dtype for own in by_task.values()))
    shape = (max(own.size for own in by_task.values()),)
    return ObsSpec(shape=shape, dtype=dtype.name, privileged=usual.privileged)


def _join_actions(by_task: Mapping[str, ActionSpec], pads_choices: bool) -> ActionSpec:
    """Actions that differ are stored in the algorithm's form, since their units differ too."""
    (first, usual), *_ = by_task.items()
    differing = {name: own for name, own in by_task.items() if own != usual}
    if not differing:
        return usual
    for name, own in differing.items():
        if (own.choices or usual.choices) and not pads_choices:
            raise InputError(
                f"The actions of {first} and {name} differ, and have discrete parts. Tasks must "
                "have the same actions, or continuous ones only."
            )
    width = max(own.continuous for own in by_task.values())
    counts = [max(own) for own in zip_longest(*(a.branches for a in by_task.values()), fillvalue=1)]
    low, high = (-1,) * width + (0,) * len(counts), (1,) * width + tuple(n - 1 for n in counts)
    if not counts:
        return ActionSpec(shape=(width,), dtype="float32", low=low, high=high)
    parts = [
        ActionPart(shape=(width,), dtype="float32", place=("continuous",)),
        ActionPart(kind="discrete", shape=(len(counts),), dtype="int64", place=("choices",)),
    ]
    kept = tuple(part for part in parts if part.size)
    return ActionSpec(shape=(len(low),), dtype="float64", low=low, high=high, parts=kept)


def action_places(joint: ActionSpec, own: ActionSpec) -> list[int]:
    """Where each of a task's values lies among the joint task's, in the algorithm's form."""
    starts = accumulate(joint.branches, initial=joint.continuous)
    choices = (range(start, start + n) for start, n in zip(starts, own.branches, strict=False))
    return [*range(own.continuous), *chain(*choices)]


def used_actions(spec: TaskSpec) -> np.ndarray | None:
    """[tasks, continuous]: false where an action is padding. None if there is no such place."""
    widths = np.array([own.action.continuous for own in spec.tasks.values()])
    used = np.arange(spec.action.continuous) < widths[:, None]
    return None if used.all() else used


def real_values(joint: TaskSpec, part: str) -> np.ndarray:
    """[tasks, *shape]: false where that part of the observation is padding."""
    sizes = [own.obs[part].size if part in own.obs else 0 for own in joint.tasks.values()]
    real = np.arange(joint.obs[part].size) < np.array(sizes)[:, None]
    return real.reshape(-1, *joint.obs[part].shape)


def alone(joint: TaskSpec, name: str) -> TaskSpec:
    """One task in its own spaces, for acting with a policy of the joint task, which normalises."""
    own = joint.tasks[name]
    raw = {key: part.model_copy(update={"mean": (), "std": ()}) for key, part in own.obs.items()}
    changes = {"obs": raw, "running_statistics": False, "streams": joint.streams}
    return own.model_copy(update=changes | {"among": (joint, name)})


class Padding:
    """Converts between one task's arrays and the joint task's. Each has one leading dimension."""

    def __init__(self, joint: TaskSpec, name: str) -> None:
        self._joint, self._own = joint, joint.tasks[name]
        self._number = list(joint.tasks).index(name)
        self._same_actions = self._own.action == joint.action
        self._places = action_places(joint.action, self._own.action)

    def pad_obs(self, obs: Arrays) -> Arrays:
        rows = len(next(iter(obs.values())))
        given = obs | {TASK: np.full(rows, self._number)}
        nothing = np.empty((rows, 0))
        return {n: _pad(given.get(n, nothing), part) for n, part in self._joint.observed.items()}

    def trim_action(self, action: np.ndarray) -> np.ndarray:
        if self._same_actions:
            return action
        return self._own.action.to_env(self._joint.action.from_env(action)[:, self._places])

    def trim_obs(self, obs: Arrays, parts: Mapping[str, ArraySpec]) -> Arrays:
        return {name: _trim(obs[name], part) for name, part in parts.items()}

    def pad_mask(self, mask: np.ndarray | bool) -> np.ndarray:
        """Of one step. True stands for a mask that allows all of its own."""
        joint, legal = self._joint.action, np.zeros(self._joint.action.width, bool)
        legal[self._places[self._own.action.continuous :]] = mask
        return joint.allow_some_choice(legal[joint.continuous :])

    def pad(self, chunk: Chunk) -> Chunk:
        action = chunk.action
        if not self._same_actions:
            action = _pad(self._own.action.from_env(action), self._joint.action)
        return replace(chunk, obs=self.pad_obs(chunk.obs), action=action)

    def trim(self, chunk: Chunk) -> Chunk:
        obs = self.trim_obs(chunk.obs, self._own.observed)
        return replace(chunk, obs=obs, action=self.trim_action(chunk.action))


def separate(joint: TaskSpec, chunk: Chunk) -> tuple[str, Chunk]:
    """The name of its task, and the chunk in that task's own spaces."""
    name = list(joint.tasks)[chunk.obs[TASK][0]]
    return name, Padding(joint, name).trim(chunk)


def _pad(rows: np.ndarray, part: ArraySpec) -> np.ndarray:
    padded, flat = part.zeros(len(rows)), rows.reshape(len(rows), -1)
    padded.reshape(len(rows), -1)[:, : flat.shape[1]] = flat
    return padded


def _trim(rows: np.ndarray, part: ArraySpec) -> np.ndarray:
    return rows.reshape(len(rows), -1)[:, : part.size].reshape(-1, *part.shape).astype(part.dtype)
