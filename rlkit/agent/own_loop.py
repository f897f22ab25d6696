"""Makes rollouts from the single steps of a user's own loop, as a Worker does from a batch."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.team_inputs import GLOBAL_STATE
from rlkit.errors import SpaceError
from rlkit.experience.rollout import Recorder, Rollout, to_rewards
from rlkit.policy.exploration import Actor, Exploration, Greedy
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import NestedActions
from rlkit.spaces.observations import Arrays


class _Acted(NamedTuple):
    obs: Any  # the caller's own object, which the environment may since have overwritten
    inputs: Arrays
    masks: np.ndarray | None
    codes: np.ndarray
    action: Any


class OwnLoop:
    """Calls of `act` that no `observe` follows, as in an evaluation, leave no trace in the rollouts."""

    def __init__(self, policy: Policy, exploration: Exploration, length: int, seed: int) -> None:
        self._policy, self._exploration, self._length = policy, exploration, length
        self._actor = Actor(policy, 1, seed)
        self._nested = isinstance(policy._codec, NestedActions)
        self._recorder = Recorder(source=-1)
        self._state = policy._model.initial_state(1)  # after the steps observed
        self._acted: _Acted | None = None
        self._expected: tuple[Arrays, Any] | None = None  # the next observation and mask, within an episode

    def act(self, obs: Any, mask: Any, deterministic: bool, step: int) -> Any:
        actor = self._actor
        inputs, masks = self._encode(obs, mask)
        if not deterministic and self._state is not None:
            # The state from which `observe` would record this step, whatever was acted on in between.
            goes_on = self._expected is None or _equal(inputs, self._expected[0])
            actor.state = self._state.copy() if goes_on else self._policy._model.initial_state(1)
        codes = (Greedy() if deterministic else self._exploration).choose(actor, inputs, masks, step)
        action = actor.codec.decode(codes)[0]
        self._acted = _Acted(obs, inputs, masks, codes, copy.deepcopy(action) if self._nested else np.array(action))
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
    ) -> Rollout | None:
        """Records a step, and gives a rollout when one is full."""
        recorder = self._recorder
        if GLOBAL_STATE in self._policy._spec.observation_space.get("keys", ()):
            raise SpaceError("This agent learns from a team's global_state, which observe cannot take. Resume its run.")
        following = self._encode(next_obs, next_mask)
        inputs, masks = self._as_seen(obs, next_obs), None
        try:
            rewards = to_rewards([reward])
        except SpaceError as error:
            raise SpaceError(f"The {error}.") from None
        codes = self._actor.codec.encode(action)[None]
        if self._expected and _equal(inputs, self._expected[0]):
            masks = self._expected[1]
        elif self._expected:
            self._abandon_episode(*self._expected)
        if self._acted and _equal(inputs, self._acted.inputs):
            masks = masks if self._acted.masks is None else self._acted.masks
            # The code as it was drawn, before it was clipped to the bounds.
            codes = self._acted.codes if self._is_same(action, self._acted.action) else codes
        if not len(recorder):
            recorder.begin(self._state)
        outputs: Arrays = {}
        if self._state is not None or self._exploration.recorded:
            outputs, self._state = self._policy._run(inputs, self._state)
        recorder.add(inputs, masks, codes, rewards, outputs if self._exploration.recorded else {})
        self._acted, self._expected = None, following
        if terminated or truncated:
            recorder.end(0, "terminated" if terminated else "truncated", *following, self._state)
            self._start_episode()
        self._actor.state = self._state
        return recorder.take(*following) if len(recorder) == self._length else None

    def _is_same(self, action: Any, other: Any) -> bool:
        return np.array_equal(*map(self._actor.codec.encode, (action, other)) if self._nested else (action, other))

    def _as_seen(self, obs: Any, next_obs: Any) -> Arrays:
        """`obs` as it was before the step, even if the environment writes each observation into the same arrays."""
        if self._acted and obs is self._acted.obs:
            return self._acted.inputs
        if self._expected and obs is next_obs and isinstance(obs, np.ndarray | dict | list):
            return self._expected[0]
        return self._encode(obs, None)[0]

    def _abandon_episode(self, inputs: Arrays, masks: Any) -> None:
        """The user reset the environment in mid-episode, which counts as a truncation."""
        if len(self._recorder):
            self._recorder.end(0, "truncated", inputs, masks, self._state)
        else:
            self._recorder.continues = False
        self._start_episode()

    def _start_episode(self) -> None:
        self._actor.reset(0)
        self._state, self._expected = self._policy._model.initial_state(1), None

    def _encode(self, obs: Any, mask: Any) -> tuple[Arrays, np.ndarray | None]:
        return self._policy._encode([obs], None if mask is None else [mask])


def _equal(these: Arrays, those: Arrays) -> bool:
    return all(np.array_equal(array, those[name]) for name, array in these.items())
