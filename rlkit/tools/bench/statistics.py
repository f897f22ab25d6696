"""Aggregate scores, performance profiles and the probability of improvement, after Agarwal et al. (2021).

A stratum is the scores of one environment's seeds. Every interval is a 95% percentile interval from a stratified
bootstrap, which resamples the seeds within each stratum. There is none where no stratum has two seeds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlkit.tools.bench.labels import Entry, labels
from rlkit.tools.curves import Band

Strata = Sequence[Sequence[float]]
POLICIES = ("last", "best")
_RESAMPLES = 5000
_MOST_COMPARED = 6  # with more variants, each is compared only with the first


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.asarray(np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1))


def _means(strata: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([scores.mean(-1) for scores in strata], -1)


AGGREGATES: dict[str, Callable[[Sequence[np.ndarray]], np.ndarray]] = {
    "iqm": lambda strata: interquartile_mean(np.concatenate(strata, -1)),
    "median": lambda strata: np.median(_means(strata), -1),
    "mean": lambda strata: _means(strata).mean(-1),
    "optimality_gap": lambda strata: 1 - _means([np.minimum(scores, 1) for scores in strata]).mean(-1),
}


def estimate(strata: Strata, aggregate: str = "iqm") -> dict[str, Any]:
    """One of `AGGREGATES` under its name, and its `interval`."""
    value, interval = _bootstrap(strata, AGGREGATES[aggregate])
    return {aggregate: value.round(4).item(), "interval": _listed(interval, strata)}


def probability_of_improvement(ours: Strata, theirs: Strata) -> dict[str, Any]:
    """The chance that a run of ours beats one of theirs on an environment picked at random. A tie counts as half."""

    def chance(strata: Sequence[np.ndarray]) -> np.ndarray:
        signs = [np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(strata, strata[len(ours) :])]
        return np.asarray(np.mean([(sign.mean((-1, -2)) + 1) / 2 for sign in signs], 0))

    value, interval = _bootstrap([*ours, *theirs], chance)
    return {"probability": value.round(4).item(), "interval": _listed(interval, [*ours, *theirs])}


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Band:
    """For each threshold the fraction of runs that score above it, with each environment weighing the same."""

    def above(drawn: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum((scores[..., None] > thresholds).mean(-2) for scores in drawn)) / len(drawn)

    value, (low, high) = _bootstrap(strata, above)
    return Band(thresholds, low, value, high)


def _bootstrap(strata: Strata, statistic: Callable[[Sequence[np.ndarray]], np.ndarray]) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    resampled = statistic([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in strata])
    return statistic([np.asarray(scores, float) for scores in strata]), np.percentile(resampled, [2.5, 97.5], axis=0)


def _listed(interval: np.ndarray, strata: Strata) -> list[float] | None:
    return list(interval.round(4).tolist()) if max(map(len, strata)) > 1 else None


def scores(entry: Entry, policy: str = "last", scale: Sequence[float] = (0, 1)) -> list[float]:
    return [(run[policy] - scale[0]) / (scale[1] - scale[0]) for run in entry["runs"] if "error" not in run]


def variants(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The cases that have a score, by label."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if scores(entry):
            groups.setdefault(entry["label"], []).append(entry)
    return groups


def summarise(cases: Sequence[Entry]) -> dict[str, Any]:
    """The statistics of `results.json`: of each of the `cases`, and `overall` for each variant in units of scales."""
    entries = [case | {"label": label} for case, label in zip(cases, labels(cases))]
    for entry, policy in itertools.product(entries, POLICIES):
        found = scores(entry, policy)
        entry[policy] = {"median": float(np.median(found)), **estimate([found])} if found else None
    overall = [
        {"label": label, "cases": [entry["name"] for entry in group]}
        | {policy: estimate([scores(entry, policy, entry["scale"]) for entry in group]) for policy in POLICIES}
        for label, group in variants([entry for entry in entries if entry["scale"]]).items()
    ]
    return {"overall": overall, "cases": entries}


def comparisons(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The probability of improvement of each variant's last policies over each earlier one's, where both ran."""
    found = {label: {entry["env"]: scores(entry) for entry in group} for label, group in variants(entries).items()}
    firsts = {env: label for label, by_env in reversed(found.items()) for env in by_env}
    results = []
    for theirs, ours in itertools.combinations(found, 2):
        shared = [env for env in found[ours] if env in found[theirs]]
        if shared and (len(found) <= _MOST_COMPARED or theirs in (firsts[env] for env in shared)):
            chance = probability_of_improvement(*([found[label][env] for env in shared] for label in (ours, theirs)))
            results.append({"label": ours, "over": theirs, "envs": len(shared)} | chance)
    return results
