"""Migrates `run.json`, the description of a run."""

from __future__ import annotations

from typing import Any

from rlkit.migrations.policy import migrate_env

FORMAT = 3


def migrate(description: dict[str, Any], has_saved_a_policy: bool) -> dict[str, Any]:
    """Returns the description in today's format.

    Args:
        description: The content of the file.
        has_saved_a_policy: Whether the folder holds `last.safetensors`, which is written with each checkpoint.
    """
    if description["format"] < 3:
        missing = {
            "env_name": "environment",  # as for a lambda, whose name tells nothing
            "checkpointed": has_saved_a_policy,
            "earlier_envs": [],
            "trackers": {},
            "origins": {},
        }
        description = missing | description | {"format": 3, "env": migrate_env(description["env"])}
    return description
