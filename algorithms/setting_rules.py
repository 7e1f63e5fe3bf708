"""Rules for settings that algorithms share. `group` is the name that the keys go under."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from planfleet.common.errors import InputError
from planfleet.common.settings import read_number
from planfleet.common.specs import TaskSpec

FEWEST_CANDIDATES = 16
_CANDIDATES_ON_A_CPU, _CANDIDATES_ON_A_GPU = 2**12, 2**18
"""Over all the environments of one actor."""


def affordable_candidates(wanted: int, envs: int, gpu: bool) -> int | None:
    """None if they would be too few to plan with."""
    most = (_CANDIDATES_ON_A_GPU if gpu else _CANDIDATES_ON_A_CPU) // envs
    return min(wanted, most) if most >= FEWEST_CANDIDATES else None


def larger_batch(size: int, gpu: bool) -> int:
    """For plentiful steps. A GPU takes a larger batch in nearly the same time."""
    return size * (4 if gpu else 2)


def check_order(config: Any, group: str, pairs: Iterable[tuple[str, str]]) -> None:
    for small, large in pairs:
        if getattr(config, small) > getattr(config, large):
            raise ValueError(
                f"{group}.{small}={getattr(config, small)} must not exceed "
                f"{group}.{large}={getattr(config, large)}"
            )


def kept_shares(
    config: Any, group: str, changes: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, Any]:
    """When the number of candidates changes, those `keys` keep their shares of it."""
    count = read_number(changes.get(f"{group}.candidates"))
    if not isinstance(count, int | float) or not 1 <= count < math.inf:
        return {}
    return {
        f"{group}.{key}": -(-getattr(config, key) * int(count) // config.candidates) for key in keys
    }


def check_light_batch(config: Any, group: str, spec: TaskSpec) -> None:
    if spec.images and config.convolutions == "light" and config.batch_size == 1:
        raise InputError(
            f"{group}.batch_size=1 is too small for {group}.convolutions=light, which compares "
            "the images of a batch. Raise it."
        )


def usual_discount(episode_steps: int | None) -> float:
    """TD-MPC2's rule, by which a value looks a fifth of an episode ahead."""
    return min(max(1 - 5 / episode_steps, 0.95), 0.995) if episode_steps else 0.99
