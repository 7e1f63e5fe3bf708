"""Settings of the stored data that a run learns from."""

import os
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from planfleet.common.settings import DERIVED, Settings


class DataConfig(Settings):
    """The settings under `data`: the data sets that a run learns from."""

    path: list[str] = Field(default=[])
    """Minari data sets, each an id, a namespace or a folder. By default replay starts with them."""
    offline: bool = False
    """Learn from the data sets alone, with no actors, for `updates` updates."""
    demo_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Above 0, the data sets are demonstrations: never evicted, and this share of each batch."""
    first_updates: Annotated[NonNegativeInt, DERIVED] = 0
    """Updates on the data sets before the first step. `auto`: `updates_per_step` × their steps, of
    which at most 10,000 count.
    """
    clip_actions: bool = False
    """Clip continuous actions that lie outside their bounds, in place of refusing them."""
    skip_broken: bool = False
    """Leave out the episodes that cannot be used, in place of refusing their data set."""

    @field_validator("path", mode="before")
    @classmethod
    def _read_paths(cls, value: Any) -> Any:
        """A folder is made absolute, so that a run can be resumed from anywhere."""
        names = [value] if isinstance(value, str) else [] if value is None else value
        return list(map(_absolute_if_folder, names)) if isinstance(names, list) else names

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if not self.path and (self.offline or self.demo_share):
            key = "offline" if self.offline else "demo_share"
            raise ValueError(f"data.{key} needs a data set. Name one with data.path")
        return self

    @property
    def use(self) -> str:
        if self.share:
            return "offline data" if self.offline else "demonstrations"
        return "a warm start" if self.path else "no data set"

    @property
    def share(self) -> float:
        """The data's share of each batch. Data with one is kept apart, and in no checkpoint."""
        return 1.0 if self.offline else self.demo_share


def _absolute_if_folder(name: Any) -> Any:
    folder = os.path.expanduser(name) if isinstance(name, str) else ""  # noqa: PTH111
    return os.path.abspath(folder) if os.path.isdir(folder) else name  # noqa: PTH100, PTH112
