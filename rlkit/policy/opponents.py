"""Policies as opponents in a game, and self-play against the present policy and its past snapshots."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.envs.opponents import Opponent, Turn, masks_of
from rlkit.envs.team_inputs import AGENT_ID, extended
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import DiscreteActions
from rlkit.spaces.observations import Arrays

_MOST_SNAPSHOTS = 10
_FIRST_PERIOD = 2048  # steps between two snapshots
_STRAYS = 0.3  # of a past policy's moves, so that the learner meets positions that self-play has left behind


class PolicyOpponent(Opponent):
    """This opponent is a policy's `model`, which samples its moves with a `seed` if it is `stochastic`.

    A share of its discrete moves may be `strays`, which are uniformly random.
    """

    def __init__(self, model: ActingModel, stochastic: bool, seed: int, strays: float = 0.0) -> None:
        self._strays = strays
        self.model, self._stochastic, self._rng = model, stochastic, np.random.default_rng(seed)
        self._states: dict[str, dict[str, np.ndarray]] = {}  # the recurrent state, by copy and then by seat

    def begin(self, game: int, seed: int) -> None:
        self._states.pop(str(game), None)

    def moves(self, turns: Sequence[Turn]) -> Sequence[Any]:
        model = self.model
        observations = [turn.observation for turn in turns]
        if model.agent_ids.identified:
            observations = [extended(turn.observation, {AGENT_ID: turn.seat}) for turn in turns]
        inputs, masks = model.encode(observations, masks_of(turns))
        if (state := model.initial_state(len(turns))) is not None:
            for row, turn in enumerate(turns):
                state[row] = self._states.setdefault(str(turn.game), {}).get(str(turn.seat), 0)
        outputs, after = model.run(inputs, state)
        for turn, own in zip(turns, () if after is None else after):
            self._states[str(turn.game)][str(turn.seat)] = own
        encoder, head = model.action_encoder, model.head
        chosen = (
            head.sample(encoder, outputs, masks, self._rng) if self._stochastic else head.best(encoder, outputs, masks)
        )
        if self._strays and isinstance(encoder, DiscreteActions):
            random = encoder.best(self._rng.random((len(turns), encoder.width)), masks)
            chosen = np.where(self._rng.random((len(turns), 1)) < self._strays, random, chosen)
        return list(encoder.decode(chosen))

    def get_state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "states": self._states}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self._states = state["rng"], state["states"]


class Snapshot(NamedTuple):
    """A snapshot is what a policy's weights and statistics were at a `step`."""

    step: int
    parameters: np.ndarray
    statistics: Arrays

    def load_into(self, model: ActingModel) -> None:
        model.parameters[:], model.statistics = self.parameters, self.statistics


class SnapshotPool:
    """The pool holds up to ten snapshots, spread evenly over a run, of which the first is the untrained policy.

    Attributes:
        snapshots: The snapshots, oldest first.
        ratings: The Elo rating of each that has been rated, by its step.
    """

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []
        self.ratings: dict[int, float] = {}
        self._period = _FIRST_PERIOD

    def rival(self, model: ActingModel, step: int) -> Snapshot:
        """Takes a snapshot of the `model` if one is due, and returns the one to play in the rollout from `step` on."""
        if not self.snapshots or step >= self.snapshots[-1].step + self._period:
            self.snapshots.append(Snapshot(step, model.parameters.copy(), model.statistics))
            if len(self.snapshots) > _MOST_SNAPSHOTS:
                self.snapshots, self._period = self.snapshots[::2], 2 * self._period
        return self.snapshots[derive_seed(step) % len(self.snapshots)]

    def get_state(self) -> dict[str, Any]:
        ratings = [self.ratings.get(snapshot.step) for snapshot in self.snapshots]
        return {"snapshots": [each._asdict() for each in self.snapshots], "ratings": ratings, "period": self._period}

    def set_state(self, state: dict[str, Any]) -> None:
        self.snapshots, self._period = [Snapshot(**each) for each in state["snapshots"]], state["period"]
        self.ratings = {x.step: rating for x, rating in zip(self.snapshots, state["ratings"]) if rating is not None}


class SelfPlay(Opponent):
    """In self-play, each game's other seats go to the present policy, or to a past snapshot.

    Args:
        model: The present policy's model.
        pool_share: The share of the games that go to the snapshot.
        seed: The seed of the sampled moves.
    """

    def __init__(self, model: ActingModel, pool_share: float, seed: int) -> None:
        self._present = PolicyOpponent(model, True, derive_seed(seed, 0))
        self._past = PolicyOpponent(copy.deepcopy(model), True, derive_seed(seed, 1), _STRAYS)
        self._pool_share = pool_share
        self._meets_past: dict[int, bool] = {}  # by copy

    def face(self, rival: Snapshot) -> None:
        """Makes a snapshot the past policy, in the games under way too."""
        rival.load_into(self._past.model)

    def begin(self, game: int, seed: int) -> None:
        self._meets_past[game] = (seed * 0.6180339887) % 1 < self._pool_share  # evenly, and apart from the seat
        self._present.begin(game, seed)
        self._past.begin(game, seed)

    def moves(self, turns: Sequence[Turn]) -> Sequence[Any]:
        moves: dict[int, Any] = {}
        for opponent, is_past in ((self._present, False), (self._past, True)):
            if own := [turn for turn in turns if self._meets_past[turn.game] == is_past]:
                moves.update(zip((turn.game for turn in own), opponent.moves(own)))
        return [moves[turn.game] for turn in turns]

    def get_state(self) -> dict[str, Any]:
        return {"present": self._present.get_state(), "past": self._past.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._present.set_state(state["present"])
        self._past.set_state(state["past"])
