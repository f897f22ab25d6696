"""`findings.jsonl`, in which a run's folder keeps what the watch has found and has not seen disproved."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rlkit.checks.findings import Finding
from rlkit.errors import FileError
from rlkit.system import limits
from rlkit.system.files import check_size, parse_json, write_atomically

FILE = "findings.jsonl"


class Stored(NamedTuple):
    """This is one line of the file: a finding, and the global step at which it was made."""

    code: str
    message: str
    step: int


def stored_findings(folder: str | os.PathLike[str]) -> list[Finding]:
    """Returns what the steps of the run in a `folder` have shown to be wrong with its environment."""
    return [Finding(line.code, line.message) for line in read_stored(Path(folder))]


def read_stored(folder: Path) -> list[Stored]:
    """Returns the lines of a run's file. A run without findings has none."""
    file = folder / FILE
    if not file.is_file():
        return []
    try:
        check_size(file, limits.MOST_JSON_BYTES)
        lines = map(parse_json, file.read_bytes().splitlines())
        return [Stored(str(line["code"]), str(line["message"]), int(line["step"])) for line in lines]
    except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise FileError(f"Cannot read {file} ({error!r:.200}). Restore it from a copy, or delete it.") from None


def write_stored(folder: Path, lines: Iterable[Stored]) -> None:
    """Replaces the lines of a run's file."""
    write_atomically(folder / FILE, "".join(json.dumps(line._asdict()) + "\n" for line in lines).encode())
