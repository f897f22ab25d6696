"""Aggregate scores, performance profiles and the probability of improvement, after Agarwal et al. (2021).

A stratum is the scores of one environment's seeds. Every interval is a 95% percentile interval from a stratified
bootstrap, which resamples the seeds within each stratum. There is none where no stratum has two seeds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.tools.bench.labels import Entry, labels, tasks
from rlkit.tools.bootstrap import Statistic, bootstrap
from rlkit.tools.curves import Band

Strata = Sequence[Sequence[float]]
POLICIES = ("last", "best")
_MOST_COMPARED = 6  # with more variants, each is compared only with a task's first


def _interquartile_mean(strata: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the mean of all runs without the lowest and the highest quarter, each rounded down."""
    ranked = np.sort(np.concatenate(strata, -1))
    count = ranked.shape[-1]
    return ranked[..., count // 4 : count - count // 4].mean(-1)


def _means(strata: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the mean of each stratum, [..., strata]."""
    return np.stack([stratum.mean(-1) for stratum in strata], -1)


AGGREGATES: dict[str, Statistic] = {
    "iqm": _interquartile_mean,
    "median": lambda strata: np.median(_means(strata), -1),
    "mean": lambda strata: _means(strata).mean(-1),
    "optimality_gap": lambda strata: 1 - _means([np.minimum(stratum, 1) for stratum in strata]).mean(-1),
}


def estimate(strata: Strata, aggregate: str = "iqm") -> dict[str, Any]:
    """Returns an aggregate score as `{aggregate: value, "interval": [low, high] or None}`.

    Args:
        strata: For each environment, the score of each seed.
        aggregate: A key of `AGGREGATES`.
    """
    return _reported(aggregate, strata, AGGREGATES[aggregate])


def probability_of_improvement(ours: Strata, theirs: Strata) -> dict[str, Any]:
    """Returns the `probability` that a run of ours beats one of theirs on a random environment, and its `interval`.

    A tie counts as half.

    Args:
        ours: For each environment, the score of each seed.
        theirs: The other variant's scores, on the same environments in the same order.
    """

    def probability(strata: Sequence[np.ndarray]) -> np.ndarray:
        by_env = []
        for x, y in zip(strata[: len(ours)], strata[len(ours) :]):
            outcomes = np.sign(x[..., :, None] - y[..., None, :])  # 1, 0 or -1 for each pair of seeds
            by_env.append((outcomes.mean((-1, -2)) + 1) / 2)
        return np.mean(by_env, 0)

    return _reported("probability", [*ours, *theirs], probability)


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Band:
    """Returns the fraction of runs that score above each threshold. Every environment has the same weight.

    Args:
        strata: For each environment, the score of each seed.
        thresholds: The scores at which to measure, [points].
    """

    def fraction_above(samples: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum((sample[..., None] > thresholds).mean(-2) for sample in samples)) / len(samples)

    return Band(thresholds, *bootstrap(strata, fraction_above))


def _reported(name: str, strata: Strata, statistic: Statistic) -> dict[str, Any]:
    """Returns a scalar statistic and its interval, rounded, as `results.json` holds them."""
    low, value, high = (x.round(4).item() for x in bootstrap(strata, statistic))
    has_several_seeds = any(len(stratum) > 1 for stratum in strata)
    return {name: value, "interval": [low, high] if has_several_seeds else None}


def scored_runs(entry: Entry) -> list[dict[str, Any]]:
    """Returns those runs of a case that did not fail."""
    return [run for run in entry["runs"] if "error" not in run]


def scores(entry: Entry, policy: str = "last", scale: Sequence[float] = (0, 1)) -> list[float]:
    """Returns the score of each run of a case that did not fail.

    Args:
        entry: The case.
        policy: `last` or `best`.
        scale: The returns that count as 0 and as 1.
    """
    low, high = scale
    return [(run[policy] - low) / (high - low) for run in scored_runs(entry)]


def variants(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Groups those of the cases that have a score by their label."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if scored_runs(entry):
            groups.setdefault(entry["label"], []).append(entry)
    return groups


def summarise(cases: Sequence[Entry]) -> dict[str, Any]:
    """Computes the statistics that `results.json` holds.

    Args:
        cases: The suite's cases, with their runs.

    Returns:
        Under `cases`, copies of them with a `label` and the median and IQM of the `last` and `best` policies.
        Under `overall`, each variant's IQM of scaled scores across the environments that have a scale.
    """
    entries = [case | {"label": label} for case, label in zip(cases, labels(cases))]
    for entry, policy in itertools.product(entries, POLICIES):
        found = scores(entry, policy)
        entry[policy] = {"median": float(np.median(found)), **estimate([found])} if found else None
    overall = []
    for label, group in variants([entry for entry in entries if entry["scale"]]).items():
        pooled = {policy: estimate([scores(entry, policy, entry["scale"]) for entry in group]) for policy in POLICIES}
        overall.append({"label": label, "cases": [entry["name"] for entry in group], **pooled})
    return {"overall": overall, "cases": entries}


def comparisons(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """Compares each variant's last policies with each earlier variant's, on the tasks that both played.

    Args:
        entries: The labelled cases.

    Returns:
        For each pair, the later variant's `label`, the earlier one's as `over`, the number of shared `envs`, and the
        `probability` of improvement with its `interval`.
    """
    scored = [entry for entry in entries if scored_runs(entry)]
    by_label: dict[str, dict[str, list[float]]] = {}  # and then by task
    for entry, task in zip(scored, tasks(scored)):
        by_label.setdefault(entry["label"], {})[task] = scores(entry)
    results = []
    for earlier, later in _pairs(by_label):
        ours, theirs = by_label[later], by_label[earlier]
        if shared := [task for task in ours if task in theirs]:
            probability = probability_of_improvement([ours[task] for task in shared], [theirs[task] for task in shared])
            results.append({"label": later, "over": earlier, "envs": len(shared), **probability})
    return results


def _pairs(tasks_by_label: Mapping[str, Iterable[str]]) -> list[tuple[str, str]]:
    """Returns the pairs of labels to compare, in order, with the earlier label first."""
    names = list(tasks_by_label)
    if len(names) <= _MOST_COMPARED:
        return list(itertools.combinations(names, 2))
    first: dict[str, int] = {}  # the place of each task's first label
    pairs = {(first.setdefault(task, n), n) for n, name in enumerate(names) for task in tasks_by_label[name]}
    return [(names[earlier], names[later]) for earlier, later in sorted(pairs) if earlier != later]
