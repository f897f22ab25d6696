"""Learning curves, read from run folders."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import FileError, SettingError, suggest
from rlkit.system import limits

RETURN = "train/return"


class Curve(NamedTuple):
    steps: list[float]
    seconds: list[float]
    values: list[float]


class Band(NamedTuple):
    x: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


def read_lines(file: Path) -> Iterator[dict[str, Any]]:
    """The complete lines of a log, one at a time. A run may still be writing it."""
    if not file.is_file():
        return
    try:
        with file.open("rb") as lines:
            while (line := lines.readline(limits.MOST_LINE_BYTES)).endswith(b"\n"):
                yield json.loads(line)
        if len(line) == limits.MOST_LINE_BYTES:
            raise ValueError(f"a line is longer than {limits.in_units(limits.MOST_LINE_BYTES)}")
    except (OSError, ValueError, RecursionError) as error:
        raise _unreadable(file, error) from None


def read_curve(run: Path, tag: str = RETURN, points: int = 100) -> Curve:
    """The means of a tag within `points` equal bins of steps. Returns are read episode by episode."""
    metrics = run / "metrics.jsonl"
    clock, pairs = _columns(metrics, "seconds", tag)
    if not len(clock):
        raise FileError(f"{run} has logged nothing yet. Let it train for a moment.")
    if tag == RETURN:
        (pairs,) = _columns(run / "episodes.jsonl", "return")
    if not len(pairs):
        if tag == RETURN:
            return Curve([], [], [])
        tags = sorted({name for line in read_lines(metrics) for name in line if "/" in name})
        raise SettingError(f"{run} has not logged {tag!r}. {suggest(tag, tags)}")
    steps, values = pairs.T
    bins = np.ceil(steps * points / max(steps.max(), 1)).clip(0).astype(int)
    counts = np.bincount(bins)
    steps, values = (np.bincount(bins, column)[counts > 0] / counts[counts > 0] for column in (steps, values))
    seconds = np.interp(steps, *np.vstack([(0, 0), clock]).T)
    return Curve(steps.round().tolist(), seconds.round(2).tolist(), [float(f"{value:.5g}") for value in values])


def band(curves: Sequence[Curve], axis: str) -> Band:
    """The lowest, mean and highest of several seeds, by `steps` or `seconds`.

    A run that ended sooner keeps its last value, so that the mean does not jump when a good one stops early.
    """
    xs = [getattr(curve, axis) for curve in curves]
    x = np.unique(np.concatenate(xs))
    values = np.array([np.interp(x, own, curve.values) for own, curve in zip(xs, curves)])
    return Band(x, values.min(0), values.mean(0), values.max(0))


def _columns(file: Path, *keys: str) -> list[np.ndarray]:
    """For each key, the `[lines, 2]` steps and values of the lines that have it. Nothing else is kept."""
    columns = [array("d") for _ in keys]
    try:
        for line in read_lines(file):
            for key, column in zip(keys, columns):
                if line.get(key) is not None:
                    column.extend((int(line["step"]), line[key]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise _unreadable(file, error) from None
    return [np.asarray(column).reshape(-1, 2) for column in columns]


def _unreadable(file: Path, error: Exception) -> FileError:
    return FileError(f"Cannot read {file} ({error}). Restore it from a copy.")
