"""What the benchmarks record beside their figures."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from rlkit.system.machine import cpu_name

RESULTS = Path(__file__).parent / "results"


def machine() -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("tensorflow", "keras", "gymnasium", "numpy")}
    return {"cpu": cpu_name(), "cores": psutil.cpu_count(), **versions}


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    """Puts one result in a JSON file, and keeps the others."""
    results = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results | {name: result | {"machine": machine()}}, indent=1) + "\n")
