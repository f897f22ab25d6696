"""Markdown tables in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlkit.errors import printable


def table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [map(escaped, titles), ["---"] * len(titles), *([escaped(cell(value)) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def with_interval(found: Mapping[str, Any], key: str = "iqm") -> str:
    return cell(found[key]) + (" ({} to {})".format(*map(cell, found["interval"])) if found["interval"] else "")


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items() if value not in (None, "none"))


def escaped(text: str) -> str:
    """So that Markdown shows it as it is. An underscore within a word means nothing there."""
    return re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(printable(text).split()))
