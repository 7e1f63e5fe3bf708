"""Who may go on: the actors, the learner, or both."""

import math
from dataclasses import dataclass

from planfleet.common.messages import StepQuota

MOST_CHUNK_STEPS = 32
_MANY_ENVS, _UPDATES_IN_FLIGHT = 256, 256


@dataclass(frozen=True)
class Schedule:
    """The counts that pacing follows: the run's steps, its warm-up, and its ratio of updates."""

    steps: int
    warmup_steps: int
    updates_per_step: float | None
    """None turns pacing off."""
    envs_per_actor: int
    total_envs: int
    random_warmup: bool = True
    """Otherwise the policy acts from the first step."""
    first_updates: int = 0
    """Made on a data set, and earned by no step. With `steps` at 0, they are the whole run."""

    @property
    def chunk_steps(self) -> int:
        """Chunks shrink as environments multiply, which bounds the steps in flight.

        With hundreds, each chunk's cost tells, so they are as long as the updates in flight allow.
        """
        steps = 512 // self.total_envs
        if self.envs_per_actor >= _MANY_ENVS and self.updates_per_step:
            steps = int(_UPDATES_IN_FLIGHT / (self.updates_per_step * self.total_envs))
        return min(max(steps, 4), MOST_CHUNK_STEPS)


class Pacer:
    """Keeps updates = updates_per_step × steps.

    The learner goes on while an update is pending, and the actors while no more are pending than
    the slack. One of the two always holds, so they cannot both wait. A quota may overshoot.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        """Replaced when the number of actors changes."""
        self.steps = 0
        """Steps stored."""
        self.updates = 0
        """Batches handed to the learner."""
        self.published = 0
        """The version of the newest weights that actors can have."""
        self._in_flight: dict[int, int] = {}
        self._offset = float(schedule.first_updates)

    def restore(self, steps: int, updates: int, earned: float | None) -> None:
        """The pending updates stay as they were, so a new ratio holds only for new steps."""
        self.steps, self.updates = steps, updates
        if self.schedule.steps and (earned is not None or updates):
            balance = updates if earned is None else earned
            self._offset = balance - (self.schedule.updates_per_step or 0) * steps

    @property
    def updates_earned(self) -> float | None:
        """The warm-up's steps earn their updates all at once, when it ends."""
        ratio = self.schedule.updates_per_step
        return ratio * self.steps + self._offset if ratio and self._warm else None

    @property
    def updates_due(self) -> int:
        return int((self.updates_earned or 0) + 1e-9)

    @property
    def progress(self) -> float:
        """The share of the run that lies behind the next batch."""
        if not self.schedule.steps:
            return self.updates / self.schedule.first_updates
        return min(self.steps / self.schedule.steps, 1.0)

    def may_act(self) -> bool:
        schedule, promised = self.schedule, self._promised
        if promised >= schedule.steps:
            return False
        if not self._warm:
            return promised < schedule.warmup_steps
        if schedule.updates_per_step is None:
            return True
        # What one round of chunks earns: enough to keep the learner busy until the next arrives.
        slack = schedule.updates_per_step * schedule.total_envs * schedule.chunk_steps
        return self.updates_due - self.updates <= slack

    def quota(self, actor: int) -> StepQuota:
        """Call only while `may_act`. The warm-up and the run end within one step of each env."""
        schedule = self.schedule
        goal = schedule.steps if self._warm else min(schedule.warmup_steps, schedule.steps)
        is_random = schedule.random_warmup and not self._warm
        return StepQuota(self._promise(actor, goal), is_random)

    def release(self, actor: int) -> None:
        """Ends an actor's quota. Steps that it did not deliver can be promised again."""
        self._in_flight.pop(actor, None)

    def may_update(self) -> bool:
        if self.schedule.updates_per_step is None:
            return self._warm and self.steps > 0
        return self.updates < self.updates_due

    def take_batches(self, most: int) -> int:
        """Call only while `may_update`. Returns how many batches the learner gets."""
        if self.schedule.updates_per_step is not None:
            most = min(most, self.updates_due - self.updates)
        self.updates += most
        return most

    def _promise(self, actor: int, goal: int) -> int:
        """Returns the steps for each of its environments."""
        envs = self.schedule.envs_per_actor
        steps = min(self.schedule.chunk_steps, math.ceil((goal - self._promised) / envs))
        self._in_flight[actor] = steps * envs
        return steps

    @property
    def _warm(self) -> bool:
        return self.steps >= self.schedule.warmup_steps

    @property
    def _promised(self) -> int:
        return self.steps + sum(self._in_flight.values())
