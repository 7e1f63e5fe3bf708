"""Rules for the settings of any planner. `group` is the name that its keys go under."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import PositiveInt, TypeAdapter, ValidationError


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
    try:
        count = TypeAdapter(PositiveInt).validate_python(changes.get(f"{group}.candidates"))
    except ValidationError:
        return {}
    return {f"{group}.{key}": -(-getattr(config, key) * count // config.candidates) for key in keys}
