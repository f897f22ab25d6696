"""A study's report, as Markdown."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlkit.system.files import write_atomically
from rlkit.tools.bench.labels import Entry
from rlkit.tools.bench.statistics import estimate, scores
from rlkit.tools.markdown import cell, escaped, table, with_interval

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
    steps: int,
) -> str:
    """Writes `report.md`, and gives its table of the finals."""
    searched = {f"trial {trial['trial']}": trial["score"] for trial in trials}
    rows = [
        [
            entry["name"] + " (winner)" * (entry["name"] == winner),
            with_interval(estimate([scores(entry)], "mean"), "mean") if scores(entry) else "",
            "; ".join(cell(run.get("last", "failed")) for run in entry["runs"]),
            searched.get(entry["name"]),
            ", ".join(f"{key}={cell(value)}" for key, value in candidates[entry["name"]].items()),
        ]
        for entry in finals
    ]
    summary = table(["Settings", "Mean on fresh seeds", "Each seed", "In the search", "Values"], rows)
    states = collections.Counter(trial["state"] for trial in trials)
    saved = sum(steps - trial["steps"] for trial in trials if trial["state"] == "pruned")
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    keys = [key for key in trials[0] if key != "error"]
    ranked = sorted(trials, key=lambda x: (x["state"] != "complete", x["score"] is None, -(x["score"] or 0)))
    parts = [f"# Tuning {escaped(title)}", "## Fresh seeds", _FINALS, summary, "## Trials"]
    parts += [
        f"Of {len(trials)} trials of {steps:,} steps: {counts}. Pruning saved {saved / (steps * len(trials)):.0%} of "
        "the steps. A pruned trial's score is the mean of its evaluations.",
        table(keys, [[trial.get(key) for key in keys] for trial in ranked]),
    ]
    if failures := [[trial["trial"], trial["error"]] for trial in trials if trial["error"]]:
        parts += ["## Failed trials", table(["Trial", "Error"], failures)]
    write_atomically(folder / "report.md", ("\n\n".join(parts) + "\n").encode())
    return summary
