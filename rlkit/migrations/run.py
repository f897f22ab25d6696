"""Migrates `run.json`, the description of a run."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from rlkit.migrations.policy import migrate_env
from rlkit.system.secrets import secrets_in

FORMAT = 3
_LAMBDA = "environment"  # the `env_name` of a lambda, which tells nothing


def migrate(description: dict[str, Any], has_saved_a_policy: bool) -> dict[str, Any]:
    """Returns the description in today's format.

    Args:
        description: The content of the file.
        has_saved_a_policy: Whether the folder holds `last.safetensors`, which is written with each checkpoint.
    """
    if description["format"] < 3:
        missing: dict[str, Any] = {
            "id": hashlib.sha256(json.dumps(description).encode()).hexdigest()[:32],
            "checkpointed": has_saved_a_policy,
            "earlier_envs": [],
            "origins": {},
            "secrets": secrets_in(description["env"]),
            "if_endless": None,
            "thins_evaluations": False,
        }
        env, name = description["env"], description.get("env_name", _LAMBDA)
        description = missing | description | {"format": 3, "env": migrate_env(env, description)}
        description.pop("env_name", None)
        description["trackers"] = {tracker: {"id": x} for tracker, x in description.get("trackers", {}).items()}
        if not env["id"] and name != _LAMBDA:
            description["env"]["name"] = name
        description["earlier_envs"] = [
            stage | {"env": migrate_env(stage["env"], description), "new_env": True}
            for stage in description["earlier_envs"]
        ]
    return description
