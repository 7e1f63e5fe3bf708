"""Notices a reward or an observation that never varies, or hardly does."""

import numpy as np

from planfleet.common.arrays import Arrays
from planfleet.common.messages import Bundle
from planfleet.common.specs import TASK, TaskSpec

_ENOUGH_STEPS = 1000
_TINY_SPREAD = 1e-3
_FIRST_BUNDLES, _BUNDLES_BETWEEN_LOOKS = 4, 32
_MOST_LISTED = 8


class Variation:
    """Follows the range of the rewards, and of each value of the observation, while in doubt.

    Most tasks that planfleet comes with have a few constant values, which no user can mend. So
    single values are only named `by_value`.
    """

    def __init__(self, spec: TaskSpec, by_value: bool) -> None:
        self._spec, self._by_value = spec, by_value and not spec.tasks
        self._doubtful = [name for name in spec.obs if name != TASK]
        self._low, self._high = Arrays(), Arrays()
        self._reward: float | None = None
        self._reward_varies = len(spec.streams) > 1 or not spec.extrinsic_strength
        self._terminates = False
        self._bundles = self._steps = 0

    def look_at(self, bundle: Bundle) -> None:
        self._terminates = bundle.task_terminates
        if not self._reward_varies:
            rewards = bundle.reward[bundle.mask]
            self._reward = float(rewards[0]) if self._reward is None else self._reward
            self._reward_varies = bool((rewards != self._reward).any())
        is_early = self._bundles < _FIRST_BUNDLES or self._steps < _ENOUGH_STEPS
        if is_early or self._bundles % _BUNDLES_BETWEEN_LOOKS == 0:
            for name in self._doubtful:
                low, high = bundle.obs[name].min((0, 1, 2)), bundle.obs[name].max((0, 1, 2))
                self._low[name] = np.minimum(self._low.get(name, low), low)
                self._high[name] = np.maximum(self._high.get(name, high), high)
            self._doubtful = [name for name in self._doubtful if self._fault_of(name)]
            self._steps += int(bundle.mask.sum())
        self._bundles += 1

    def findings(self) -> dict[str, str] | None:
        """By subject. None until it has seen enough."""
        if self._steps < _ENOUGH_STEPS:
            return None
        found = {}
        # Where episodes terminate, a constant reward still pays for a long or a short one.
        if not self._reward_varies and not (self._terminates and self._reward):
            found["constant_reward"] = (
                f"The reward never varies: it is {self._reward:g} in every step that was learned "
                "from. If it is sparse, shape it, add demonstrations, or try rewards.rnd.strength."
            )
        if self._doubtful:
            found["observations"] = " ".join(map(self._fault_of, self._doubtful))
        return found

    def _fault_of(self, name: str) -> str:
        """Empty if there is none."""
        spread = np.ravel(self._high[name].astype(float) - self._low[name])
        if not spread.any():
            return f"The observation's {name} is constant."
        if name in self._spec.raw_boxes and spread.max() < _TINY_SPREAD:
            return (
                f"The observation's {name} is badly scaled: it varies by only {spread.max():.2g}. "
                "Start a run with env.normalize=true."
            )
        if self._by_value and self._spec.obs[name].kind == "box" and not spread.all():
            places = np.flatnonzero(spread == 0).tolist()
            listed = ", ".join(map(str, places[:_MOST_LISTED]))
            listed += f" and {len(places) - _MOST_LISTED} more" * (len(places) > _MOST_LISTED)
            return f"The observation's {name} is constant at index {listed}."
        return ""
