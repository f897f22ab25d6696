"""Migrates a suite's `results.json` to the current format.

Format 2 differs from format 1 in these ways:

- Every case has a `label` and `resolved`. That is the settings that its runs were trained with, or `UNKNOWN` if its
  scores were stored without them, or None if it has not been started.
- `resolved` has no `revision`.
- Every run that has a score has a `curve`, which may be empty, and its `machine` has a `device`, which may be None.
"""

from __future__ import annotations

import copy
from typing import Any

FORMAT = 2
UNKNOWN = "unknown"


def migrate(contents: dict[str, Any]) -> dict[str, Any]:
    """Returns the contents of a `results.json` in the current format.

    Args:
        contents: The parsed file, of any format up to `FORMAT`. It is not changed.
    """
    if contents["format"] < 2:
        contents = _to_format_2(contents)
    return contents


def _to_format_2(contents: dict[str, Any]) -> dict[str, Any]:
    contents = copy.deepcopy(contents)
    for case in contents["cases"] + contents["retired"]:
        scored = [run for run in case["runs"] if "error" not in run]
        for run in scored:
            run.setdefault("curve", {"steps": [], "seconds": [], "values": []})
            run["machine"].setdefault("device", None)
        case.setdefault("label", "")
        case.setdefault("resolved", UNKNOWN if scored else None)
        if isinstance(case["resolved"], dict):
            case["resolved"].pop("revision", None)
    return contents | {"format": 2}
