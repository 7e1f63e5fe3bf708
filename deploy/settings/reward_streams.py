"""Finds the reward streams that a run's settings turn on, and refuses those that cannot work."""

import inspect
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from planfleet.algorithms.rewards.config import RewardStream
from planfleet.common import references
from planfleet.common.errors import InputError, nearest
from planfleet.common.specs import StreamSpec, TaskSpec
from planfleet.deploy.settings import limits
from planfleet.deploy.settings.schema import RunConfig


def find(config: RunConfig) -> dict[str, RewardStream]:
    """By name, without the extrinsic one. It imports the user's own."""
    own = {name: _own(name, given, config) for name, given in config.rewards.own.items()}
    streams = {**config.rewards.built_in} | {n: one for n, one in own.items() if one.strength}
    if not streams and not config.rewards.extrinsic.strength:
        raise InputError("Every stream of rewards has a strength of 0, so nothing can be learned.")
    for name, stream in streams.items():
        _check_data(key_of(name, config), stream, config)
    is_read = any(stream.needs_demonstrations for stream in streams.values())
    if own and config.data.path and config.ignores_data and not is_read:
        raise InputError(f"data.path has no effect with {config.group}.cloning_weight=0.")
    return streams


def key_of(name: str, config: RunConfig) -> str:
    return f"rewards.{'own.' * (name in config.rewards.own)}{name}"


def with_streams(spec: TaskSpec, config: RunConfig) -> TaskSpec:
    strength = config.rewards.extrinsic.strength
    found = [StreamSpec(strength=strength)] if strength else []
    found += [
        StreamSpec(
            name=name, strength=own.strength, discount=own.discount, is_novelty=own.is_novelty
        )
        for name, own in find(config).items()
    ]
    for stream in config.rewards.built_in.values():
        stream.seen(spec.one_agent)
    return spec.model_copy(update={"streams": () if found == [StreamSpec()] else tuple(found)})


def check_same(before: TaskSpec, now: TaskSpec) -> None:
    """For a run that goes on. Its networks have heads for each stream."""
    old, new = (
        [own.name + " (novelty)" * own.is_novelty for own in spec.all_streams]
        for spec in (before, now)
    )
    if sorted(old) != sorted(new) or old[0] != new[0]:
        raise InputError(
            f"The reward streams cannot change in a run: it was trained with {', '.join(old)}, "
            f"not {', '.join(new)}. Their strengths can. Start a new run with init_from."
        )


def _own(name: str, given: dict[str, Any], config: RunConfig) -> RewardStream:
    key, values = f"rewards.own.{name}", dict(given)
    references.look_in(Path.cwd())
    kind = references.find(key, path := values.pop("stream"), config.objects)
    if not isinstance(kind, type) or not issubclass(kind, RewardStream):
        raise InputError(f"{key}={path} must be a subclass of planfleet.methods.RewardStream.")
    if inspect.isabstract(kind):
        raise InputError(f"{key}={path} lacks make_model.")
    for unknown in sorted(values.keys() - kind.model_fields.keys()):
        near = nearest(unknown, kind.model_fields)
        raise InputError(f"Unknown setting {key}.{unknown}. Did you mean {key}.{near}?")
    try:
        stream = kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join([key, *map(str, first["loc"][:1])])
        raise InputError(f"{where} is not valid: {first['msg']}.") from None
    limits.check(stream, f"{key}.")
    return stream


def _check_data(key: str, stream: RewardStream, config: RunConfig) -> None:
    data = config.data
    if data.offline and (stream.is_novelty or stream.needs_demonstrations):
        raise InputError(f"{key} needs steps of the run's own, and data.offline=true takes none.")
    if stream.needs_demonstrations and not data.path:
        raise InputError(f"{key} needs demonstrations. Name a data set with data.path.")
    if stream.needs_demonstrations and not data.demo_share:
        raise InputError(f"{key} needs demonstrations in each batch. Set data.demo_share=0.5.")
