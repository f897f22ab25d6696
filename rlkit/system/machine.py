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
    names = (_ask_nvidia("uuid") if listed is None else listed).replace(",", " ").split()
    return list(itertools.takewhile(lambda name: not name.startswith("-"), names))  # CUDA stops at -1


def free_gpu_memory(gpu: str) -> int | None:
    """Returns the free bytes of one of the `gpus`, or None if the driver does not tell."""
    mebibytes = _ask_nvidia("memory.free", f"--id={gpu}").strip()
    return int(mebibytes) * 2**20 if mebibytes.isdecimal() else None


def _ask_nvidia(field: str, *options: str) -> str:
    """Returns a line for each card, or nothing if there is no driver."""
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits", *options]
    answer = subprocess.run(command, capture_output=True)
    return answer.stdout.decode() if answer.returncode == 0 else ""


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
