"""The interquartile mean and its stratified bootstrap interval (Agarwal et al., 2021)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

POLICIES = ("best", "last")
_RESAMPLES = 5000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.asarray(np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1))


def estimate(strata: Sequence[Sequence[float]]) -> dict[str, Any]:
    """The interquartile mean of all scores, and its 95% interval from resampling the seeds within each stratum.

    There is no interval where no stratum has two seeds.
    """
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in strata], 1)
    interval = np.percentile(interquartile_mean(resampled), [2.5, 97.5]).round(4).tolist()
    iqm = round(float(interquartile_mean(np.concatenate(strata))), 4)
    return {"iqm": iqm, "interval": interval if max(map(len, strata)) > 1 else None}


def scores(entry: dict[str, Any], policy: str) -> list[float]:
    return [run[policy] for run in entry["runs"] if "error" not in run]


def of_case(entry: dict[str, Any]) -> dict[str, Any]:
    found = {policy: scores(entry, policy) for policy in POLICIES}
    return {policy: {"median": float(np.median(x)), **estimate([x])} if x else None for policy, x in found.items()}


def overall(entries: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each agent and point of a grid, over its cases that have a scale, in units of those scales."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        if entry["scale"] and entry["best"]:
            groups.setdefault(label(entry), []).append(entry)

    def scaled(entry: dict[str, Any], policy: str) -> list[float]:
        low, high = entry["scale"]
        return [(score - low) / (high - low) for score in scores(entry, policy)]

    return [
        {"label": name, "cases": [entry["name"] for entry in group]}
        | {policy: estimate([scaled(entry, policy) for entry in group]) for policy in POLICIES}
        for name, group in groups.items()
    ]


def label(entry: dict[str, Any]) -> str:
    return f"{entry['agent']} {entry['variant']}".strip()
