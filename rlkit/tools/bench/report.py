"""Writes a suite's report in Markdown, with figures of the learning curves and the performance profiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.system.files import write_atomically
from rlkit.tools import plot
from rlkit.tools.bench import atari57, statistics
from rlkit.tools.bench.labels import Entry, tasks
from rlkit.tools.bench.statistics import POLICIES, estimate, scored_runs, scores, variants
from rlkit.tools.curves import Curve
from rlkit.tools.markdown import escaped, pairs, table, with_interval

_METHOD = """\
Each score is the mean raw return on fresh episodes. *Last* is the final policy, which is what papers report, and
*best* the one that the run hands over. IQM is the interquartile mean. In brackets are 95% bootstrap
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
_HIGHEST_THRESHOLD = 8  # a few games are far beyond human play, and would squeeze all the others into a corner

ScaledScores = dict[str, list[list[float]]]  # by label, then for each environment, the score of each seed


def write(results: dict[str, Any], folder: Path) -> None:
    """Writes `report.md`, and its figures if Matplotlib is installed.

    Args:
        results: The contents of `results.json`, in the current format.
        folder: The suite's folder.
    """
    entries = results["cases"]
    scaled = _scaled_scores(entries, lambda entry: entry["scale"])
    human = _scaled_scores(entries, lambda entry: atari57.human_scale(entry["env"]))
    parts = [f"# {escaped(results['suite'])}", _METHOD, "## Scores", summary_table(entries, published=True)]
    if scaled and scaled != human:
        parts += ["## Across environments", _POOLED, _aggregates_table(scaled)]
    if human:
        parts += ["## Human-normalised scores", _HUMAN, _aggregates_table(human), _human_table(entries)]
    if pairings := statistics.comparisons(entries):
        titles = ["X", "Y", "Environments", "P(X beats Y)"]
        rows = [[pair["label"], pair["over"], pair["envs"], with_interval(pair, "probability")] for pair in pairings]
        parts += ["## Probability of improvement", _IMPROVEMENT, table(titles, rows)]
    if plot.can_plot():
        parts += _figure_sections(entries, scaled, folder)
    parts += _run_sections(entries) + _protocol_section(entries)
    write_atomically(folder / "report.md", ("\n\n".join(parts) + "\n").encode())


def summary_table(entries: Sequence[Entry], published: bool = False) -> str:
    """Returns a Markdown table with a line of scores for each case.

    Args:
        entries: The cases, with the statistics that `statistics.summarise` adds.
        published: Whether to show the rows' `target` and `published`, if any row has them.
    """
    titles = ["Row", "Environment", "Seeds", "IQM of last", "Median last", "IQM of best", "Median best"]
    show_success = _has_success(entries)
    if show_success:
        titles.append("Median success of last")
    references = []
    if published:
        references = [key for key in ("target", "published") if any(entry[key] not in (None, "") for entry in entries)]
    rows = []
    for entry in entries:
        done = len(scored_runs(entry))
        planned = len({*entry["seeds"], *(run["seed"] for run in entry["runs"])})
        row = [entry["name"], entry["env"], done if done == planned else f"{done} of {planned}"]
        for policy in POLICIES:
            row += [with_interval(entry[policy]), entry[policy]["median"]] if done else ["", ""]
        if show_success:
            rates = [run["success"] for run in entry["runs"] if "success" in run]
            row.append(f"{np.median(rates):.1%}" if rates else "")
        rows.append(row + [entry[key] for key in references])
    return table(titles + [key.title() for key in references], rows)


def _has_success(entries: Sequence[Entry]) -> bool:
    """Returns whether any run has a success rate, which only some environments report."""
    return any("success" in run for entry in entries for run in entry["runs"])


def _scaled_scores(entries: Sequence[Entry], scale_of: Callable[[Entry], Sequence[float] | None]) -> ScaledScores:
    """Returns the last policies' scaled scores, for the cases that `scale_of` gives a scale."""
    found: ScaledScores = {}
    for entry in entries:
        scale = scale_of(entry)
        if scale and scored_runs(entry):
            found.setdefault(entry["label"], []).append(scores(entry, scale=scale))
    return found


