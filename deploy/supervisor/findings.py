"""What a run's evaluations show to be wrong."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from planfleet.actors.config import EvalConfig
from planfleet.deploy.store.policy_file import Score

SUBJECTS = ("values", "planner", "last_policy")
_FAR_SHARE, _FAR_ERRORS = 0.2, 3.0
"""A return is far below another by this share of the larger, and by so many standard errors."""
_FAR_TIMES = 1.5
"""Above 1, since an untrained Q of 0 exceeds a negative return by all of its size."""


class Findings:
    """Follows the evaluations' scalars, which a resumed run reads back from its metrics."""

    def __init__(self, config: EvalConfig) -> None:
        self._episodes = config.episodes
        self._is_same_task = not config.task and not config.kwargs
        self._last: Score | None = None
        self._compared: tuple[Score, float] | None = None
        self._values: deque[tuple[float, float]] = deque(maxlen=2)
        self._largest_earned = 0.0

    @property
    def has_compared(self) -> bool:
        return self._compared is not None

    def add(self, scalars: Mapping[str, Any], steps: int) -> Score:
        error = (scalars.get("eval/return_std") or 0) / math.sqrt(max(self._episodes - 1, 1))
        self._last = Score(scalars["eval/return"], error, steps)
        if (bare := scalars.get("eval/policy_return")) is not None:
            self._compared = self._last, bare
        if (value := scalars.get("eval/value")) is not None:
            self._values.append((value, earned := scalars["eval/discounted_return"]))
            self._largest_earned = max(self._largest_earned, abs(earned))
        return self._last

    def notes(self, best: Score | None) -> dict[str, str]:
        """By subject."""
        notes, last = dict[str, str](), self._last
        if last is None:
            return notes
        if self._is_same_task and self._overestimates:
            notes["values"] = (
                "The values are far above the returns: Q promises {:.3g} where the episodes earn "
                "{:.3g}, both discounted. Try a lower updates_per_step or learning rate."
            ).format(*self._values[-1])
        if self._compared is not None:
            planned, bare = self._compared
            if all(_is_far_below(own, own._replace(mean=bare)) for own in (planned, last)):
                notes["planner"] = (
                    f"The planner is worse than its policy network: {planned.mean:.4g} against "
                    f"{bare:.4g} at step {planned.steps:,}. Try a shorter horizon, or plan=false."
                )
        if best is not None and _is_far_below(last, best):
            at = "" if best.steps is None else f" at step {best.steps:,}"
            notes["last_policy"] = (
                f"The last policy is far worse than the best: {last.mean:.4g} against "
                f"{best.mean:.4g}{at}. To take the best, add policy=best."
            )
        return notes

    @property
    def _overestimates(self) -> bool:
        """Returns near zero give no scale of their own, so the run's largest does."""
        excess = min((value - earned for value, earned in self._values), default=0.0)
        return excess > _FAR_TIMES * self._largest_earned > 0


def _is_far_below(low: Score, high: Score) -> bool:
    noise = _FAR_ERRORS * math.hypot(low.error or 0, high.error or 0)
    return high.mean - low.mean > max(_FAR_SHARE * max(abs(low.mean), abs(high.mean)), noise)
