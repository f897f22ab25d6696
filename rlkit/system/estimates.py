"""A mean with its confidence interval, which is how rlkit reports every score."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """An estimate is the mean of a sample, with Student's 95% confidence interval. It prints as `12.3 ± 0.4`.

    Attributes:
        mean: The sample's mean.
        margin: Half the width of the interval. It is infinite for a sample of one, which says nothing of the spread.
    """

    mean: float
    margin: float

    @classmethod
    def of(cls, sample: Sequence[float] | np.ndarray) -> Estimate:
        """Returns the estimate from a `sample` of one or more independent numbers."""
        from scipy.special import stdtrit  # SciPy takes long to import

        values = np.asarray(sample, np.float64)
        if len(values) == 1:
            return cls(float(values[0]), math.inf)
        with np.errstate(invalid="ignore"):  # a number in an episode's info may be infinite
            standard_error = (values - values[0]).std(ddof=1) / math.sqrt(len(values))  # exactly 0 if all are equal
            return cls(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * standard_error))

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    @property
    def interval(self) -> tuple[float, float] | None:
        """The two ends of the interval, or None if the sample gives none."""
        return (self.low, self.high) if math.isfinite(self.margin) else None

    def __str__(self) -> str:
        """Shows the margin to two digits, and the mean to as many places."""
        if not math.isfinite(self.margin):
            return f"{self.mean:,.6g} ± ?"
        if self.margin <= 1e-9 * abs(self.mean):
            return f"{self.mean:,.6g} ± 0"
        places = max(1 - math.floor(math.log10(self.margin)), 0)
        return f"{self.mean:z,.{places}f} ± {self.margin:,.{places}f}"


@dataclass(frozen=True)
class Rate:
    """A rate is a fraction of successes, with Wilson's 95% interval. It prints as `90% (60% to 98%)`.

    Student's interval would claim that ten successes in ten trials prove a rate of 100%.
    """

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, outcomes: Sequence[float] | np.ndarray) -> Rate:
        """Returns the rate among one or more `outcomes`, each 0 or 1."""
        count, mean = len(outcomes), float(np.mean(outcomes))
        prior = statistics.NormalDist().inv_cdf(0.975) ** 2 / count
        centre = (mean + prior / 2) / (1 + prior)
        margin = math.sqrt(prior * mean * (1 - mean) + prior**2 / 4) / (1 + prior)
        return cls(mean, centre - margin, centre + margin)

    def __str__(self) -> str:
        return f"{self.mean:.0%} ({self.low:z.0%} to {self.high:.0%})"
