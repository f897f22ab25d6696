"""One encoder for an actor and its critics: of images, as in DrQ-v2 (Yarats et al., 2022), or of the history."""

from __future__ import annotations

import dataclasses
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config.groups import pick
from rlkit.errors import SettingError
from rlkit.learner.batches import Transitions
from rlkit.networks.keras_backend import Tensors
from rlkit.networks.layers import Layer
from rlkit.networks.settings import TorsoSettings
from rlkit.networks.torsos import describe_encoder, describe_torso
from rlkit.system.backend import tf


class SharedEncoder:
    """The shared encoder is the network `encoder`, which only the critics' loss trains.

    Under the setting `shared_encoder`, actor and critics read its `features` in place of the images. Under `memory`,
    it is the torso with its GRU, and so holds all the recurrent state. Without either setting it changes nothing.

    Args:
        agent: The agent that is being built.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._network: Any = None
        self.scopes: tuple[str, ...] = ()
        self.inputs: dict[str, tuple[int, ...]] = {}  # for `Agent.network`
        s = agent.settings
        torso = pick(TorsoSettings, s)
        if getattr(s, "memory", None) == "gru":
            plain = dataclasses.replace(torso, hidden=None, blocks=0)  # those are for the actor and the critics
            layers = describe_torso(
                plain, agent.encoder, agent.keras_torso, widths=(s.memory_size,), memory=s.added_gru
            )
        elif getattr(s, "shared_encoder", False):
            if not agent.encoder.image_side or s.layers or agent.keras_torso:
                raise SettingError("shared_encoder needs images and the default torso. Leave it out.")
            layers = describe_encoder(torso, agent.encoder)
        else:
            return
        self._network = agent.networks.get("encoder") or agent.network("encoder", layers, {"features": layers[-1].name})
        self.scopes, self.inputs = ("encoder",), {"features": self._network.network.shapes[layers[-1].name]}

    def torso(self, **choices: Any) -> list[Layer]:
        """Returns the agent's torso from the features on. The `choices` are those of `Agent.torso`."""
        if self._network:
            choices["encoded"] = True
        return self._agent.torso(**choices)

    def __call__(self, obs: Tensors) -> Tensors:
        """Returns the observations with their features, through which no gradient flows."""
        return obs | {"features": tf.stop_gradient(self._network(obs)["features"])} if self._network else obs

    def for_critics(self, batch: Transitions) -> Transitions:
        """Returns the batch with features. A gradient flows through those of `obs` alone."""
        if self._network is None:
            return batch
        return batch._replace(obs=batch.obs | self._network(batch.obs, training=True), next_obs=self(batch.next_obs))
