"""Reinforcement learning for TensorFlow, Keras 3 and Gymnasium.

Each name is imported when first used, so `import rlkit` needs neither TensorFlow nor Gymnasium.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rlkit.errors import Error
from rlkit.system import forks as _forks  # noqa: F401  # it notes any later fork of a running TensorFlow

if TYPE_CHECKING:
    from rlkit.agent.agent import reset_vars
    from rlkit.checks.findings import Finding, Report
    from rlkit.evaluation.api import compare, evaluate
    from rlkit.evaluation.results import Comparison, Evaluation
    from rlkit.export.formats import export_policy
    from rlkit.export.keras_model import to_keras
    from rlkit.policy.loading import load_policy
    from rlkit.policy.policy import Policy
    from rlkit.scopes import scope_var, scope_vars, sync_vars
    from rlkit.tools.bench.runner import bench
    from rlkit.tools.check import check
    from rlkit.tools.describe import describe_model
    from rlkit.tools.play import play
    from rlkit.tools.plot import plot
    from rlkit.tools.record import record
    from rlkit.tools.tune.search import tune
    from rlkit.training.api import resume, train
    from rlkit.training.hooks import Every
    from rlkit.training.result import Run
    from rlkit.training.trust import trust

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "Error",
    "Evaluation",
    "Every",
    "Finding",
    "Policy",
    "Report",
    "Run",
    "bench",
    "check",
    "compare",
    "describe_model",
    "evaluate",
    "export_policy",
    "load_policy",
    "play",
    "plot",
    "record",
    "reset_vars",
    "resume",
    "scope_var",
    "scope_vars",
    "sync_vars",
    "to_keras",
    "train",
    "trust",
    "tune",
]

_HOMES = {
    "agent.agent": ("reset_vars",),
    "training.hooks": ("Every",),
    "policy.policy": ("Policy",),
    "tools.bench.runner": ("bench",),
    "tools.check": ("check",),
    "checks.findings": ("Finding", "Report"),
    "tools.play": ("play",),
    "tools.plot": ("plot",),
    "tools.record": ("record",),
    "tools.tune.search": ("tune",),
    "tools.describe": ("describe_model",),
    "export.formats": ("export_policy",),
    "export.keras_model": ("to_keras",),
    "policy.loading": ("load_policy",),
    "scopes": ("scope_var", "scope_vars", "sync_vars"),
    "training.api": ("resume", "train"),
    "training.result": ("Run",),
    "training.trust": ("trust",),
    "evaluation.api": ("compare", "evaluate"),
    "evaluation.results": ("Comparison", "Evaluation"),
}


def __getattr__(name: str) -> Any:
    if name in ("agents", "parts", "summary"):
        return importlib.import_module(f"rlkit.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"rlkit.{home}"), name)
    raise AttributeError(f"module 'rlkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
