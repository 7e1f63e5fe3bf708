"""Gymnasium's spaces as specs. One that cannot be trained on is refused by name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from planfleet.actors.config import EnvConfig
from planfleet.common import nests
from planfleet.common.actions import ActionPart, ActionSpec
from planfleet.common.errors import InputError
from planfleet.common.specs import MASK, STATE, TASK, ObsSpec, TaskSpec, parts_under

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_UNBOUNDED = 1e30
"""Some environments write float32's largest number for no bound."""
_MAX_WHOLE = 2**53
_MAX_CHOICES = 2**16
"""Each is an input of the networks."""
_PRIVILEGED_GROUPS = ("critic", "privileged_state")


def obs_specs(space: Any, config: EnvConfig) -> dict[str, ObsSpec]:
    """By name, the parts that `env.keys` and `env.privileged_keys` select."""
    leaves: dict[str, tuple[nests.Place, Any]] = {}
    for place, leaf in _leaves(space):
        name = nests.dotted(place) if place else STATE
        if name in leaves or name in (MASK, TASK):
            raise InputError(f"the observation's name {name} is taken twice. Rename one key.")
        leaves[name] = place, leaf
    privileged = parts_under(config.privileged_keys or (), leaves, "env.privileged_keys")
    if config.keys is not None:
        used = {*parts_under(config.keys, leaves, "env.keys"), *privileged}
        leaves = {name: leaf for name, leaf in leaves.items() if name in used}
    if privileged and len(privileged) == len(leaves):
        raise InputError("env.privileged_keys leaves the actor nothing to observe.")
    specs = {name: _obs_spec(*leaf, name in privileged) for name, leaf in leaves.items()}
    if not specs:
        raise InputError(f"the observation space {space} holds no values.")
    if config.normalize == "fixed":
        return _with_statistics(specs, {name: leaf for name, (_, leaf) in leaves.items()}, config)
    return specs


def action_spec(space: Any, bounds: Sequence[Any] | None = None) -> ActionSpec:
    parts = []
    low: list[float] = []
    high: list[float] = []
    for place, leaf in _leaves(space):
        _check_supported(leaf, place, "action")
        leaf = _narrowed(leaf, bounds) if bounds and isinstance(leaf, spaces.Box) else leaf
        least, greatest = _bounds(leaf)
        limit = _UNBOUNDED if np.dtype(leaf.dtype).kind == "f" else _MAX_WHOLE
        if not all(abs(bound) < limit for bound in least + greatest):
            raise InputError(
                f"the action space {leaf} has infinite bounds. Give the range to search, such as "
                "env.action_bounds=[-1,1]."
            )
        parts.append(ActionPart(**_fields(place, leaf)))
        low, high = [*low, *least], [*high, *greatest]
    if not parts:
        raise InputError(f"the action space {space} holds no values.")
    first = parts[0]
    shape, dtype = ((len(low),), "float64") if first.place else (first.shape, first.dtype)
    kept = tuple(parts) if first.place or first.kind != "box" else ()
    return ActionSpec(shape=shape, dtype=dtype, low=tuple(low), high=tuple(high), parts=kept)


def _narrowed(box: spaces.Box, bounds: Sequence[Any]) -> spaces.Box:
    try:
        low, high = (np.broadcast_to(own, box.low.size).reshape(box.shape) for own in bounds)
    except ValueError:
        raise InputError(f"env.action_bounds does not have one value for each of {box}.") from None
    low, high = np.maximum(low, box.low), np.minimum(high, box.high)
    if (low > high).any():
        raise InputError(f"env.action_bounds={list(bounds)} leaves nothing of {box}.")
    return spaces.Box(low.astype(box.dtype), high.astype(box.dtype), dtype=box.low.dtype.type)


def with_groups(space: Any, config: EnvConfig, has_critic: bool) -> EnvConfig:
    """Unless keys are given, a simulator's group for critics is privileged, or else left out."""
    groups = list(space) if isinstance(space, spaces.Dict) else []
    privileged = [name for name in groups if name in _PRIVILEGED_GROUPS]
    if config.keys or config.privileged_keys or len(privileged) in (0, len(groups)):
        return config
    keys = [name for name in groups if name not in privileged]
    return config.model_copy(update={"keys": keys, "privileged_keys": privileged * has_critic})


def check_same_spaces(trained: TaskSpec, found: TaskSpec, cause: str) -> None:
    for name in trained.tasks.keys() & found.tasks.keys():
        check_same_spaces(trained.tasks[name], found.tasks[name], f"task={name}")

    def seen(spec: TaskSpec) -> dict[str, Any]:
        """Boxes may differ in type and bounds."""
        return {
            name: part.shape if part.kind == "box" else (part.kind, part.shape, part.low, part.high)
            for name, part in spec.obs.items()
        }

    for part, before, now in [
        ("agents", *([*spec.team.agents] if spec.team else "one" for spec in (trained, found))),
        ("observations", seen(trained), seen(found)),
        ("actions", trained.action, found.action),
        ("actions", *(["not masked", "masked"][spec.masked] for spec in (trained, found))),
    ]:
        if before != now:
            raise InputError(f"The policy's {part} are {before}, but {cause} gives {now}.")


