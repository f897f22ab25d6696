"""Runs the `rlkit` command of this checkout or of another, in the same Python environment and on the same two cores."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed import processes

THIS = Path(__file__).absolute().parents[2]
COMPARISONS = THIS / "runs" / "against"  # which git ignores, since the manual compares with no earlier commit


def checkout(text: str) -> Path:
    """Reads the flag `--against`. Python would silently import the installed rlkit in place of one that is missing."""
    path = Path(text).absolute()
    if not (path / "rlkit" / "__main__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no rlkit/__main__.py. Name the root of a checkout of rlkit.")
    return path


@contextlib.contextmanager
def started(root: Path, words: list[Any], folder: str) -> Iterator[subprocess.Popen[bytes]]:
    """Starts `rlkit WORD...` in `folder`, with its output in files there. It is killed if it outlasts the block."""
    processes.pin(2)
    command, variables = [sys.executable, "-m", "rlkit", *map(str, words)], os.environ | {"PYTHONPATH": str(root)}
    with open(Path(folder, "out"), "w") as out, open(Path(folder, "errors"), "w") as errors:
        child = subprocess.Popen(command, stdout=out, stderr=errors, cwd=folder, env=variables)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def failure(root: Path, folder: str) -> SystemExit:
    """Returns the error for a command that ended when it should not have."""
    return SystemExit(f"The rlkit of {root} failed:\n{Path(folder, 'errors').read_text()[-2000:]}")


def metrics(folder: str) -> list[dict[str, float]]:
    """Returns the complete lines of metrics that the run in `folder`/run has written so far."""
    file = Path(folder, "run", "metrics.jsonl")
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
