"""Reads what a run has logged under its present protocol."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.checks.run_evidence import History
from rlkit.training.folder import RunFolder
from rlkit.training.logs import read_lines, unreadable

_MOST_BYTES = 2**19  # that are parsed of `episodes.jsonl`: about 10,000 episodes


def read_history(folder: RunFolder) -> History:
    """Returns the history of the run in a `folder`. Of very many episodes, it has an even sample."""
    first_step = max((stage["until_step"] for stage in folder.description()["earlier_envs"]), default=0)
    file = folder.path / "episodes.jsonl"
    every = file.stat().st_size // _MOST_BYTES + 1 if file.is_file() else 1
    episodes = [line for line in _lines_after(first_step, file, every) if line.get("return") is not None]
    return History(first_step, list(_lines_after(first_step, folder.path / "metrics.jsonl")), episodes)


def _lines_after(step: int, file: Path, every: int = 1) -> Iterator[dict[str, Any]]:
    try:
        yield from (line for line in read_lines(file, every) if line["step"] > step)
    except (KeyError, TypeError) as error:
        raise unreadable(file, error) from None
