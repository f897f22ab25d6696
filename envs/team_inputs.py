"""The entries that rlkit adds to the observation of an agent in a team. It needs no Gymnasium."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

AGENT_ID = "rlkit/agent_id"  # the agent's place in `possible_agents`
GLOBAL_STATE = "rlkit/global_state"  # the environment's `state()`, which only a value function reads
OWN = "rlkit/observation"  # holds an observation that is no Dict itself


def extended(observation: Any, entries: dict[str, Any]) -> Any:
    """Returns an observation, or its space, as a dict that also has `entries`. Without any, it stays as it is."""
    if not entries:
        return observation
    return {**observation, **entries} if isinstance(observation, Mapping) else {OWN: observation, **entries}


def own_path(path: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns the keys that lead to an array in the observation as the environment gives it."""
    return path[1:] if path[:1] == (OWN,) else path
