"""Writes a study's report in Markdown."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlkit.system.files import write_atomically
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.statistics import estimate, scores
from rlkit.tools.markdown import cell, escaped, table, with_interval
from rlkit.tools.tune.length import Length

_FINALS = """\
The best trials and the untuned settings, trained again on seeds that the search never saw. A score is the last
policy's mean return on fresh episodes, and in brackets is a 95% bootstrap interval over the seeds. The search's own
scores are too high, since they were selected. So, by less, is the winner's: for a paper, run it on other seeds again.
[The finals' report](finals/report.md) has the curves, the probability of improvement and the protocol."""


def write(
    folder: Path,
    title: str,
    trials: Sequence[dict[str, Any]],
    finals: Sequence[Entry],
    candidates: Mapping[str, Mapping[str, Any]],
    winner: str | None,
    length: Length,
) -> str:
    """Writes `report.md`, and returns its table of the finals.

    Args:
        folder: The study's folder.
        title: What was tuned, such as "dqn on CartPole-v1".
        trials: The record of each trial, from `Study.records`.
        finals: The results of each candidate on the fresh seeds.
        candidates: The settings that each candidate changes, by its name.
        winner: The best candidate's name, or None if every one failed.
        length: The length of a trial that is not pruned.
    """
    summary = _finals_table(trials, finals, candidates, winner)
    parts = [f"# Tuning {escaped(title)}", "## Fresh seeds", _FINALS, summary]
    parts += ["## Trials", _describe_trials(trials, length), _trials_table(trials)]
    if failures := [[trial["trial"], trial["error"]] for trial in trials if trial["error"]]:
        parts += ["## Failed trials", table(["Trial", "Error"], failures)]
    write_atomically(folder / "report.md", ("\n\n".join(parts) + "\n").encode())
    return summary


def _finals_table(
    trials: Sequence[dict[str, Any]],
    finals: Sequence[Entry],
    candidates: Mapping[str, Mapping[str, Any]],
    winner: str | None,
) -> str:
    search_scores = {f"trial {trial['trial']}": trial["score"] for trial in trials}
    rows = []
    for entry in finals:
        name = entry["name"]
        mean = with_interval(estimate([scores(entry)], "mean"), "mean") if scores(entry) else ""
        by_seed = "; ".join("failed" if "error" in run else cell(run["last"]) for run in entry["runs"])
        values = ", ".join(f"{key}={cell(value)}" for key, value in candidates[name].items())
        rows.append([f"{name} (winner)" if name == winner else name, mean, by_seed, search_scores.get(name), values])
    return table(["Settings", "Mean on fresh seeds", "Each seed", "In the search", "Values"], rows)


def _describe_trials(trials: Sequence[dict[str, Any]], length: Length) -> str:
    states = collections.Counter(trial["state"] for trial in trials)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    saved = sum(length.total - trial[length.unit] for trial in trials if trial["state"] == "pruned")
    return (
        f"Of {len(trials)} trials of {length}: {counts}. Pruning saved {saved / (length.total * len(trials)):.0%} of "
        f"the {length.unit}. A pruned trial's score is the mean of its evaluations."
    )


def _trials_table(trials: Sequence[dict[str, Any]]) -> str:
    """Lists the complete trials and then the others, each group from the highest score down."""

    def rank(trial: dict[str, Any]) -> tuple[bool, float]:
        return trial["state"] != "complete", math.inf if trial["score"] is None else -trial["score"]

    keys = [key for key in trials[0] if key != "error"]
    return table(keys, [[trial.get(key) for key in keys] for trial in sorted(trials, key=rank)])
