"""Keeps outliers from the networks, and says early if the usual ones are out of scale."""

import math

import numpy as np

from planfleet.common.arrays import Arrays
from planfleet.common.messages import Bundle
from planfleet.common.reports import log
from planfleet.common.specs import TaskSpec

_USUAL_SHARE = 0.95
_OUTLIER_RATIO, _CLIP_RATIO = 1e5, 100.0
"""Once a value is the first of these times the usual ones, or 1, all are clipped to the second."""
_LARGE_REWARD, _RARE_REWARD, _TINY_REWARD = 200.0, 2e4, 1e-4
"""Values end at 22,025 in TD-MPC2's bins, and are about 100 times a usual reward."""
_LARGE_OBSERVATION = 1e3
_BUNDLES_BETWEEN_LOOKS = 100


class ScaleGuard:
    """Clips outliers in a bundle, and warns of rewards or observations that are out of scale."""

    def __init__(self, spec: TaskSpec) -> None:
        self._spec, self._bundles, self._noted = spec, 0, set[str]()
        self.findings: dict[str, str] = {}
        """Its warnings, by subject."""
        self._raw = spec.raw_boxes

    def prepare(self, bundle: Bundle) -> tuple[Arrays, np.ndarray]:
        """Its observations, and the rewards to learn from."""
        spec, clip = self._spec, self._spec.reward_clip or math.inf
        with np.errstate(over="ignore"):
            rewards = (bundle.reward * spec.reward_scale).clip(-clip, clip)
        clipped = self._clip_outliers("A reward", rewards, "a lower env.reward_scale")
        obs = bundle.obs | {
            name: self._clip_outliers(
                f"An observation of {name}", bundle.obs[name], "env.normalize=true"
            )
            for name in self._raw
        }
        if self._bundles % _BUNDLES_BETWEEN_LOOKS == 0 or clipped is not rewards:
            self._look_at_rewards(np.abs(rewards[bundle.mask]))
            for name in self._raw:
                self._look_at_observations(name, _usual(obs[name]))
        self._bundles += 1
        return obs, clipped

    def _clip_outliers(self, what: str, values: np.ndarray, setting: str) -> np.ndarray:
        largest = max(float(values.max()), -float(values.min()))
        most = _CLIP_RATIO if what in self._noted else _OUTLIER_RATIO
        if not most < largest < math.inf or largest <= most * (usual := max(_usual(values), 1)):
            return values
        self._note(
            "outliers",
            what,
            f"{what} is {largest:.3g}, far beyond the others. From now on, values are clipped to "
            f"±{_CLIP_RATIO * usual:.3g}. If such values are meant, start a run with {setting}.",
        )
        return (
            values.astype(float)
            .clip(-_CLIP_RATIO * usual, _CLIP_RATIO * usual)
            .astype(values.dtype)
        )

    def _look_at_rewards(self, sizes: np.ndarray) -> None:
        usual, largest = float(np.quantile(sizes, _USUAL_SHARE)), float(sizes.max())
        if usual > _LARGE_REWARD or (usual > 0 and largest < _TINY_REWARD):
            size, more = usual, ""
        elif largest > _RARE_REWARD:
            size, more = largest, ", or with env.reward_clip if they are outliers"
        else:
            return
        scale = self._spec.reward_scale * 10.0 ** -round(math.log10(size))
        self._note(
            "reward_scale",
            "rewards",
            f"Rewards reach {size:.3g}, and networks learn best from those of about 1. "
            f"Start a run with env.reward_scale={scale:g}{more}.",
        )

    def _look_at_observations(self, name: str, usual: float) -> None:
        if usual > _LARGE_OBSERVATION:
            self._note(
                "observation_scale",
                name,
                f"The observation's {name} reaches {usual:.3g}, and networks learn best from "
                "values of about 1. Start a run with env.normalize=true.",
            )

    def _note(self, subject: str, about: str, text: str) -> None:
        if about not in self._noted:
            self._noted.add(about)
            self.findings[subject] = f"{self.findings.get(subject, '')} {text}".lstrip()
            log.warning(text)


def _usual(values: np.ndarray) -> float:
    """How large most steps' largest value is, in [batches, time, windows, ...]."""
    sizes = np.abs(values, dtype=float).reshape(math.prod(values.shape[:3]), -1).max(1)
    return float(np.quantile(sizes, _USUAL_SHARE, method="lower"))
