"""Learning curves, read from run folders."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import FileError, SettingError, suggest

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


def read_lines(file: Path) -> list[dict[str, Any]]:
    """The whole lines of a log, which a run may still be writing."""
    try:
        return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise FileError(f"Cannot read {file} ({error}). Restore it from a copy.") from None


def read_curve(run: Path, tag: str = RETURN, points: int = 100) -> Curve:
    """The means of a tag within so many equal stretches of steps. Returns are read episode by episode."""
    lines = read_lines(run / "metrics.jsonl")
    if not lines:
        raise FileError(f"{run} has logged nothing yet. Let it train for a moment.")
    source, key = (read_lines(run / "episodes.jsonl"), "return") if tag == RETURN else (lines, tag)
    pairs = [(line["step"], line[key]) for line in source if line.get(key) is not None]
    if not pairs:
        if tag == RETURN:
            return Curve([], [], [])
        tags = sorted({name for line in lines for name in line if "/" in name})
        raise SettingError(f"{run} has not logged {tag!r}. {suggest(tag, tags)}")
    steps, values = np.array(pairs, float).T
    _, stretch, counts = np.unique(np.ceil(steps * points / steps.max()), return_inverse=True, return_counts=True)
    steps, values = (np.bincount(stretch, column) / counts for column in (steps, values))
    clock = np.array([(0, 0), *((line["step"], line["seconds"]) for line in lines)])
    seconds = np.interp(steps, clock[:, 0], clock[:, 1])
    return Curve(steps.round().tolist(), seconds.round(2).tolist(), [float(f"{value:.5g}") for value in values])


def band(curves: Sequence[Curve], axis: str) -> Band:
    """The lowest, mean and highest of several seeds, by `steps` or `seconds`.

    A run that ended sooner keeps its last value, so that the mean does not jump when a good one stops early.
    """
    xs = [getattr(curve, axis) for curve in curves]
    x = np.unique(np.concatenate(xs))
    values = np.array([np.interp(x, own, curve.values) for own, curve in zip(xs, curves)])
    return Band(x, values.min(0), values.mean(0), values.max(0))
