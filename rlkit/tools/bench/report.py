"""A suite's results as Markdown, with a picture of the learning curves."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlkit.errors import printable
from rlkit.system.files import write_atomically
from rlkit.tools import plot
from rlkit.tools.bench.statistics import POLICIES
from rlkit.tools.curves import Curve

_METHOD = """\
Each score is the mean raw return on fresh episodes. *Best* is the policy with the best evaluation during training,
and *last* the final one, which is what papers report. Seconds are wall time, with those evaluations and without
start-up. IQM is the interquartile mean, with a 95% bootstrap interval that resamples the seeds within each row; with
few seeds, it is too narrow."""
_CURVES = """\
Training returns: the mean, and the range of the seeds. The line is dotted once a run has ended, which then counts with
its last value."""


def write(results: dict[str, Any], folder: Path) -> None:
    entries = results["cases"]
    runs = [(entry["name"], run) for entry in entries for run in entry["runs"]]
    done = [(name, run) for name, run in runs if "error" not in run]
    parts = [f"# {_escaped(results['suite'])}", _METHOD, "## Scores", summary_table(entries, published=True)]
    if results["overall"]:
        rows = [[x["label"], len(x["cases"]), *(_estimate(x[p]) for p in POLICIES)] for x in results["overall"]]
        parts += ["Across the rows that have a scale, where 0 and 1 are its two ends:"]
        parts += [_table(["Agent", "Rows", "IQM of best", "IQM of last"], rows)]
    panels: dict[str, dict[str, list[Curve]]] = {}
    for entry in entries:
        curves = [Curve(**run["curve"]) for run in entry["runs"] if "curve" in run]
        panels.setdefault(entry["env"].rpartition(":")[2], {})[entry["name"]] = curves
    if plot.can_plot() and plot.draw(panels, folder / "curves.png"):
        parts += ["## Learning curves", _CURVES, "![](curves.png)"]
    keys = ("seed", "best", "last", "steps", "seconds")
    rows = [[name, *(run[key] for key in keys), run["machine"]["cores"]] for name, run in done]
    parts += ["## Every seed", _table(["Row", "Seed", "Best", "Last", "Steps", "Seconds", "Cores"], rows)]
    if failures := [[name, run["seed"], run["error"]] for name, run in runs if "error" in run]:
        parts += ["## Failed runs", _table(["Row", "Seed", "Error"], failures)]
    settings = {entry["name"]: _pairs(entry["settings"]) for entry in entries}
    protocols = dict.fromkeys((name, settings[name], _pairs(run["protocol"])) for name, run in done)
    parts += ["## Protocol", _table(["Row", "Settings beside the recipe", "Protocol"], protocols)]
    versions = dict.fromkeys((run["machine"]["cpu"], _pairs(run["versions"])) for _, run in done)
    parts += [_table(["CPU", "Versions"], versions)]
    write_atomically(folder / "report.md", ("\n\n".join(parts) + "\n").encode())


def summary_table(entries: Sequence[dict[str, Any]], published: bool = False) -> str:
    rows = []
    for entry in entries:
        done = sum("error" not in run for run in entry["runs"])
        planned = len({*entry["seeds"], *(run["seed"] for run in entry["runs"])})
        best, last, target = entry["best"], entry["last"], entry["target"]
        cells = [best["median"], last["median"], _estimate(best), _estimate(last)] if best else [""] * 4
        verdict = "" if target is None else _cell(target)
        if target is not None and done == planned:
            verdict += ", met" if best["median"] >= target else ", missed"
        seeds = done if done == planned else f"{done} of {planned}"
        rows.append([entry["name"], entry["env"], seeds, *cells, verdict, *[entry["published"]] * published])
    titles = ["Row", "Environment", "Seeds", "Median best", "Median last", "IQM of best", "IQM of last", "Target"]
    return _table(titles + ["Published"] * published, rows)


def _table(titles: list[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [titles, ["---"] * len(titles), *([_escaped(_cell(value)) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _estimate(found: dict[str, Any]) -> str:
    return _cell(found["iqm"]) + (" ({} to {})".format(*map(_cell, found["interval"])) if found["interval"] else "")


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items() if value not in (None, "none"))


def _escaped(text: str) -> str:
    """So that Markdown shows it as it is. An underscore within a word means nothing there."""
    return re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(printable(text).split()))
