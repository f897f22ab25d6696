"""The CPUs and GPUs that this process may use."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil


def cores() -> int:
    """Returns how many cores the process can keep busy, given its affinity and its container's CPU quota."""
    import loky  # type: ignore[import-untyped]  # neither Python nor psutil reads the quota of a cgroup

    return int(loky.cpu_count())


def core_limit(count: int) -> dict[str, str]:
    """Returns the environment variables that cap `cores()` in a child process, whether it is pinned or not.

    Args:
        count: The most cores that the child should use.
    """
    return {"LOKY_MAX_CPU_COUNT": str(count)}


def affinity() -> list[int]:
    """Returns the numbers of the cores that the process may run on."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return list(process.cpu_affinity())
    return list(range(psutil.cpu_count() or 1))


def has_cpu_quota() -> bool:
    """Returns whether the process sees more cores than it can keep busy."""
    return cores() < len(affinity())


def pin(pid: int, core_numbers: Sequence[int]) -> None:
    """Keeps a process on some cores, where the system allows it.

    Under a CPU quota it does nothing: the cores are then shared with other containers, so pinning would do harm.

    Args:
        pid: The id of the process.
        core_numbers: Some of the numbers that `affinity` returns.
    """
    if hasattr(os, "sched_setaffinity") and not has_cpu_quota():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, core_numbers)


def gpus() -> list[str]:
    """Returns the NVIDIA cards that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
        if query.returncode == 0:
            listed = query.stdout.decode()
    names = (listed or "").replace(",", " ").split()
    return list(itertools.takewhile(lambda name: not name.startswith("-"), names))  # CUDA stops at -1


def cpu_name() -> str:
    """Returns the CPU's model, or its architecture where the system does not tell the model."""
    return _cpu_info("model name") or platform.machine()


def has_bfloat16() -> bool:
    """Returns whether the CPU has instructions for bfloat16 matmuls. Only Linux on x86 tells."""
    flags = _cpu_info("flags").split()
    return "avx512_bf16" in flags or "amx_bf16" in flags


def _cpu_info(key: str) -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text().splitlines():
            if line.startswith(key):
                return line.partition(":")[2].strip()
    return ""
