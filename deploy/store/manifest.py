"""What a checkpoint's manifest lists, and how it is checked."""

import contextlib
import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from planfleet.common.messages import ReplaySnapshot
from planfleet.common.specs import TaskSpec


class _Record(BaseModel):
    """A frozen entry of a manifest."""

    model_config = ConfigDict(frozen=True)


class Part(_Record):
    """A file of a checkpoint, with its checksum."""

    file: str
    sha256: str


class Segment(Part):
    """A file that holds replay's rows from position `start` up to `end`."""

    start: int
    end: int


class Counters(BaseModel):
    """The run's totals that neither the learner nor replay knows."""

    seconds: float = 0.0
    dropped_steps: int = 0
    skipped_updates: int = 0
    actor_restarts: int = 0
    restores: int = 0
    incarnations: int = 0
    evaluations: int = 0


class Manifest(_Record):
    """What a checkpoint holds, and in which files."""

    settings: dict[str, Any]
    """Those that cannot change, by key."""
    spec: TaskSpec
    counters: Counters
    updates: int
    learner: Part | None
    """None if it was lost before it was ever saved. It then starts from its seed again."""
    cut: ReplaySnapshot
    replay: list[Segment]
    healthy: bool = True
    """Since the one before it, the learner has neither failed nor skipped an update."""

    @property
    def steps(self) -> int:
        return clock(self.settings, self.cut, self.updates)

    @property
    def parts(self) -> list[Part]:
        return [*filter(None, [self.learner]), *self.replay]


def clock(settings: dict[str, Any], cut: ReplaySnapshot, updates: int) -> int:
    """An offline run takes no steps, and counts its updates in their place."""
    return updates if settings.get("data.offline") else cut.steps


def checksum(content: Any) -> str:
    """The SHA-256 of a file's bytes, or of JSON values."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def checksums(content: Any) -> list[str]:
    """The first release sorted a cut's rollouts as numbers, which differs where 9 meets 10."""
    found = [checksum(content)]
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        rollouts = {int(key): value for key, value in content["cut"]["rollouts"].items()}
        found.append(checksum(content | {"cut": content["cut"] | {"rollouts": rollouts}}))
    return found
