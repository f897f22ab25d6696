"""A policy's specification is what its file stores beside the weights."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from rlkit.envs.masks import KEY as MASK
from rlkit.networks.description import Network
from rlkit.networks.layers import Slots
from rlkit.policy.heads import Head
from rlkit.spaces.observations import Encoder, Space
from rlkit.spaces.settings import Reading


@dataclass(frozen=True)
class PolicySpec:
    """A policy specification is all of a policy but its weights and statistics.

    Args:
        agent: The name of the agent that trained it.
        observation_space: The description of one environment's observation space.
        action_space: That of its action space.
        reading: Which entries of an observation it reads, and how.
        network: The description of the network that acts.
        head: How that network's outputs become actions.
        env: The environment, as `EnvSource.describe` gives it. It is empty outside a run.
    """

    agent: str
    observation_space: Space
    action_space: Space
    reading: Reading
    network: Network
    head: Head
    env: dict[str, Any] = field(default_factory=dict)

    def encoder(self, for_critic: bool = False) -> Encoder:
        """Returns the encoder of its observations. `for_critic` adds what only a critic reads."""
        return Encoder(self.observation_space, self.reading, for_critic)

    def with_actions(self, count: int, extra: int) -> PolicySpec:
        """Returns the same policy with `count` actions, of which all but the `extra` ones pick a row of a set."""
        layers = [replace(x, count=count - extra) if isinstance(x, Slots) else x for x in self.network.layers]
        observed = self.observation_space
        if MASK in observed.get("keys", ()):
            mask = {"kind": "multi_binary", "shape": [count], "dtype": "int8"}
            parts = [mask if key == MASK else part for key, part in zip(observed["keys"], observed["spaces"])]
            observed = observed | {"spaces": parts}
        return replace(
            self,
            observation_space=observed,
            action_space=self.action_space | {"sizes": [count]},
            reading=replace(self.reading, extra_actions=extra),
            network=Network(self.network.inputs, layers, self.network.outputs),
        )
