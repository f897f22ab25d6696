"""The acting model: what the rest of rlkit uses to act. `Policy` is the face that it shows to users."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from rlkit.envs.masks import KEY, MaskEntry, find_entry, mask_width
from rlkit.envs.team_inputs import GLOBAL_STATE, OWN
from rlkit.errors import SpaceError
from rlkit.networks.numpy_backend import KerasBinder, NumpyNetwork
from rlkit.policy.spec import PolicySpec
from rlkit.policy.team import AgentIds
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.leaves import entry_values
from rlkit.spaces.observations import Arrays, Encoder, Origins, Space
from rlkit.spaces.picking import Picking


class ActingModel(NumpyNetwork):
    """An acting model is a network in NumPy, together with the encoders of its observations and actions.

    It keeps no recurrent state and no random generator, so any number of users can share one.

    Args:
        spec: Its spaces, network and head.
        bind_keras: Makes the forward pass of a user's Keras torso, if the network has one.
        parameters: The array of another model, to share its weights.

    Attributes:
        run: A function from encoded observations and a recurrent state to the outputs that the head needs, and the
            next state.
        run_all: The same for all outputs, such as `value`.
        reward_scale: The factor on the rewards that its values learnt from, or None if that is not known.
        picking: What ties its actions to the rows of a set, if they pick one.
        max_rows: The rows of each set that an export takes, if the user has said.
    """

    def __init__(
        self, spec: PolicySpec, bind_keras: KerasBinder | None = None, parameters: np.ndarray | None = None
    ) -> None:
        self.spec, self.head = spec, spec.head
        self.set_origin(spec.reading.obs_origin)
        self.action_encoder = action_encoder_for(spec.action_space)
        super().__init__(spec.network, self.encoder.inputs, bind_keras, parameters)
        self.picking = Picking.of(self.encoder, spec.action_space, spec.reading)
        self.max_rows: int | None = None
        self._resized: dict[int, ActingModel] = {}
        self.run = self.runner(spec.head.needs)
        self.run_all = self.runner(spec.network.outputs)
        self.reward_scale: float | None = None
        self.describe_run(spec.agent, spec.env)

    def set_origin(self, origins: Origins) -> None:
        """Makes the encoder, which subtracts these `origins` from observations."""
        reading = dataclasses.replace(self.spec.reading, obs_origin=dict(origins))
        self.spec = spec = dataclasses.replace(self.spec, reading=reading)
        self.encoder = Encoder(_as_the_policy_sees(spec.observation_space), reading)

    def describe_run(self, agent: str, env: dict[str, Any]) -> None:
        """Records the agent's name and its environment, which says how masks and a team's agents are found."""
        self.spec = spec = dataclasses.replace(self.spec, agent=agent, env=env)
        self.agent_ids = AgentIds(env)
        self.mask_entry: MaskEntry | None = None
        finds_masks = env.get("wrapping", {}).get("find_masks", True) and mask_width(spec.action_space) > 0
        self._observes_masks = finds_masks and KEY in spec.observation_space.get("keys", ())
        if self._observes_masks:
            self.mask_entry = find_entry(spec.observation_space, spec.action_space, bool(env.get("stacked")))

    def encode(self, observations: Any, masks: Any, encoder: Encoder | None = None) -> tuple[Arrays, np.ndarray | None]:
        """Returns the network's inputs [N, ...] and the legal actions [N, width], from what a user passed.

        Args:
            observations: A list of N observations, or a batch as a vector environment gives it.
            masks: N action masks. With None, they are read from the observations, if those have such an entry.
            encoder: Another encoder than the policy's own, such as one that reads a critic's entries too.
        """
        try:
            inputs = (encoder or self.encoder)(observations)
            if masks is None and self.mask_entry:
                masks = self.mask_entry.read_batch(observations)
            legal = self.action_encoder.masks(masks)
            return self.picking(inputs, legal, must_act=False) if self.picking else (inputs, legal)
        except SpaceError as error:
            team = " for each agent, in a dict" if self.agent_ids else ""
            raise SpaceError(f"The {error}. Pass it as make_env() gives it{team}, and a batch to act_batch.") from None

    def fitted_to(self, observations: Any, masks: Any) -> ActingModel:
        """Returns the model with as many actions as these `observations` or `masks` have, if it picks from a set."""
        if not self.picking:
            return self
        try:
            if masks is None and self.mask_entry:
                masks = entry_values((KEY,), observations)
            if masks is not None and masks[0] is not None:
                return self.with_actions(len(masks[0]))
            return self.with_actions(self.picking.actions_for(observations))
        except (SpaceError, LookupError, TypeError):  # which `encode` explains
            return self

    def with_actions(self, count: int) -> ActingModel:
        """Returns a model that shares these weights, and picks from a set of another size with `count` actions."""
        if not self.picking or count == self.action_encoder.width:
            return self
        if count not in self._resized:
            spec = self.spec.with_actions(count, self.picking.extra)
            self._resized[count] = ActingModel(spec, self.bind_keras, self.parameters)
        self._resized[count].statistics = self.statistics
        return self._resized[count]

    def check_mask(self, observation: Any, mask: Any) -> None:
        """Refuses a mask that training must not act under: an entry that is none, or one with no legal action."""
        if mask is None and self._observes_masks:
            mask = self.mask_entry.read(observation) if self.mask_entry else None
            if mask is None:
                raise SpaceError(
                    f"The observation's entry {KEY} must have {mask_width(self.spec.action_space)} flags, each 0 or 1. "
                    "Fix it, pass the mask itself, or rename the entry if it is no mask."
                )
        try:
            legal = self.action_encoder.masks(None if mask is None else [mask], must_act=True)
            if self.picking:
                self.picking.legal_in([observation], legal)
        except SpaceError as error:
            raise SpaceError(f"The {error}.") from None

    def __getstate__(self) -> tuple[Any, ...]:
        return self.spec, self.bind_keras, self.parameters, self.statistics, self.reward_scale

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        spec, bind_keras, parameters, statistics, reward_scale = state
        ActingModel.__init__(self, spec, bind_keras)
        self.parameters[:], self.statistics, self.reward_scale = parameters, statistics, reward_scale


def _as_the_policy_sees(space: Space) -> Space:
    """Unwraps an observation that was put in a Dict only to carry a team's global state, which no policy gets."""
    if set(space.get("keys", ())) == {OWN, GLOBAL_STATE}:
        return dict(space["spaces"][space["keys"].index(OWN)])
    return space
