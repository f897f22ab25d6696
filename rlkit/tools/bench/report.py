"""A suite's results as Markdown, with figures of the learning curves and the performance profiles."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.system.files import write_atomically
from rlkit.tools import plot
from rlkit.tools.bench import atari57, statistics
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.statistics import POLICIES, estimate, scores, variants
from rlkit.tools.curves import Curve
from rlkit.tools.markdown import escaped, pairs, table, with_interval

_METHOD = """\
Each score is the mean raw return on fresh episodes. *Last* is the final policy, which is what papers report, and
*best* the one with the best evaluation during training. IQM is the interquartile mean. In brackets are 95% bootstrap
intervals that resample the seeds within each environment (Agarwal et al., 2021); with few seeds, they are too narrow.
Seconds are wall time, with the evaluations during training and without start-up."""
_POOLED = "The last policies on the environments that have a scale, where 0 and 1 are its two ends."
_HUMAN = f"The last policies, where 0 is random play and 1 a human tester. Those scores are from {atari57.SOURCE}."
_IMPROVEMENT = """\
The chance that a run of X ends with a better policy than a run of Y, on one of the environments that both played. A tie
counts as half."""
_PROFILES = "The fraction of runs whose last policy has a scaled score above each threshold, with 95% intervals."
_CURVES = """\
Training returns: the mean of the seeds, in its 95% bootstrap interval. The line is dotted once a run has ended, which
then counts with its last value. A run without environment steps shows its evaluations, by update."""
_THRESHOLDS = 200


def write(results: dict[str, Any], folder: Path) -> None:
    entries = results["cases"]
    parts = [f"# {escaped(results['suite'])}", _METHOD, "## Scores", summary_table(entries, published=True)]
    scaled = _strata([(entry, entry["scale"]) for entry in entries])
    human = [(entry, scale) for entry in entries if (scale := atari57.human_scale(entry["env"])) and scores(entry)]
    if scaled and scaled != _strata(human):
        parts += ["## Across environments", _POOLED, _aggregates(scaled)]
    if human:
        rows = [
            [x["name"], *scale, with_interval(estimate([scores(x, scale=scale)], "mean"), "mean")] for x, scale in human
        ]
        parts += ["## Human-normalised scores", _HUMAN, _aggregates(_strata(human))]
        parts += [table(["Row", "Random", "Human", "Mean human-normalised score"], rows)]
    if compared := statistics.comparisons(entries):
        rows = [[x["label"], x["over"], x["envs"], with_interval(x, "probability")] for x in compared]
        parts += [
            "## Probability of improvement",
            _IMPROVEMENT,
            table(["X", "Y", "Environments", "P(X beats Y)"], rows),
        ]
    if plot.can_plot():
        parts += _figures(entries, scaled, folder)
    write_atomically(folder / "report.md", ("\n\n".join(parts + _details(entries)) + "\n").encode())


def summary_table(entries: Sequence[Entry], published: bool = False) -> str:
    extras = [key for key in ("target", "published") if published and any(x[key] not in (None, "") for x in entries)]
    rates = [[run["success"] for run in entry["runs"] if "success" in run] for entry in entries]
    rows = []
    for entry, own in zip(entries, rates):
        done = len(scores(entry))
        planned = len({*entry["seeds"], *(run["seed"] for run in entry["runs"])})
        cells = [x for p in POLICIES for x in ((with_interval(entry[p]), entry[p]["median"]) if done else ("", ""))]
        cells += [f"{np.median(own):.1%}" if own else ""] * any(rates)
        seeds = done if done == planned else f"{done} of {planned}"
        rows.append([entry["name"], entry["env"], seeds, *cells, *(entry[key] for key in extras)])
    titles = ["Row", "Environment", "Seeds", "IQM of last", "Median last", "IQM of best", "Median best"]
    titles += ["Median success of last"] * any(rates)
    return table(titles + [key.title() for key in extras], rows)


def _strata(scaled: Sequence[tuple[Entry, Any]]) -> dict[str, list[list[float]]]:
    """By label, the last policies' scores on each environment, in units of the scale that is given beside each case."""
    found: dict[str, list[list[float]]] = {}
    for entry, scale in scaled:
        if scale and scores(entry):
            found.setdefault(entry["label"], []).append(scores(entry, scale=scale))
    return found


def _aggregates(by_label: dict[str, list[list[float]]]) -> str:
    rows = [
        [label, len(strata), *(with_interval(estimate(strata, name), name) for name in statistics.AGGREGATES)]
        for label, strata in by_label.items()
    ]
    return table(["Variant", "Environments", "IQM", "Median", "Mean", "Optimality gap"], rows)


def _figures(entries: Sequence[Entry], scaled: dict[str, list[list[float]]], folder: Path) -> list[str]:
    from rlkit.tools import figures

    made = {}
    if scaled:
        every = [score for strata in scaled.values() for stratum in strata for score in stratum]
        # A few games are far beyond human play, and would squeeze all the others into a corner.
        low, high = min(*every, 0), min(max(*every, 1), 8)
        thresholds = np.linspace(low - 0.02 * (high - low), high + 0.02 * (high - low), _THRESHOLDS)
        profiles = {label: statistics.performance_profile(strata, thresholds) for label, strata in scaled.items()}
        made["profiles"] = ("Performance profiles", _PROFILES, figures.profiles(profiles, list(variants(entries))))
    panels: dict[str, dict[str, list[Curve]]] = {}
    for entry in entries:
        curves = [Curve(**run["curve"]) for run in entry["runs"] if "curve" in run]
        panels.setdefault(entry["env"], {})[entry["label"]] = curves
    if figure := figures.curves(panels, order=list(variants(entries))):
        made["curves"] = ("Learning curves", _CURVES, figure)
    parts = []
    for name, (title, caption, figure) in made.items():
        for suffix in ("png", "pdf"):
            figures.save(figure, folder / f"{name}.{suffix}")
        parts += [f"## {title}", caption, f"![]({name}.png)"]
    return parts


def _details(entries: Sequence[Entry]) -> list[str]:
    runs = [(entry["name"], run) for entry in entries for run in entry["runs"]]
    done = [(name, run) for name, run in runs if "error" not in run]
    success = ("success",) * any("success" in run for _, run in done)
    keys, machine = ("seed", "last", "best", *success, "steps", "seconds"), ("cores", "device")
    rows = [[name, *map(run.get, keys), *map(run["machine"].get, machine)] for name, run in done]
    parts = ["## Every seed", table(["Row", *(key.title() for key in keys + machine)], rows)]
    if failures := [[name, run["seed"], run["error"]] for name, run in runs if "error" in run]:
        parts += ["## Failed runs", table(["Row", "Seed", "Error"], failures)]
    described = {entry["name"]: (_agent(entry), pairs(entry["settings"])) for entry in entries}
    protocols = dict.fromkeys((name, *described[name], pairs(run["protocol"])) for name, run in done)
    parts += ["## Protocol", table(["Row", "Agent", "Settings beside the recipe", "Protocol"], protocols)]
    versions = dict.fromkeys((run["machine"]["cpu"], pairs(run["versions"])) for _, run in done)
    return [*parts, table(["CPU", "Versions"], versions)]


def _agent(entry: Entry) -> str:
    chosen = entry.get("resolved", entry)["agent"]
    return str(chosen if chosen == entry["agent"] else f"{entry['agent']} ({chosen})")
