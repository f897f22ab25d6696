"""Draws learning curves and performance profiles with Matplotlib. Legends stand below the axes, never over data."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlkit.errors import printable
from rlkit.system.files import write_atomically
from rlkit.tools.curves import RETURN, Band, Curve, band

Panels = Mapping[str, Mapping[str, Sequence[Curve]]]  # by title, then by label: each seed's curve

_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "pdf.fonttype": 42,  # TrueType, since many venues refuse Type 3 fonts
}
_LETTERS_AN_INCH, _INCHES_A_LINE = 14, 0.2


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return _encoded(self, "png")


def save(figure: Figure, out: Path) -> None:
    write_atomically(out, _encoded(figure, out.suffix[1:].lower()))


def curves(panels: Panels, axis: str = "steps", tag: str = RETURN, order: Sequence[str] = ()) -> Figure | None:
    """A panel for each title, in which a label keeps its colour, which goes by `order`. None if nothing has a value."""
    shown = {title: {k: [c for c in v if c.values] for k, v in lines.items()} for title, lines in panels.items()}
    shown = {title: {k: v for k, v in lines.items() if v} for title, lines in shown.items() if any(lines.values())}
    if not shown:
        return None
    counts: dict[str, set[int]] = {}
    for label, runs in (pair for lines in shown.values() for pair in lines.items()):
        counts.setdefault(label, set()).add(len(runs))
    colours = _colours([*order, *counts])
    columns = min(len(shown), 3 if len(shown) <= 12 else 6)
    rows = math.ceil(len(shown) / columns)
    with matplotlib.rc_context(_STYLE):
        legend = [(label + _runs(found), colours[label]) for label, found in counts.items()]
        figure = _figure(max(4.2 * columns, 6), 3.2 * rows, legend)
        for number, (title, lines) in enumerate(shown.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            for label, runs in lines.items():
                x, low, mean, high = band(runs, axis)
                together = int((x <= min(getattr(curve, axis)[-1] for curve in runs)).sum())
                axes.plot(x[:together], mean[:together], color=colours[label], marker="o" if together == 1 else "")
                axes.plot(x[together - 1 :], mean[together - 1 :], ":", color=colours[label])
                axes.fill_between(x, low, high, color=colours[label], alpha=0.2, linewidth=0)
            name = printable(title.rpartition(":")[2])
            axes.set(title=name, xlabel="environment steps" if axis == "steps" else axis, ylabel=printable(tag))
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
            if axis == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def profiles(by_label: Mapping[str, Band], order: Sequence[str]) -> Figure:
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


def _figure(width: float, height: float, legend: Sequence[tuple[str, Any]]) -> Figure:
    """An empty figure with `height` inches for the axes, and below them a legend in as many columns as fit."""
    letters = int(width * _LETTERS_AN_INCH)
    texts = [textwrap.fill(printable(text), letters - 8) for text, _ in legend]
    columns = max(min(letters // (max(map(len, texts)) + 8), len(texts)), 1)
    lines = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns)
    figure = Figure((width, height + 0.2 + _INCHES_A_LINE * lines), dpi=100, layout="constrained")
    handles = [Line2D([], [], color=colour) for _, colour in legend]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
    return figure


def _colours(labels: Sequence[str]) -> dict[str, Any]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > 20:
        return {label: matplotlib.colormaps["turbo"](n / (len(distinct) - 1)) for n, label in enumerate(distinct)}
    return {label: matplotlib.colormaps["tab20"](2 * n % 20 + n // 10) for n, label in enumerate(distinct)}


def _runs(counts: set[int]) -> str:
    span = " to ".join(map(str, sorted({min(counts), max(counts)})))
    return "" if counts == {1} else f" ({span} runs)"


def _encoded(figure: Figure, kind: str) -> bytes:
    with matplotlib.rc_context(_STYLE):
        figure.savefig(picture := io.BytesIO(), format=kind)
    return picture.getvalue()
