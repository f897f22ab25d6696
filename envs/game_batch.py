"""A batch of games, in each of which one seat is the batch's row and an opponent plays the others.

A transition runs from one move of that seat to its next, with all the rewards between. So to the rest of rlkit, a game
is an environment with one agent.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from typing import Any, Literal

import numpy as np

from rlkit.envs.batch import Actions, EnvBatch, LastStep, Step, TeamEpisode, gather_ends
from rlkit.envs.infos import ListInfos
from rlkit.envs.opponents import Opponent, RandomOpponent, Turn, masks_of
from rlkit.envs.packing import pack, unpack
from rlkit.envs.process import reporting_exits
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.team_batch import HoldsTeam, agent_spaces
from rlkit.envs.team_inputs import AGENT_ID, GLOBAL_STATE, extended
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

Ending = Literal["terminated", "truncated"]
OUTCOMES = ("win", "draw", "loss")
_MOST_GAMES_WITHOUT_A_MOVE = 1000


class Game(HoldsTeam):
    """A game is a PettingZoo environment that is played one move at a time. `step` takes the mover's action.

    Args:
        team: The environment as users get it.
        wrapping: The run's settings.
        global_state: Whether the row's observation holds the environment's `state()`.

    Attributes:
        players: The agent in each seat.
        seed: The seed of the episode under way, or without one its number.
        returns: Each seat's rewards so far in that episode.
    """

    def __init__(self, team: Any, wrapping: Wrapping, global_state: bool) -> None:
        self.team, self.players, self.wrapping = team, list(team.possible_agents), wrapping
        self.global_state, self.agent_spaces = global_state, agent_spaces(team, wrapping.agent_id, global_state)
        self.observation_space, self.action_space = self.agent_spaces
        self.seed = -1
        self.returns: list[float] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[None, dict[str, Any]]:
        self.seed = self.seed + 1 if seed is None else seed
        self.returns = [0.0] * len(self.players)
        self.begin(seed)
        return None, {}

    def step(self, action: Any) -> tuple[None, float, bool, bool, dict[str, Any]]:
        self.move(action)
        return None, 0.0, False, False, {}

    def close(self) -> None:
        self.team.close()

    def task_returns(self) -> list[float]:
        """Returns `returns` as they are beneath any wrappers."""
        return self.returns

    @abstractmethod
    def begin(self, seed: int | None) -> None:
        """Starts an episode."""

    @abstractmethod
    def move(self, action: Any) -> None:
        """Makes the mover's move, and adds to `returns`."""

    @abstractmethod
    def mover(self) -> int | None:
        """Returns the seat whose turn it is, or None if the game is over."""

    @abstractmethod
    def look(self, seat: int) -> tuple[Any, Any]:
        """Returns a seat's observation and its mask, or None for that."""

    @abstractmethod
    def info(self, seat: int) -> dict[str, Any]:
        """Returns a seat's info."""

    @abstractmethod
    def ending(self, seat: int) -> Ending | None:
        """Returns how the episode has ended for a seat, or None if it has not. Ask this before `mover`."""


