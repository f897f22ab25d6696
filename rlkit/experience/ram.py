"""Whether a replay buffer will fit in RAM. Its pages are taken only as it fills, so it would fail late."""

from __future__ import annotations

import contextlib
from pathlib import Path

import psutil

from rlkit.errors import SettingError

_CGROUP = Path("/sys/fs/cgroup")
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def check_fits(capacity: int, row_bytes: int, held: int = 0) -> str:
    """A sentence with the estimate. Refuses a buffer larger than the free memory and the bytes `held` by it."""
    needed, free = capacity * row_bytes, available_bytes() + held
    estimate = f"A full replay buffer of {capacity:,} transitions takes {needed / 1e9:.2f} GB"
    if needed > free:
        raise SettingError(
            f"{estimate}, and {free / 1e9:.2f} GB is free. Set replay_size to {free // 2 // row_bytes:,} or less."
        )
    return f"{estimate}."


def available_bytes() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, max(int((_CGROUP / "memory.max").read_text()) - _held_bytes(), 0))
    return free


def _held_bytes() -> int:
    """What the container uses now, less the caches that the kernel would give up. 0 if it does not say."""
    try:
        sizes = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        used = int((_CGROUP / "memory.current").read_text())
        return max(used - sum(int(sizes.get(name, 0)) for name in _RECLAIMABLE), 0)
    except (OSError, ValueError):
        return 0
