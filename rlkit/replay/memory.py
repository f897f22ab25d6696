"""Whether a replay will fit in memory. Its pages are taken only as it fills, so it would fail late."""

from __future__ import annotations

import contextlib
from pathlib import Path

import psutil

from rlkit.errors import SettingError


def check_fits(capacity: int, row_bytes: int) -> str:
    """A sentence with the estimate. Refuses a replay larger than the memory that is free."""
    needed, free = capacity * row_bytes, available_bytes()
    estimate = f"A full replay of {capacity:,} transitions takes {needed / 1e9:.2f} GB"
    if needed > free:
        raise SettingError(
            f"{estimate}, and {free / 1e9:.2f} GB is free. Set replay_size to {free // 2 // row_bytes:,} or less."
        )
    return f"{estimate}."


def available_bytes() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
