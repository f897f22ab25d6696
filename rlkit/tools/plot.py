"""`rlkit.plot` finds runs, groups their seeds, and draws their learning curves."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeGuard, cast

from rlkit.config.fields import build, setting
from rlkit.errors import FileError, SettingError, install_hint
from rlkit.evaluation.protocol import Protocol
from rlkit.system.files import check_output, user_path
from rlkit.system.terminal import say
from rlkit.tools.curves import RETURN, Curve, NotLogged, read_curve, smoothed
from rlkit.tools.panels import Panel, panels_of, task_facts, titles
from rlkit.tools.variants import Settings, differing_keys, effective_settings, variant_label
from rlkit.training.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING = f"Plots need Matplotlib. {install_hint('matplotlib', 'plot')}"
_MOST_NAMED = 3  # settings in a label

# A `Run` and the results of `bench` and `tune` are path-like.
Runs = str | os.PathLike[str] | Iterable["Runs"]


@dataclass(frozen=True)
class _Options:
    labels: tuple[str, ...] = ()
    by: Literal["steps", "time"] = "steps"
    tag: str = RETURN
    smooth: float = setting(0.0, "", low=0, high=0.999)


def can_plot() -> bool:
    """Returns whether Matplotlib is installed."""
    return importlib.util.find_spec("matplotlib") is not None


def plot(
    runs: Runs | Mapping[str, Runs],
    out: str | os.PathLike[str] | None = None,
    *,
    labels: Sequence[str] = (),
    by: str = "steps",
    tag: str = RETURN,
    smooth: float = 0.0,
) -> Figure:
    """Draws learning curves with 95% bootstrap intervals, in a panel for each task.

    Runs that share a label are averaged into one curve. Without labels, those are the seeds of the same settings.

    Args:
        runs: A `Run`, the result of `bench`, a folder with runs at or below it, a list of those, or a dict from
            labels to any of those.
        out: A `.png`, `.svg` or `.pdf` file to write.
        labels: A label for each item of `runs`.
        by: The x axis, which is `steps` or `time`.
        tag: The scalar to draw, such as `eval/return`.
        smooth: The weight of the past in an exponential moving average, from 0 to 0.999.

    Returns:
        The Matplotlib figure.
    """
    if not can_plot():
        raise SettingError(MISSING)
    from rlkit.tools import figures

    if isinstance(runs, Mapping):
        labels = labels or [str(label) for label in runs]
        runs = list(runs.values())
    options = build(_Options, {"labels": labels, "by": by, "tag": tag, "smooth": smooth}, "plot")
    if out is not None:
        check_output(user_path(out), (".png", ".svg", ".pdf"))
    groups = [_find_runs(item) for item in runs] if _is_list(runs) else [_find_runs(runs)]
    if not groups or not all(groups):
        raise SettingError("A list of runs is empty. Give at least one run to plot.")
    if options.labels and len(options.labels) != len(groups):
        raise SettingError(f"There are {len(options.labels)} labels for {len(groups)} runs or folders. Give one each.")

    curves = _read_curves(dict.fromkeys(run for group in groups for run in group), options)
    if options.labels:
        given = [(run, label) for group, label in zip(groups, options.labels) for run in group if run in curves]
        labelled = [(run, panel, label) for run, label in dict.fromkeys(given) for panel in curves[run]]
    else:
        labelled = _label_by_settings(curves)
    title_of = titles(panel for _, panel, _ in labelled)
    panels: dict[str, dict[str, list[Curve]]] = {}
    for run, panel, label in labelled:
        panels.setdefault(title_of[panel], {}).setdefault(label, []).append(curves[run][panel])

    figure = figures.curves(panels, "seconds" if options.by == "time" else "steps", options.tag)
    if figure is None:
        raise SettingError("No episode has ended in these runs yet. Let them train, or plot another tag.")
    if out is not None:
        figures.save(figure, user_path(out))
    return figure


def _is_list(runs: object) -> TypeGuard[Iterable[Runs]]:
    return isinstance(runs, Iterable) and not isinstance(runs, str | bytes)


def _find_runs(runs: Runs) -> list[Path]:
    """Returns the folder of every run at or below the given paths. A suite's retired runs are skipped."""
    if _is_list(runs):
        return [run for item in runs for run in _find_runs(item)]
    path = user_path(cast("str | os.PathLike[str]", runs))
    retired = [file.with_name("retired") for file in path.glob("**/results.json")]
    found = [file.parent for file in sorted(path.glob("**/run.json")) if not any(map(file.is_relative_to, retired))]
    if not found:
        state = "holds no run" if path.exists() else "does not exist"
        raise FileError(f"{path} {state}. Give folders that training wrote, or one above them.")
    return [run.resolve() for run in found]


def _read_curves(runs: Iterable[Path], options: _Options) -> dict[Path, dict[Panel, Curve]]:
    """Returns each run's smoothed curves. Runs that lack the tag are left out, and it is an error if all do."""
    curves, lacking = {}, {}
    for run in runs:
        try:
            curves[run] = {
                panel: smoothed(read_curve(run, options.tag, spans=spans), options.smooth)
                for panel, spans in panels_of(run, options.tag).items()
            }
        except NotLogged as error:
            lacking[run] = error
    if not curves:
        raise next(iter(lacking.values()))
    for run in lacking:
        say(f"{run} has not logged {options.tag!r}, and is left out.")
    return curves


def _label_by_settings(panels: Mapping[Path, Iterable[Panel]]) -> list[tuple[Path, Panel, str]]:
    """Gives each run, in each of its panels, a label that tells its agent and settings from the others there."""
    groups: dict[tuple[Panel, str], dict[str, list[Path]]] = {}  # by panel and agent, and then by settings as JSON
    settings_of: dict[str, Settings] = {}
    for run in panels:
        agent, settings = _variant(run)
        text = json.dumps(settings, sort_keys=True, default=str)
        settings_of[text] = settings
        for panel in panels[run]:
            groups.setdefault((panel, agent), {}).setdefault(text, []).append(run)
    labelled = []
    for (panel, agent), variants in groups.items():
        for runs, label in zip(variants.values(), _variant_labels(agent, [settings_of[text] for text in variants])):
            labelled += [(run, panel, label) for run in runs]
    return labelled


def _variant(run: Path) -> tuple[str, Settings]:
    """Returns a run's agent, and all else that affects its learning. Runs that agree in both are seeds of one."""
    folder = RunFolder(run)
    description = folder.description()
    facts = task_facts(Protocol.read(description["env"]).task) | {
        "objects": [name for name in description["objects"] if name != "eval_env"],  # the arguments given in Python
        "earlier_envs": sum(stage["new_env"] for stage in description["earlier_envs"]),
    }
    return "auto" if "auto" in description else description["agent"], effective_settings(folder.config()) | facts


def _variant_labels(agent: str, variants: Sequence[Settings]) -> list[str]:
    """Labels variants by the first few settings in which they differ, and numbers them if that is not enough."""
    keys = differing_keys(variants)[:_MOST_NAMED]
    labels = [variant_label(agent, settings, keys) for settings in variants]
    if len(set(labels)) < len(labels):
        return [f"{label} #{number}" for number, label in enumerate(labels, 1)]
    return labels
