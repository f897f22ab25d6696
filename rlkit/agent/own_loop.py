"""The user's own loop, in which the user steps one environment in the place of a `Collector`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.goals import GoalTap
from rlkit.envs.infos import ListInfos
from rlkit.envs.team_inputs import GLOBAL_STATE
from rlkit.errors import SpaceError
from rlkit.experience.collector import Recorder, moment, read_info, to_rewards
from rlkit.experience.hindsight.steps import to_record
from rlkit.experience.rollout import EXTRAS, Rollout
from rlkit.policy.exploration import Actor, Exploration, Greedy
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import NestedActions
from rlkit.spaces.left_out import ConstantTexts
from rlkit.spaces.observations import Arrays, Encoder
from rlkit.spaces.origins import find_origin

_WORKER = -1  # the number that its rollouts carry, apart from any worker's
_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class _Seen(NamedTuple):
    """This is an encoded observation with its mask, as a batch of one."""

    inputs: Arrays
    masks: np.ndarray | None

    def shows(self, inputs: Arrays) -> bool:
        return all(np.array_equal(array, inputs[name]) for name, array in self.inputs.items())


class _Acted(NamedTuple):
    obs: Any  # the caller's own object, which the environment may since have overwritten
    seen: _Seen
    encoded: np.ndarray  # the action as it was drawn, before it was clipped to the bounds
    action: Any  # a copy of what the caller got


class OwnLoop:
    """An own loop turns a user's calls of `act` and `observe` into rollouts, with the collector's `Recorder`.

    Calls of `act` that no `observe` follows, as in an evaluation, leave no trace in the rollouts.

    Args:
        model: The policy's model.
        exploration: How actions are chosen.
        length: The steps in a rollout.
        seed: The seed of the exploration.
        step_info: The entries of each step's `info` that go into the record.
        tap: For hindsight, what notes the steps of the user's environment.
        finds_origin: Whether the first observation sets the model's origin.
    """

    def __init__(
        self,
        model: ActingModel,
        exploration: Exploration,
        length: int,
        seed: int,
        step_info: Sequence[str] = (),
        tap: GoalTap | None = None,
        finds_origin: bool = False,
    ) -> None:
        self._model, self._exploration, self._length, self._step_info = model, exploration, length, step_info
        self._actor, self._tap = Actor(model, 1, seed), tap
        self._recorder = Recorder(1, _WORKER)
        self._finds_origin = finds_origin
        self._critics_encoder: Encoder | None = None
        self._texts = ConstantTexts(model.encoder)
        self._state = model.initial_state(1)  # after the steps observed
        self._acted: _Acted | None = None
        self._expected: _Seen | None = None  # what the next step starts from, within an episode

    def act(self, obs: Any, mask: Any, deterministic: bool, step: int) -> Any:
        """Carries out `Agent.act` at the global `step`."""
        actor, seen = self._actor, self._encode(obs, mask)
        self._model.check_mask(obs, mask)
        if not deterministic:
            # The state from which `observe` would record this step, whatever was acted on in between.
            goes_on = self._state is None or self._expected is None or self._expected.shows(seen.inputs)
            actor.state = self._state if goes_on else self._model.initial_state(1)
        encoded = (Greedy() if deterministic else self._exploration).choose(actor, *seen, step)
        action = actor.action_encoder.decode(encoded)[0]
        self._acted = _Acted(obs, seen, encoded, copy.deepcopy(action))
        return action

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        next_mask: Any,
        info: dict[str, Any] | None,
    ) -> Rollout | None:
        """Carries out `Agent.observe`, and returns a rollout when one is full."""
        if GLOBAL_STATE in self._model.spec.observation_space.get("keys", ()):
            raise SpaceError("This agent learns from a team's global_state, which observe cannot take. Resume its run.")
        after = self._encode(next_obs, next_mask)
        inputs, masks = self._as_seen(obs, next_obs), None
        if self._model.picking:
            inputs, masks = self._model.picking(inputs, None, must_act=False)
        try:
            self._texts.check([obs, next_obs])
            outcome = {"reward": to_rewards([reward])} | read_info(ListInfos([info or {}]), self._step_info, _YES)
        except SpaceError as error:
            raise SpaceError(f"The {error}.") from None
        outcome["action"] = self._model.action_encoder.encode(action)[None]
        if self._tap and self._tap.observation is next_obs:  # otherwise this step was taken elsewhere
            outcome |= to_record(self._tap.notes)
        if self._expected and self._expected.shows(inputs):
            masks = self._expected.masks
        elif self._expected:  # the user reset the environment in mid-episode, which counts as a truncation
            self._end_episode(self._expected, terminated=False)
        if self._acted and self._acted.seen.shows(inputs):
            if self._acted.seen.masks is not None:
                masks = self._acted.seen.masks
            if self._is_same(action, self._acted.action):
                outcome["action"] = self._acted.encoded
        before = moment(inputs, masks, self._state)
        if self._state is not None or self._exploration.recorded:
            outputs, self._state = self._model.run(inputs, self._state)
            if self._exploration.recorded:
                outcome |= {EXTRAS + name: array for name, array in outputs.items()}
        self._recorder.add(before, outcome)
        self._acted, self._expected = None, after
        if terminated or truncated:
            self._end_episode(after, terminated)
        self._actor.state = self._state
        return self._recorder.take(moment(*after, self._state)) if len(self._recorder) == self._length else None

    def _is_same(self, action: Any, other: Any) -> bool:
        encoder = self._model.action_encoder
        if isinstance(encoder, NestedActions):
            return np.array_equal(encoder.encode(action), encoder.encode(other))
        return np.array_equal(action, other)

    def _as_seen(self, obs: Any, next_obs: Any) -> Arrays:
        """Returns `obs` as it was before the step, even if the environment writes each one into the same arrays."""
        if self._acted and obs is self._acted.obs:
            return self._acted.seen.inputs
        if self._expected and obs is next_obs and isinstance(obs, np.ndarray | dict | list):
            return self._expected.inputs
        return self._encode(obs, None).inputs

    def _end_episode(self, final: _Seen, terminated: bool) -> None:
        if len(self._recorder):
            self._recorder.end(_YES, _YES if terminated else _NO, _YES, moment(*final, self._state))
        else:  # its last step has already left in a rollout
            self._recorder.starting = _YES
        self._actor.reset(_YES)
        self._state, self._expected = self._model.initial_state(1), None

    def _encode(self, obs: Any, mask: Any) -> _Seen:
        if self._finds_origin:
            self._finds_origin = False
            self._model.set_origin(find_origin(self._model.encoder, [obs]))
        if self._critics_encoder is None and self._model.spec.reading.critic_keys:
            self._critics_encoder = self._model.spec.encoder(for_critic=True)
        return _Seen(*self._model.encode([obs], None if mask is None else [mask], self._critics_encoder))
