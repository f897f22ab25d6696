"""`rlkit.plot` finds runs, groups their seeds, and draws their learning curves."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeGuard, cast

from rlkit.config.fields import build, setting
from rlkit.errors import FileError, SettingError, install_hint
from rlkit.system.files import check_output, user_path
from rlkit.system.terminal import say
from rlkit.tools.curves import RETURN, Curve, NotLogged, read_curve, smoothed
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
    """Draws learning curves with 95% bootstrap intervals, in a panel for each environment.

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
        labelled = [(run, label) for group, label in zip(groups, options.labels) for run in group if run in curves]
    else:
        labelled = _label_by_settings(curves)
    panels: dict[str, dict[str, list[Curve]]] = {}
    for run, label in dict.fromkeys(labelled):
        panels.setdefault(_env_name(run), {}).setdefault(label, []).append(curves[run])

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


def _read_curves(runs: Iterable[Path], options: _Options) -> dict[Path, Curve]:
    """Returns each run's smoothed curve. Runs that lack the tag are left out, and it is an error if all do."""
    curves, lacking = {}, {}
    for run in runs:
        try:
            curves[run] = smoothed(read_curve(run, options.tag), options.smooth)
        except NotLogged as error:
            lacking[run] = error
    if not curves:
        raise next(iter(lacking.values()))
    for run in lacking:
        say(f"{run} has not logged {options.tag!r}, and is left out.")
    return curves


def _label_by_settings(runs: Iterable[Path]) -> list[tuple[Path, str]]:
    """Pairs each run with a label that tells its agent and settings from the others on its environment."""
    groups: dict[tuple[str, str], dict[Path, Settings]] = {}  # by environment and agent
    for run in runs:
        folder = RunFolder(run)
        description = folder.description()
        agent = "auto" if "auto" in description else description["agent"]
        objects = [name for name in description["objects"] if name != "eval_env"]  # the arguments given in Python
        groups.setdefault((_env_name(run), agent), {})[run] = effective_settings(folder.config()) | {"objects": objects}
    labelled = []
    for (_, agent), settings_of in groups.items():
        variants: list[Settings] = []
        for settings in settings_of.values():
            if settings not in variants:
                variants.append(settings)
        for variant, label in zip(variants, _variant_labels(agent, variants)):
            labelled += [(run, label) for run, settings in settings_of.items() if settings == variant]
    return labelled


def _variant_labels(agent: str, variants: Sequence[Settings]) -> list[str]:
    """Labels variants by the first few settings in which they differ, and numbers them if that is not enough."""
    keys = differing_keys(variants)[:_MOST_NAMED]
    labels = [variant_label(agent, settings, keys) for settings in variants]
    if len(set(labels)) < len(labels):
        return [f"{label} #{number}" for number, label in enumerate(labels, 1)]
    return labels


def _env_name(run: Path) -> str:
    return RunFolder(run).description()["env"]["id"] or "own environment"