def _leaves(space: Any, place: nests.Place = ()) -> Iterator[tuple[nests.Place, Any]]:
    """Leaves out those of size 0, which dm_control's observations may have."""
    space = _of_gymnasium(space)
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space):
        for key, inner in space.items():
            yield from _leaves(inner, (*place, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from _leaves(inner, (*place, index))
    elif 0 not in (getattr(space, "shape", None) or ()):
        yield place, space


def _of_gymnasium(space: Any) -> Any:
    """A space of the old gym package means the same as its namesake."""
    old = [kind.__name__ for kind in type(space).__mro__ if kind.__module__.startswith("gym.")]
    if "Box" in old:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in old:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in old:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in old:
        return spaces.MultiBinary(space.n)
    if "Dict" in old:
        return spaces.Dict([(key, _of_gymnasium(own)) for key, own in space.spaces.items()])
    return spaces.Tuple(map(_of_gymnasium, space.spaces)) if "Tuple" in old else space


def _check_supported(leaf: Any, place: nests.Place, what: str) -> None:
    subject = f"the {what} space {leaf}" + (f", at {nests.dotted(place)}," if place else "")
    if not isinstance(leaf, _LEAVES) or np.dtype(leaf.dtype).itemsize > 8:
        raise InputError(
            f"{subject} is not supported. Use Gymnasium's Box, Discrete, MultiDiscrete and "
            "MultiBinary, alone or in a Tuple or a Dict whose keys are text."
            + (" env.keys can leave it out." if place and what == "observation" else "")
        )
    if not isinstance(leaf, spaces.Box):
        low, high = _bounds(leaf)
        if (choices := sum(high) - sum(low) + len(low)) > _MAX_CHOICES:
            raise InputError(
                f"{subject} has {choices:,.0f} choices, and at most {_MAX_CHOICES:,} can be told "
                "apart. Use a Box, or a MultiDiscrete of its digits."
            )


def _fields(place: nests.Place, leaf: Any) -> dict[str, Any]:
    kind = "box" if isinstance(leaf, spaces.Box) else "discrete"
    kind = "binary" if isinstance(leaf, spaces.MultiBinary) else kind
    return {"kind": kind, "place": place, "shape": leaf.shape, "dtype": str(leaf.dtype)}


def _bounds(leaf: Any) -> tuple[list[float], list[float]]:
    low: Any
    high: Any
    if isinstance(leaf, spaces.Box):
        low, high = leaf.low, leaf.high
    elif isinstance(leaf, spaces.MultiBinary):
        low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
    else:
        low = np.array(leaf.start, float)
        high = low + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    return np.array(low, float).ravel().tolist(), np.array(high, float).ravel().tolist()


def _obs_spec(place: nests.Place, leaf: Any, privileged: bool) -> ObsSpec:
    _check_supported(leaf, place, "observation")
    fields = _fields(place, leaf)
    if fields["kind"] == "discrete":
        fields["low"], fields["high"] = _bounds(leaf)
    elif fields["kind"] == "box":
        fields |= _as_image(leaf)
    return ObsSpec(**fields, privileged=privileged)


def _as_image(box: spaces.Box) -> dict[str, Any]:
    """Empty for a Box that is no image. docs/reference/spaces.md gives the rule."""
    shape = box.shape
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    sides = shape[-3:-1] if channels_last else shape[-2:]
    least_side = 2 if box.dtype == np.uint8 else 8 if len(shape) > 2 else 32
    if len(shape) < 2 or min(sides) < least_side:
        return {}
    low, high = float(box.low.min()), float(box.high.max())
    if not -_UNBOUNDED < low < high < _UNBOUNDED:
        low, high = -0.5, 0.5  # The range to which images are scaled, so this one stays as it is.
    return {"kind": "image", "low": (low,), "high": (high,), "channels_last": channels_last}


def _with_statistics(
    specs: dict[str, ObsSpec], leaves: dict[str, Any], config: EnvConfig
) -> dict[str, ObsSpec]:
    """What is not given follows from the bounds, which then become -1 and 1."""
    given = {"mean": dict(_flat(config.obs_mean)), "std": dict(_flat(config.obs_std))}
    boxes = [name for name, part in specs.items() if part.kind == "box"]
    for key, values in given.items():
        for name in values.keys() - boxes:
            raise InputError(
                f"env.obs_{key}.{name} names no Box of the observation. It has: {', '.join(boxes)}."
            )
    for name in boxes:
        shape, found = specs[name].shape, {}
        low, high = (np.reshape(bound, shape) for bound in _bounds(leaves[name]))
        if (np.abs([low, high]) < _UNBOUNDED).all():
            found = {"mean": (high + low) / 2, "std": np.where(high > low, (high - low) / 2, 1)}
        for key, values in given.items():
            if name not in values and key not in found:
                raise InputError(
                    f"env.normalize=fixed needs env.obs_{key}.{name}, since {name} has no finite "
                    "bounds. env.normalize=true learns the statistics instead."
                )
            found[key] = _statistic(key, name, values.get(name, found.get(key)), shape)
        specs = specs | {name: specs[name].model_copy(update=found)}
    return specs


def _statistic(key: str, name: str, value: Any, shape: tuple[int, ...]) -> Any:
    try:
        array = np.broadcast_to(np.array(value, float), shape)
        if np.isfinite(array).all() and (key == "mean" or (array > 0).all()):
            return tuple(array.ravel().tolist())
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"env.obs_{key}.{name}={value} must be one {'positive ' * (key == 'std')}number, "
        f"or a list of them with the shape {shape}."
    )


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
