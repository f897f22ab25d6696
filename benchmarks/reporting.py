"""What the benchmarks record beside their figures."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = {name: metadata.version(name) for name in ("tensorflow", "keras", "gymnasium", "numpy")}
    return {"cpu": names[0] if names else platform.machine(), "cores": psutil.cpu_count(), **versions}


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    """Puts one result in a JSON file, and keeps the others."""
    results = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results | {name: result | {"machine": machine()}}, indent=1) + "\n")
