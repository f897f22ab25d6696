"""Confidence intervals from a stratified percentile bootstrap (Agarwal et al., 2021)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]
_RESAMPLES = 5000


class Estimate(NamedTuple):
    """This is a statistic's value, between the ends of its 95% confidence interval. All three have one shape."""

    low: np.ndarray
    value: np.ndarray
    high: np.ndarray


def bootstrap(strata: Sequence[ArrayLike], statistic: Statistic) -> Estimate:
    """Returns a statistic with its 95% interval. The draws are seeded, so the same input gives the same interval.

    Args:
        strata: Groups of samples, each [n] with an n of its own. Each is resampled separately, with replacement.
        statistic: A function of a list with an array [..., n] for each stratum. It must reduce the last axes and
            keep any leading one, which counts the resamples. It may add axes at the end.
    """
    samples = [np.asarray(stratum) for stratum in strata]
    rng = np.random.default_rng(0)
    resamples = [rng.choice(sample, (_RESAMPLES, len(sample))) for sample in samples]
    low, high = np.percentile(statistic(resamples), [2.5, 97.5], axis=0)
    return Estimate(low, statistic(samples), high)
