"""Formats Markdown tables, and escapes the users' text in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlkit.errors import printable


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a table with the column `titles` and the `rows`, whose values are formatted by `cell` and escaped."""
    lines = [[escaped(title) for title in titles], ["---"] * len(titles)]
    lines += [[escaped(cell(value)) for value in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(value: object) -> str:
    """Formats a value for a table. Floats get four significant digits or are whole, and None is empty."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if type(value) is int:  # a boolean is no number here
        return f"{value:,}"
    return str(value)


def with_interval(estimate: Mapping[str, Any], key: str = "iqm") -> str:
    """Formats the value under `key` in an `estimate`, followed by its `interval` in brackets if it has one."""
    if not estimate["interval"]:
        return cell(estimate[key])
    low, high = estimate["interval"]
    return f"{cell(estimate[key])} ({cell(low)} to {cell(high)})"


def pairs(values: Mapping[str, object]) -> str:
    """Formats `values` as `key=value, ...`, without those that are none."""
    return ", ".join(f"{key}={value}" for key, value in values.items() if value not in (None, "none"))


def escaped(text: str) -> str:
    """Puts `text` on one line with Markdown's special characters escaped, except for underscores within words."""
    return re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(printable(text).split()))
