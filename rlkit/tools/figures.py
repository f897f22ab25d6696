"""Draws learning curves and performance profiles with Matplotlib. Legends stand below the axes, never over data."""

from __future__ import annotations

import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlkit.errors import printable
from rlkit.system.files import write_atomically
from rlkit.tools.curves import RETURN, Band, Curve, band

Panels = Mapping[str, Mapping[str, Sequence[Curve]]]  # by title, then by label: each seed's curve
Colour = tuple[float, float, float, float]

_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "pdf.fonttype": 42,  # TrueType, since many venues refuse Type 3 fonts
}
_LETTERS_PER_INCH = 14
_LETTERS_IN_A_TITLE = 44
_INCHES_PER_LINE = 0.2


class Figure(matplotlib.figure.Figure):
    """This is a Matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return _encoded(self, "png")


def save(figure: Figure, out: Path) -> None:
    """Writes `figure` to the file `out`, in the format that its suffix names."""
    write_atomically(out, _encoded(figure, out.suffix[1:].lower()))


def curves(panels: Panels, axis: str = "steps", tag: str = RETURN, order: Sequence[str] = ()) -> Figure | None:
    """Draws learning curves, and returns the figure, or None if no curve has a value.

    Args:
        panels: For each panel's title, and within that for each label, the curve of each seed.
        axis: The x axis, which is `steps` or `seconds`.
        tag: The name of the y axis.
        order: The labels that get the first colours. A label has one colour in all panels.
    """
    panels = _without_empty(panels)
    if not panels:
        return None
    run_counts: dict[str, set[int]] = {}  # by label, its number of runs in each panel
    for lines in panels.values():
        for label, runs in lines.items():
            run_counts.setdefault(label, set()).add(len(runs))
    colours = _colours([*order, *run_counts])
    legend = [(_with_run_count(label, counts), colours[label]) for label, counts in run_counts.items()]
    columns = min(len(panels), 3 if len(panels) <= 12 else 6)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(_STYLE):
        figure = _figure(max(4.2 * columns, 6), 3.2 * rows, legend)
        for number, (title, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            for label, runs in lines.items():
                _draw_band(axes, runs, axis, colours[label])
            name = textwrap.fill(printable(re.sub(r"^\S*:", "", title)), _LETTERS_IN_A_TITLE)  # without its module
            axes.set(title=name, xlabel="environment steps" if axis == "steps" else axis, ylabel=printable(tag))
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
            if axis == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def profiles(by_label: Mapping[str, Band], order: Sequence[str]) -> Figure:
    """Draws performance profiles, and returns the figure.

    Args:
        by_label: Each variant's profile.
        order: The labels that get the first colours.
    """
    colours = _colours([*order, *by_label])
    with matplotlib.rc_context(_STYLE):
        figure = _figure(6, 3.4, [(label, colours[label]) for label in by_label])
        axes = figure.add_subplot()
        for label, (x, low, fraction, high) in by_label.items():
            axes.step(x, fraction, where="post", color=colours[label])
            axes.fill_between(x, low, high, step="post", color=colours[label], alpha=0.2, linewidth=0)
        axes.set(xlabel="scaled score τ", ylabel="fraction of runs with a score above τ", ylim=(-0.02, 1.02))
        axes.margins(x=0)
    return figure


def _without_empty(panels: Panels) -> Panels:
    """Leaves out the curves that have no values, and the labels and panels that then have no curves."""
    kept: dict[str, dict[str, list[Curve]]] = {}
    for title, lines in panels.items():
        for label, runs in lines.items():
            if with_values := [curve for curve in runs if curve.values]:
                kept.setdefault(title, {})[label] = with_values
    return kept


def _draw_band(axes: Axes, runs: Sequence[Curve], axis: str, colour: Colour) -> None:
    """Draws the mean of the runs in its interval. The line is dotted from where the first run ends."""
    x, low, mean, high = band(runs, axis)
    first_end = min(getattr(curve, axis)[-1] for curve in runs)
    solid = int(x.searchsorted(first_end, "right"))
    axes.plot(x[:solid], mean[:solid], color=colour, marker="o" if solid == 1 else "")
    axes.plot(x[solid - 1 :], mean[solid - 1 :], ":", color=colour)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def _figure(width: float, height: float, legend: Sequence[tuple[str, Colour]]) -> Figure:
    """Returns an empty figure with `height` inches for the axes, and below them a legend in as many columns as fit."""
    letters = int(width * _LETTERS_PER_INCH)
    texts = [textwrap.fill(printable(text), letters - 8) for text, _ in legend]
    columns = max(min(letters // (max(map(len, texts)) + 8), len(texts)), 1)
    lines = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns)
    figure = Figure((width, height + 0.2 + _INCHES_PER_LINE * lines), dpi=100, layout="constrained")
    handles = [Line2D([], [], color=colour) for _, colour in legend]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
    return figure


def _colours(labels: Sequence[str]) -> dict[str, Colour]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > 20:
        return {label: matplotlib.colormaps["turbo"](n / (len(distinct) - 1)) for n, label in enumerate(distinct)}
    palette = [*range(0, 20, 2), *range(1, 20, 2)]  # tab20 alternates dark and light shades; the dark come first
    return {label: matplotlib.colormaps["tab20"](index) for label, index in zip(distinct, palette)}


def _with_run_count(label: str, counts: set[int]) -> str:
    fewest, most = min(counts), max(counts)
    if most == 1:
        return label
    if fewest == most:
        return f"{label} ({most} runs)"
    return f"{label} ({fewest} to {most} runs)"


def _encoded(figure: Figure, kind: str) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(picture, format=kind)
    return picture.getvalue()
