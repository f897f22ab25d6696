"""Running moments that forget a wild start, such as the huge costs of early random play."""

from __future__ import annotations

import numpy as np

from rlkit.spaces.moments import Moments

_RECENCY = 3  # sample number i weighs i to this power, so the mean sample is a fifth of the run old
_LEEWAY = 2.0  # how many times as widely as the recent samples the result may spread


class ForgettingMoments:
    """These are the moments of all samples so far, unless those spread far more widely than the recent samples do.

    Attributes:
        overall: The moments of all samples, by name.
        recent: Those in which later samples weigh more.
    """

    def __init__(self) -> None:
        self.overall: dict[str, Moments] = {}
        self.recent: dict[str, Moments] = {}

    def add(self, name: str, new: Moments) -> Moments:
        """Takes in the moments of `new` samples of one quantity, and returns those to normalise it by."""
        if name in self.overall:
            before = self.overall[name]
            weight = (before.samples / (before.samples + new.samples)) ** _RECENCY
            self.overall[name], self.recent[name] = before.merge(new), _faded(self.recent[name], weight).merge(new)
        else:
            self.overall[name] = self.recent[name] = new
        return _narrowed(self.overall[name], self.recent[name])


def _faded(moments: Moments, weight: float) -> Moments:
    """Returns moments whose samples count for `weight` each. The range shrinks as their share in a deviation does."""
    faded = moments._replace(samples=moments.samples * weight, squares=moments.squares * weight)
    if np.ndim(moments.low) == np.ndim(moments.mean):  # an image's range is by channel, and stays
        low, high = (moments.mean + (end - moments.mean) * weight**0.5 for end in (moments.low, moments.high))
        return faded._replace(low=low, high=high)
    return faded


def _narrowed(overall: Moments, recent: Moments) -> Moments:
    """Contracts the `overall` distribution towards the `recent` mean, until its spread is within the leeway."""
    factor = _at_most_one(_LEEWAY * np.sqrt(recent.variance), np.sqrt(overall.variance))
    mean = recent.mean + (overall.mean - recent.mean) * factor
    narrowed = overall._replace(mean=mean, squares=overall.squares * factor**2)
    if np.ndim(overall.low) != np.ndim(mean) or not np.isfinite(overall.low).all():
        return narrowed
    slack = (_LEEWAY - 1) * (recent.high - recent.low)
    low, high = np.maximum(overall.low, recent.low - slack), np.minimum(overall.high, recent.high + slack)
    return narrowed._replace(low=low, high=high)


def _at_most_one(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.ones(np.shape(numerator)), where=numerator < denominator)
