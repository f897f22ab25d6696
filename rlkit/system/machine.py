"""The CPUs and GPUs that this process may use."""

from __future__ import annotations

import itertools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import psutil


def cores() -> int:
    """How many cores the process can keep busy, given its affinity and its container's CPU quota."""
    import loky  # type: ignore[import-untyped]

    return int(loky.cpu_count())


def affinity() -> list[int]:
    """The cores that the process may run on."""
    process = psutil.Process()
    return list(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count() or 1))


def has_cpu_quota() -> bool:
    """Whether it sees more cores than it can keep busy. Those are shared with others, so pinning would do harm."""
    return cores() < len(affinity())


def gpus() -> list[str]:
    """The NVIDIA cards that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        found = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
        listed = "" if found.returncode else found.stdout.decode()
    names = (listed or "").replace(",", " ").split()
    return list(itertools.takewhile(lambda name: not name.startswith("-"), names))  # CUDA stops at -1


def cpu_name() -> str:
    return _cpu_info("model name") or platform.machine()


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16 matmuls. Only Linux on x86 tells."""
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpu_info("flags").split())


def _cpu_info(key: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")
