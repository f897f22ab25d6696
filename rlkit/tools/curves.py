"""Reads learning curves from run folders, smooths them, and averages them over seeds."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlkit.errors import SettingError, suggest
from rlkit.summary.averages import MovingAverage
from rlkit.tools.bootstrap import bootstrap
from rlkit.training.logs import read_lines, unreadable

RETURN = "train/return"
_MOST_POINTS = 300

Span = tuple[float, float]  # the steps after the first, up to the second


class Curve(NamedTuple):
    """A curve is a run's values, with the step and the wall time of each. The three lists have one length."""

    steps: list[float]
    seconds: list[float]
    values: list[float]


class Band(NamedTuple):
    """A band is a line with its 95% confidence interval. Each array is [points]."""

    x: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


class NotLogged(SettingError):
    """A run has not logged the tag that was asked for."""


def read_curve(run: Path, tag: str = RETURN, points: int = 100, spans: Sequence[Span] = ()) -> Curve:
    """Reads a learning curve, as the means of a tag within equal bins of steps.

    Args:
        run: The run's folder.
        tag: The scalar to read. Training returns are read episode by episode. A run that is still offline has no
            training episodes, so its evaluations stand in for them.
        points: The number of bins. Empty ones are left out.
        spans: The steps to read. By default, all.

    Raises:
        NotLogged: If the run has logged nothing, or lacks the tag.
    """
    metrics = run / "metrics.jsonl"
    times, logged, env_steps, evaluations = _columns(metrics, "seconds", tag, "env_steps", "eval/return")
    if not len(times):
        raise NotLogged(f"{run} has logged nothing yet. Let it train for a moment.")
    if tag == RETURN:
        is_offline = len(env_steps) > 0 and env_steps[-1, 1] == 0
        logged = evaluations if is_offline else _columns(run / "episodes.jsonl", "return")[0]
    elif not len(logged):
        tags = sorted({name for line in read_lines(metrics) for name in line if "/" in name})
        raise NotLogged(f"{run} has not logged {tag!r}. {suggest(tag, tags)}")
    if spans:
        logged = logged[np.any([(start < logged[:, 0]) & (logged[:, 0] <= end) for start, end in spans], 0)]
    if not len(logged):
        return Curve([], [], [])
    steps, values = logged.T
    bins = np.ceil(steps * points / max(steps.max(), 1)).clip(0).astype(int)
    counts = np.bincount(bins)
    steps, values = (np.bincount(bins, column)[counts > 0] / counts[counts > 0] for column in (steps, values))
    known_steps, known_seconds = np.vstack([(0, 0), times]).T
    seconds = np.interp(steps, known_steps, known_seconds)
    return Curve(steps.round().tolist(), seconds.round(2).tolist(), [float(f"{value:.5g}") for value in values])


def smoothed(curve: Curve, weight: float) -> Curve:
    """Returns `curve` as an exponential moving average, like TensorBoard's, in which the past has `weight`."""
    average = MovingAverage(weight)
    return curve._replace(values=[average.update(value) for value in curve.values])


def band(curves: Sequence[Curve], axis: str) -> Band:
    """Returns the mean of several curves, with its pointwise 95% bootstrap interval.

    A run that ended sooner keeps its last value, so that the mean does not jump when a good one stops early.

    Args:
        curves: The curve of each seed. None may be empty.
        axis: `steps` or `seconds`.
    """
    positions = [getattr(curve, axis) for curve in curves]
    x = np.unique(np.concatenate(positions))
    if len(x) > _MOST_POINTS:
        x = np.union1d(np.linspace(x[0], x[-1], _MOST_POINTS), [own[-1] for own in positions])
    values = np.array([np.interp(x, own, curve.values) for own, curve in zip(positions, curves)])  # [seeds, points]

    def mean_curve(strata: Sequence[np.ndarray]) -> np.ndarray:
        # Whole curves are resampled, by index. Weighting them by their counts avoids a copy of each for each draw.
        (indices,) = strata
        counts = np.apply_along_axis(np.bincount, -1, indices, minlength=len(curves))
        return counts @ values / len(curves)

    return Band(x, *bootstrap([np.arange(len(curves))], mean_curve))


def _columns(file: Path, *keys: str) -> list[np.ndarray]:
    """Returns for each key the step and the value of the lines that have it, [lines, 2]. The log is streamed."""
    columns = [array("d") for _ in keys]
    try:
        for line in read_lines(file):
            for key, column in zip(keys, columns):
                if line.get(key) is not None:
                    column.extend((int(line["step"]), line[key]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise unreadable(file, error) from None
    return [np.asarray(column).reshape(-1, 2) for column in columns]