def _aggregates_table(scaled: ScaledScores) -> str:
    rows = [
        [label, len(strata), *(with_interval(estimate(strata, name), name) for name in statistics.AGGREGATES)]
        for label, strata in scaled.items()
    ]
    return table(["Variant", "Environments", "IQM", "Median", "Mean", "Optimality gap"], rows)


def _human_table(entries: Sequence[Entry]) -> str:
    rows = []
    for entry in entries:
        scale = atari57.human_scale(entry["env"])
        if scale and scored_runs(entry):
            mean = estimate([scores(entry, scale=scale)], "mean")
            rows.append([entry["name"], *scale, with_interval(mean, "mean")])
    return table(["Row", "Random", "Human", "Mean human-normalised score"], rows)


def _figure_sections(entries: Sequence[Entry], scaled: ScaledScores, folder: Path) -> list[str]:
    """Saves the figures into `folder`, and returns the paragraphs that show them."""
    from rlkit.tools import figures

    def section(figure: figures.Figure, name: str, title: str, caption: str) -> list[str]:
        for suffix in ("png", "pdf"):
            figures.save(figure, folder / f"{name}.{suffix}")
        return [f"## {title}", caption, f"![]({name}.png)"]

    parts = []
    order = list(variants(entries))
    if scaled:
        thresholds = _thresholds(scaled)
        profiles = {label: statistics.performance_profile(strata, thresholds) for label, strata in scaled.items()}
        parts += section(figures.profiles(profiles, order), "profiles", "Performance profiles", _PROFILES)
    panels: dict[str, dict[str, list[Curve]]] = {}
    scored = [entry for entry in entries if scored_runs(entry)]
    for entry, task in zip(scored, tasks(scored)):
        panels.setdefault(task, {})[entry["label"]] = [Curve(**run["curve"]) for run in scored_runs(entry)]
    if figure := figures.curves(panels, order=order):
        parts += section(figure, "curves", "Learning curves", _CURVES)
    return parts


def _thresholds(scaled: ScaledScores) -> np.ndarray:
    """Returns the x axis of the performance profiles, which covers 0 to 1 and the scores."""
    all_scores = [score for strata in scaled.values() for stratum in strata for score in stratum]
    low = min(*all_scores, 0)
    high = min(max(*all_scores, 1), _HIGHEST_THRESHOLD)
    margin = 0.02 * (high - low)
    return np.linspace(low - margin, high + margin, _THRESHOLDS)


def _run_sections(entries: Sequence[Entry]) -> list[str]:
    """Returns the paragraphs that list every run, and those that failed."""
    keys = ["seed", "last", "best", "success", "steps", "seconds"]
    if not _has_success(entries):
        keys.remove("success")
    rows, failures = [], []
    for entry in entries:
        for run in entry["runs"]:
            if "error" in run:
                failures.append([entry["name"], run["seed"], run["error"]])
            else:
                rows.append([entry["name"], *map(run.get, keys), run["machine"]["cores"], run["machine"]["device"]])
    parts = ["## Every seed", table(["Row", *map(str.title, keys), "Cores", "Device"], rows)]
    if failures:
        parts += ["## Failed runs", table(["Row", "Seed", "Error"], failures)]
    return parts


def _protocol_section(entries: Sequence[Entry]) -> list[str]:
    """Returns the paragraphs that list each distinct protocol, and each distinct machine with its versions."""
    protocols, machines = [], []
    for entry in entries:
        for run in scored_runs(entry):
            protocols.append((entry["name"], _agent(entry, run), pairs(entry["settings"]), pairs(run["protocol"])))
            machines.append((run["machine"]["cpu"], pairs(run["versions"])))
    return [
        "## Protocol",
        table(["Row", "Agent", "Settings beside the recipe", "Protocol"], dict.fromkeys(protocols)),
        table(["CPU", "Versions"], dict.fromkeys(machines)),
    ]


def _agent(entry: Entry, run: dict[str, Any]) -> str:
    """Returns a case's agent, followed by the one that the run trained if that is another, as in `auto (sac)`.

    Under a budget of time the case's resolved settings cannot tell, since each run may hold a race of its own.
    """
    asked, resolved = entry["agent"], entry["resolved"]
    is_settled = isinstance(resolved, dict) and resolved.get("time", "none") == "none"
    trained = resolved["agent"] if is_settled else run.get("agent", asked)
    return asked if trained == asked else f"{asked} ({trained})"