class GameBatch(EnvBatch):
    """A batch with one row for each copy of a game. The row takes each seat in turn, by the episodes' seeds.

    Args:
        copies: A batch of `Game`.

    Attributes:
        opponent: What plays the other seats. Set it before a reset.
        is_competitive: Whether those are rivals. Otherwise they are partners.
    """

    def __init__(self, copies: SequentialBatch) -> None:
        self.copies, self.name, self.num_envs = copies, copies.name, copies.num_envs
        self.games: list[Any] = [env.unwrapped for env in copies.envs]
        first: Game = self.games[0]
        self.observation_space, self.action_space = first.agent_spaces
        self.gives_global_state, self.is_competitive = first.global_state, first.wrapping.competitive is not False
        self.opponent: Opponent = RandomOpponent(self.action_space)
        self._seats, self._lengths = [0] * self.num_envs, [0] * self.num_envs
        self._moves: list[list[Any]] = [[] for _ in self.games]  # of all seats, in the episode under way
        self._turns: dict[int, Turn] = {}  # that each row is to act on
        self._shown: list[Any] = []  # their observations, as the rows get them
        self._episodes: list[TeamEpisode] = []  # that have ended, and are not yet reported

    @property
    def is_simulator(self) -> bool:
        return self.copies.is_simulator

    def reset(self) -> Step:
        self._episodes = []
        for index in range(self.num_envs):
            self._begin(index)
        return self._play_on({})._replace(ends=None)

    def step(self, actions: Actions) -> Step:
        paid = {index: game.returns[self._seats[index]] for index, game in enumerate(self.games)}
        with reporting_exits(self.name, "step()"):
            for index in paid:
                self._lengths[index] += 1
                self._move(index, actions[index])
            step = self._play_on(paid)
        self._episodes = []
        return step

    def close(self) -> None:
        self.copies.close()

    def get_state(self) -> dict[str, Any]:
        if not self.copies.seeds_each_episode:
            return {}
        moves = [pack(self.action_space, own) if own else None for own in self._moves]
        return {"episodes": list(self.copies.episodes), "moves": moves, "opponent": self.opponent.get_state()}

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        if not (self.copies.seeds_each_episode and self.is_simulator):
            return None
        self.copies.episodes = [episode - 1 for episode in state["episodes"]]
        for index, (game, moves) in enumerate(zip(self.games, state["moves"])):
            self._begin(index)
            try:
                for number in range(0 if moves is None else len(moves)):
                    self._lengths[index] += game.mover() == self._seats[index]
                    self._move(index, unpack(self.action_space, moves, number))
            except Exception:  # it ignores its seed, so this is another episode, where the move may be illegal
                return None
            if game.ending(self._seats[index]) or game.mover() != self._seats[index]:
                return None
        self.opponent.set_state(state["opponent"])
        return self._play_on({})

    def _begin(self, index: int) -> None:
        self.copies.next_episode(index)
        game = self.games[index]
        # Each run of as many seeds as there are players has every seat once, and no stride of seeds keeps to one seat.
        block, place = divmod(game.seed, len(game.players))
        self._seats[index] = (place + block.bit_count()) % len(game.players)
        self._moves[index], self._lengths[index] = [], 0
        self.opponent.begin(index, game.seed)

    def _move(self, index: int, action: Any) -> None:
        self._moves[index].append(action if np.isscalar(action) else copy.deepcopy(action))
        self.copies.envs[index].step(action)

    def _play_on(self, paid: dict[int, float]) -> Step:
        """Lets the opponent move until it is each row's turn. `paid` has the return of each that has just moved."""
        rewards: list[float] = [0.0] * self.num_envs
        infos: list[Any] = [None] * self.num_envs
        last_steps: list[LastStep] = []

        def finish_transition(index: int, ending: Ending | None) -> None:
            game, seat = self.games[index], self._seats[index]
            rewards[index], infos[index] = game.returns[seat] - paid.pop(index), game.info(seat)
            if ending == "truncated":
                final = copy.deepcopy(self._seen(Turn(index, seat, *game.look(seat))))
                last_steps.append(LastStep(index, False, final, None))
            elif ending:  # nothing is bootstrapped, and a player that is out may have no observation
                last_steps.append(LastStep(index, True, copy.copy(self._shown[index]), None))

        waiting: Any = range(self.num_envs)
        while waiting:
            others = []
            for index in waiting:
                game = self.games[index]
                for _ in range(_MOST_GAMES_WITHOUT_A_MOVE):
                    ending = game.ending(self._seats[index])
                    if ending is None and (mover := game.mover()) is not None:
                        break
                    if index in paid:
                        finish_transition(index, ending or "terminated")
                    self._end(index)
                else:
                    raise EnvError(f"{self.name}: its games end before anyone moves. Fix its reset().")
                turn = Turn(index, mover, *game.look(mover))
                if mover != self._seats[index]:
                    others.append(turn)
                    continue
                self._turns[index] = turn
                if index in paid:
                    finish_transition(index, None)
            for turn, action in zip(others, self.opponent.moves(others) if others else ()):
                self._move(turn.game, action)
            waiting = [turn.game for turn in others]

        turns, ends = [self._turns[index] for index in range(self.num_envs)], None
        self._shown = [self._seen(turn) for turn in turns]
        if self._episodes:
            last_steps.sort(key=lambda last: last.row)
            ends = gather_ends(self.num_envs, last_steps)._replace(team_episodes=self._episodes)
        return Step(self._shown, rewards, masks_of(turns), ListInfos(infos), ends)

    def _end(self, index: int) -> None:
        """Notes the episode that has ended for a row, even if its seat never moved, and begins the next."""
        game, seat = self.games[index], self._seats[index]
        returns, outcome = game.task_returns(), {}
        if self.is_competitive:
            result = _outcome(game, seat, returns)
            outcome = {name: float(name == result) for name in OUTCOMES}
        self._episodes.append(TeamEpisode(index, returns[seat], self._lengths[index], [dict(game.info(seat))], outcome))
        self._begin(index)

    def _seen(self, turn: Turn) -> Any:
        """Returns a turn's observation with the entries that rlkit adds."""
        game, entries = self.games[turn.game], {}
        if game.wrapping.agent_id:
            entries[AGENT_ID] = turn.seat
        if game.global_state:
            entries[GLOBAL_STATE] = game.read_state()
        return extended(turn.observation, entries)


def _outcome(game: Game, seat: int, returns: list[float]) -> str:
    """Says how an episode has ended for a `seat`. One that is out while others play on has lost, unless it leads."""
    own, others = returns[seat], [other for other in range(len(returns)) if other != seat]
    if all(own > returns[other] for other in others):
        return "win"
    is_eliminated = game.ending(seat) == "terminated" and any(game.ending(other) is None for other in others)
    if is_eliminated or own < max(returns):
        return "loss"
    return "draw" if own == min(returns) else "win"
