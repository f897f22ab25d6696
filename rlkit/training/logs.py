"""Reads JSON Lines logs, and mends one that was cut off in the middle of a line."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.errors import FileError
from rlkit.system import limits
from rlkit.system.files import cannot_write


def read_lines(file: Path, every: int = 1) -> Iterator[dict[str, Any]]:
    """Yields the complete lines of a log, or one in `every` so many. A run may still be writing it."""
    if not file.is_file():
        return
    try:
        with file.open("rb") as lines:
            is_wanted = itertools.cycle([True] + [False] * (every - 1))
            while (line := lines.readline(limits.MOST_LINE_BYTES)).endswith(b"\n"):
                if next(is_wanted):
                    yield json.loads(line)
        if len(line) == limits.MOST_LINE_BYTES:
            raise ValueError(f"a line is longer than {limits.in_units(limits.MOST_LINE_BYTES)}")
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable(file, error) from None


def drop_torn_line(file: Path) -> None:
    """Cuts off the half line that a full disk or a power cut left in a `file`, which the next line would join."""
    try:
        with file.open("r+b") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 1, 0))
            if log.read() not in (b"", b"\n"):
                log.seek(0)
                log.truncate(log.read().rfind(b"\n") + 1)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise cannot_write(file, error) from None


def unreadable(file: Path, error: Exception) -> FileError:
    return FileError(f"Cannot read {file} ({error}). Restore it from a copy.")
