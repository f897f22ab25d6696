"""The specification of a policy, which its file stores beside the weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rlkit.networks.description import Network
from rlkit.policy.heads import Head
from rlkit.spaces.observations import Space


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
    env: dict[str, Any] = field(default_factory=dict)  # as `EnvSource.describe` gives it; empty outside a run
