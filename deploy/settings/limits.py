"""The most that a size may be. Each is far above real use, and only a slip goes beyond it."""

from collections.abc import Iterator
from typing import Any

from planfleet.common.errors import InputError
from planfleet.common.settings import Settings

_BY_NAME = {
    1_024: ("frame_stack", "encoder_depth", "q_heads", "attention_blocks", "iterations"),
    10_000: ("count", "horizon", "window_steps", "return_steps", "burn_in", "epochs"),
    65_536: ("width", "widths", "bins", "sequence_steps", "attention_steps", "action_repeat"),
    2**20: ("envs", "episodes", "candidates", "updates_per_step"),
    2**24: ("batch_size", "rollout_steps"),
}
"""By how a setting's name ends."""
_MOST_LAYERS = 1_024
_MOST_OF_ANY_COUNT = 2**63 - 1
MOST_SEPARATE_ENVS, MOST_PROCESSES = 65_536, 4_096


def limit(name: str) -> int | None:
    return next((most for most, names in _BY_NAME.items() if name.endswith(names)), None)


def check(config: Settings, prefix: str = "") -> None:
    for key, value in _values(config, prefix):
        if key.endswith("widths") and len(value) > _MOST_LAYERS:
            raise InputError(f"{key} has {len(value):,} layers, and the limit is {_MOST_LAYERS:,}.")
        for number in value if isinstance(value, list) else [value]:
            is_count = type(number) is int and key != "seed"
            most = limit(key) or (_MOST_OF_ANY_COUNT if is_count else None)
            if most and isinstance(number, int | float) and number > most:
                raise InputError(f"{key}={number} is above the limit of {most:,}.")


def _values(group: Settings, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in group:
        if isinstance(value, Settings):
            yield from _values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
