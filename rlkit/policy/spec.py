"""A policy's specification is what its file stores beside the weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rlkit.networks.description import Network
from rlkit.policy.heads import Head
from rlkit.spaces.observations import Origins, Space


@dataclass(frozen=True)
class PolicySpec:
    """A policy specification is all of a policy but its weights and statistics.

    Args:
        agent: The name of the agent that trained it.
        observation_space: The description of one environment's observation space.
        action_space: That of its action space.
        obs_keys: The entries of a Dict observation that it reads. Empty means all.
        image_layout: How the axes of images are read, as in the setting of that name.
        network: The description of the network that acts.
        head: How that network's outputs become actions.
        env: The environment, as `EnvSource.describe` gives it. It is empty outside a run.
        obs_origin: What is subtracted from observations before they are cast, as in the setting of that name.
    """

    agent: str
    observation_space: Space
    action_space: Space
    obs_keys: tuple[str, ...]
    image_layout: str
    network: Network
    head: Head
    env: dict[str, Any] = field(default_factory=dict)
    obs_origin: Origins = field(default_factory=dict)
