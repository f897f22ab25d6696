"""The specification of a policy, which its file stores beside the weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rlkit.networks.description import Network
from rlkit.policy.heads import Head
from rlkit.spaces.observations import Space


def _outside_a_run() -> dict[str, Any]:
    """The record of a policy from the user's own loop: no environment, and a new run's ways of handling one."""
    return {"wrapping": {"atari_start": "noops_first", "find_masks": True, "seeding": "auto"}}


@dataclass(frozen=True)
class PolicySpec:
    """A policy's spaces, network and head: everything but its weights and statistics."""

    agent: str
    observation_space: Space
    action_space: Space
    obs_keys: tuple[str, ...]
    image_layout: str
    network: Network
    head: Head
    env: dict[str, Any] = field(default_factory=_outside_a_run)  # as `EnvSource.describe` gives it
