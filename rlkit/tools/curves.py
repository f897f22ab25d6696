"""Learning curves, read from run folders."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlkit.errors import SettingError, suggest
from rlkit.training.logs import read_lines, unreadable

RETURN = "train/return"
_RESAMPLES, _MOST_POINTS = 2000, 300


class Curve(NamedTuple):
    steps: list[float]
    seconds: list[float]
    values: list[float]


class Band(NamedTuple):
    x: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


class NotLogged(SettingError):
    """A run lacks a tag."""


def read_curve(run: Path, tag: str = RETURN, points: int = 100) -> Curve:
    """The means of a tag within `points` equal bins of steps. Returns are read episode by episode.

    A run that is still offline has no training episodes, so its evaluations stand in for them.
    """
    metrics = run / "metrics.jsonl"
    clock, pairs, env_steps, evaluated = _columns(metrics, "seconds", tag, "env_steps", "eval/return")
    if not len(clock):
        raise NotLogged(f"{run} has logged nothing yet. Let it train for a moment.")
    if tag == RETURN and len(env_steps) and not env_steps[-1, 1]:
        pairs = evaluated
    elif tag == RETURN:
        (pairs,) = _columns(run / "episodes.jsonl", "return")
    if not len(pairs):
        if tag == RETURN:
            return Curve([], [], [])
        tags = sorted({name for line in read_lines(metrics) for name in line if "/" in name})
        raise NotLogged(f"{run} has not logged {tag!r}. {suggest(tag, tags)}")
    steps, values = pairs.T
    bins = np.ceil(steps * points / max(steps.max(), 1)).clip(0).astype(int)
    counts = np.bincount(bins)
    steps, values = (np.bincount(bins, column)[counts > 0] / counts[counts > 0] for column in (steps, values))
    seconds = np.interp(steps, *np.vstack([(0, 0), clock]).T)
    return Curve(steps.round().tolist(), seconds.round(2).tolist(), [float(f"{value:.5g}") for value in values])


def smoothed(curve: Curve, weight: float) -> Curve:
    """An exponential moving average without bias at its start, as TensorBoard's. `weight` is that of the past."""
    total = count = 0.0
    values = []
    for value in curve.values:
        total, count = weight * total + value, weight * count + 1
        values.append(total / count)
    return curve._replace(values=values)


def band(curves: Sequence[Curve], axis: str) -> Band:
    """The mean of several seeds by `steps` or `seconds`, in its pointwise 95% percentile bootstrap interval.

    A run that ended sooner keeps its last value, so that the mean does not jump when a good one stops early.
    """
    xs = [getattr(curve, axis) for curve in curves]
    x = np.unique(np.concatenate(xs))
    if len(x) > _MOST_POINTS:
        x = np.union1d(np.linspace(x[0], x[-1], _MOST_POINTS), [own[-1] for own in xs])
    values = np.array([np.interp(x, own, curve.values) for own, curve in zip(xs, curves)])
    draws = np.random.default_rng(0).multinomial(len(curves), [1 / len(curves)] * len(curves), _RESAMPLES)
    low, high = np.percentile(draws @ values / len(curves), [2.5, 97.5], axis=0)
    return Band(x, low, values.mean(0), high)


def _columns(file: Path, *keys: str) -> list[np.ndarray]:
    """For each key, the `[lines, 2]` steps and values of the lines that have it. Nothing else is kept."""
    columns = [array("d") for _ in keys]
    try:
        for line in read_lines(file):
            for key, column in zip(keys, columns):
                if line.get(key) is not None:
                    column.extend((int(line["step"]), line[key]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise unreadable(file, error) from None
    return [np.asarray(column).reshape(-1, 2) for column in columns]
