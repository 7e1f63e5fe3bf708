"""The summary of seeds that Agarwal et al. (2021) recommend. Seeds are the first dimension."""

import numpy as np
from scipy import stats

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without the best and the worst quarter, each rounded down to whole seeds."""
    return stats.trim_mean(scores, 0.25, axis)


def interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% percentile bootstrap interval of that. It is the same at each call."""
    drawn = np.random.default_rng(0).integers(len(scores), size=(len(scores), _RESAMPLES))
    ends = [
        np.percentile(interquartile_mean(own[drawn]), [2.5, 97.5])
        for own in np.atleast_2d(scores.T)
    ]
    low, high = np.array(ends).T.reshape(2, *scores.shape[1:])
    return low, high
