"""Records what an agent's name and settings resolve to. Scores from before a change in that are stale."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rlkit import __version__
from rlkit.system.secrets import without_secrets
from rlkit.training.setup import Setup

Resolved = dict[str, Any]
_MOST_NAMED = 4


def resolved_settings(setup: Setup) -> Resolved:
    """Returns rlkit's version, the agent's name and every setting of a run's `setup`, as JSON holds them."""
    values = {"rlkit": __version__, "agent": setup.agent_name} | without_secrets(setup.config())
    if setup.dataset:
        values["dataset"] = setup.dataset.fingerprint  # so that moving the file changes nothing, and editing it does
    return json.loads(json.dumps(values))


def describe_changes(before: Mapping[str, object], now: Mapping[str, object]) -> str:
    """Returns a phrase that names the values in `now` that were different `before`. It is empty if there are none."""
    changes = []
    for key, value in now.items():
        if key not in before:
            changes.append(f"{key} is new")
        elif before[key] != value:
            changes.append(f"{key} was {before[key]} and is {value}")
    if len(changes) > _MOST_NAMED:
        changes = [*changes[:_MOST_NAMED], f"and {len(changes) - _MOST_NAMED} more"]
    return "; ".join(changes)
