"""The processor that this process runs on."""

from __future__ import annotations

import platform
from pathlib import Path

import psutil


def usable_cores() -> list[int]:
    process = psutil.Process()
    return list(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count() or 1))


def cores() -> int:
    return len(usable_cores())


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((x.partition(":")[2].strip() for x in lines if x.startswith("model name")), platform.machine())
