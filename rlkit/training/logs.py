"""Reads a run's JSON Lines logs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.errors import FileError
from rlkit.system import limits


def read_lines(file: Path) -> Iterator[dict[str, Any]]:
    """The complete lines of a log, one at a time. A run may still be writing it."""
    if not file.is_file():
        return
    try:
        with file.open("rb") as lines:
            while (line := lines.readline(limits.MOST_LINE_BYTES)).endswith(b"\n"):
                yield json.loads(line)
        if len(line) == limits.MOST_LINE_BYTES:
            raise ValueError(f"a line is longer than {limits.in_units(limits.MOST_LINE_BYTES)}")
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable(file, error) from None


def unreadable(file: Path, error: Exception) -> FileError:
    return FileError(f"Cannot read {file} ({error}). Restore it from a copy.")
