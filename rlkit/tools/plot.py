"""`rlkit.plot`: finds runs, groups their seeds, and draws their learning curves."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rlkit.config.fields import build, setting
from rlkit.errors import FileError, SettingError, install_hint
from rlkit.system.files import check_output, user_path
from rlkit.system.terminal import say
from rlkit.tools.curves import RETURN, Curve, NotLogged, read_curve, smoothed
from rlkit.training.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING = f"Plots need Matplotlib. {install_hint('matplotlib', 'plot')}"
# Runs that differ only in these learn the same way.
INCIDENTAL = re.compile(
    r"seed|steps|stop_at|progress|tracker|threads|info_keys|save_replay"
    r"|summar.*|eval_.*|histogram_.*|snapshot_.*|.*checkpoint.*"
)
_MOST_NAMED = 3


@dataclass(frozen=True)
class _Options:
    labels: tuple[str, ...] = ()
    by: Literal["steps", "time"] = "steps"
    tag: str = RETURN
    smooth: float = setting(0.0, "", low=0, high=0.999)


def can_plot() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def plot(
    runs: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    labels: Sequence[str] = (),
    by: str = "steps",
    tag: str = RETURN,
    smooth: float = 0.0,
) -> Figure:
    """Draws learning curves with 95% bootstrap intervals, a panel for each environment. Gives Matplotlib's figure.

    `runs` is a `Run`, a folder with runs below it, or a list of those. Seeds of the same settings share a curve.
    With `labels`, one for each item, or with a dict from labels to runs, the runs under a label do. `out` is a PNG,
    SVG or PDF file, `by` is steps or time, and `smooth` is the weight of the past in an exponential moving average.
    """
    if not can_plot():
        raise SettingError(MISSING)
    from rlkit.tools import figures

    if isinstance(runs, Mapping):
        runs, labels = list(runs.values()), labels or [str(label) for label in runs]
    options = build(_Options, {"labels": labels, "by": by, "tag": tag, "smooth": smooth}, "plot")
    if out is not None:
        check_output(user_path(out), (".png", ".svg", ".pdf"))
    items = [_find_runs(item) for item in _listed(runs)]
    if not items or not all(items):
        raise SettingError("A list of runs is empty. Give at least one run to plot.")
    if options.labels and len(options.labels) != len(items):
        raise SettingError(f"There are {len(options.labels)} labels for {len(items)} runs or folders. Give one each.")
    curves = _read(dict.fromkeys(run for item in items for run in item), options)
    panels: dict[str, dict[str, list[Curve]]] = {}
    named = [(run, label) for item, label in zip(items, options.labels) for run in item if run in curves]
    for run, label in dict.fromkeys(named or _by_settings(curves)):
        panels.setdefault(_env(run), {}).setdefault(label, []).append(curves[run])
    if not (figure := figures.curves(panels, "seconds" if options.by == "time" else "steps", options.tag)):
        raise SettingError("No episode has ended in these runs yet. Let them train, or plot another tag.")
    if out is not None:
        figures.save(figure, user_path(out))
    return figure


def _read(runs: Iterable[Path], options: _Options) -> dict[Path, Curve]:
    """Leaves out the runs that lack the tag, unless all do."""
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


def _by_settings(runs: Iterable[Path]) -> list[tuple[Path, str]]:
    """Each run with a label that tells its agent and settings from the others on its environment."""
    groups: dict[tuple[str, str], list[tuple[dict[str, Any], list[Path]]]] = {}
    for run in runs:
        description = RunFolder(run).description()
        config = {key: value for key, value in RunFolder(run).config().items() if not INCIDENTAL.fullmatch(key)}
        if not config.get("prioritized"):
            config.pop("priority_beta", None)  # unused, and it goes by the run's length
        config["objects"] = [name for name in description["objects"] if name != "eval_env"]
        variants = groups.setdefault((_env(run), "auto" if "auto" in description else description["agent"]), [])
        if all(config != known for known, _ in variants):
            variants.append((config, []))
        next(members for known, members in variants if known == config).append(run)
    return [
        (run, label)
        for (_, agent), variants in groups.items()
        for label, (_, members) in zip(_labels(agent, [config for config, _ in variants]), variants)
        for run in members
    ]


def _env(run: Path) -> str:
    return str(RunFolder(run).description()["env"]["id"] or "own environment")


def _listed(runs: Any) -> list[Any]:
    return list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str | bytes) else [runs]


def _find_runs(item: Any) -> list[Path]:
    """The runs in a list, or below a path or the `path` of a result. A suite's retired runs are passed over."""
    if (items := _listed(item)) != [item]:
        return [run for each in items for run in _find_runs(each)]
    path = user_path(getattr(item, "_absolute", getattr(item, "path", item)))
    retired = [file.with_name("retired") for file in path.glob("**/results.json")]
    found = [file.parent for file in sorted(path.glob("**/run.json")) if not any(map(file.is_relative_to, retired))]
    if not found:
        state = "holds no run" if path.exists() else "does not exist"
        raise FileError(f"{path} {state}. Give folders that training wrote, or one above them.")
    return [run.resolve() for run in found]


def _labels(agent: str, configs: list[dict[str, Any]]) -> list[str]:
    """Each names the first few settings in which they differ, and is numbered if that does not tell them apart."""
    differing = [key for key, value in configs[0].items() if any(config.get(key) != value for config in configs)]
    labels = [" ".join([agent, *(f"{key}={c.get(key)}" for key in differing[:_MOST_NAMED])]) for c in configs]
    return labels if len(set(labels)) == len(labels) else [f"{label} #{n}" for n, label in enumerate(labels, 1)]
