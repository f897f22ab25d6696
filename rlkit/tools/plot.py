"""Draws learning curves, with a band across seeds."""

from __future__ import annotations

import importlib.util
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlkit.errors import FileError, SettingError, install_hint, printable
from rlkit.system.files import check_output, write_atomically
from rlkit.tools.curves import RETURN, Curve, band, read_curve
from rlkit.training.folder import RunFolder

Panels = Mapping[str, Mapping[str, Sequence[Curve]]]  # by title, then by label: each seed's curve

MISSING = f"Plots need Matplotlib. {install_hint('matplotlib', 'plot')}"
# Runs that differ only in these learn the same way.
_INCIDENTAL = re.compile(
    r"seed|steps|stop_at|progress|threads|info_keys|save_replay|summar.*|eval_.*|histogram_.*|snapshot_.*|.*checkpoint.*"
)
_MOST_NAMED, _MOST_COLUMNS = 3, 3


def can_plot() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def plot_runs(paths: Sequence[Path], out: Path, axis: str = "steps", tag: str = RETURN) -> None:
    """A panel for each environment, and a curve for each agent and settings. A path may hold many runs."""
    if not can_plot():
        raise SettingError(MISSING)
    check_output(out, (".png", ".svg", ".pdf"))
    groups: dict[tuple[str, str], list[tuple[dict[str, Any], list[Curve]]]] = {}
    for run in dict.fromkeys(found.resolve() for path in paths for found in _find_runs(path)):
        description = RunFolder(run).description()
        config = {key: value for key, value in RunFolder(run).config().items() if not _INCIDENTAL.fullmatch(key)}
        if not config.get("prioritized"):
            config.pop("priority_beta", None)  # unused, and it goes by the run's length
        config["objects"] = [name for name in description["objects"] if name != "eval_env"]
        variants = groups.setdefault((description["env"]["id"] or "own environment", description["agent"]), [])
        if all(config != known for known, _ in variants):
            variants.append((config, []))
        next(curves for known, curves in variants if known == config).append(read_curve(run, tag))
    panels: dict[str, dict[str, list[Curve]]] = {}
    for (env, agent), variants in groups.items():
        labels = _labels(agent, [config for config, _ in variants])
        panels.setdefault(env, {}).update(zip(labels, (curves for _, curves in variants)))
    if not draw(panels, out, axis, tag):
        raise SettingError("No episode has ended in these runs yet. Let them train, or plot another tag.")


def draw(panels: Panels, out: Path, axis: str = "steps", tag: str = RETURN) -> bool:
    """Says whether there was anything to draw."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    shown = {title: {k: [c for c in v if c.values] for k, v in lines.items()} for title, lines in panels.items()}
    shown = {title: {k: v for k, v in lines.items() if v} for title, lines in shown.items() if any(lines.values())}
    if not shown:
        return False
    columns = min(len(shown), _MOST_COLUMNS)
    rows = math.ceil(len(shown) / columns)
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((max(4.2 * columns, 6), 3.2 * rows + 0.4), dpi=100, layout="constrained")
        for number, (title, lines) in enumerate(shown.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            handles, labels = [], []
            for label, curves in lines.items():
                x, low, mean, high = band(curves, axis)
                together = x <= min(getattr(curve, axis)[-1] for curve in curves)
                handles += axes.plot(x[together], mean[together], marker="o" if together.sum() == 1 else "")
                later = slice(together.sum() - 1, None)  # where a run that has ended counts with its last value
                axes.plot(x[later], mean[later], ":", color=handles[-1].get_color())
                axes.fill_between(x, low, high, color=handles[-1].get_color(), alpha=0.2, linewidth=0)
                labels.append(printable(label) + (f" ({len(curves)} runs)" if len(curves) > 1 else ""))
            axes.set(title=printable(title), xlabel=axis, ylabel=printable(tag))
            axes.set_xlim(left=0)
            if axis == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
            axes.legend(handles, labels, fontsize="small")
        figure.savefig(picture := io.BytesIO(), format=out.suffix[1:].lower())
    write_atomically(out, picture.getvalue())
    return True


def _find_runs(path: Path) -> list[Path]:
    if not (runs := sorted(file.parent for file in path.glob("**/run.json"))):
        state = "holds no run" if path.exists() else "does not exist"
        raise FileError(f"{path} {state}. Give folders that training wrote, or one above them.")
    return runs


def _labels(agent: str, configs: list[dict[str, Any]]) -> list[str]:
    """Each names the first few settings in which they differ, and is numbered if that does not tell them apart."""
    differing = [key for key, value in configs[0].items() if any(config.get(key) != value for config in configs)]
    labels = [" ".join([agent, *(f"{key}={c.get(key)}" for key in differing[:_MOST_NAMED])]) for c in configs]
    return labels if len(set(labels)) == len(labels) else [f"{label} #{n}" for n, label in enumerate(labels, 1)]
