"""Running moments, which observations and rewards are normalised by."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

NORMALIZED_LIMIT = 10.0  # normalised inputs are clipped to this many standard deviations


class Moments(NamedTuple):
    """Moments are the running mean and variance of each element of an array, and optionally its range."""

    samples: float  # their number, or their total weight
    mean: Any
    squares: Any  # the sum of squared distances from the mean
    low: Any = np.inf
    high: Any = -np.inf

    @classmethod
    def of(cls, rows: np.ndarray, low: Any = np.inf, high: Any = -np.inf) -> Moments:
        """Returns the moments of the samples `rows` [count, ...]."""
        rows = rows.astype(np.float32 if rows.dtype == np.uint8 else np.float64)
        mean = rows.sum(0) / len(rows)
        rows -= mean
        return cls(len(rows), mean.astype(np.float64), np.square(rows, out=rows).sum(0).astype(np.float64), low, high)

    def merge(self, other: Moments) -> Moments:
        """Returns the moments of both sets of samples, by the update of Chan, Golub and LeVeque."""
        samples, gap = self.samples + other.samples, other.mean - self.mean
        fraction = other.samples / samples
        squares = self.squares + other.squares + gap**2 * (self.samples * fraction)
        extremes = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(samples, self.mean + gap * fraction, squares, *extremes)

    @property
    def variance(self) -> Any:
        return self.squares / self.samples
