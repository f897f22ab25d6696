"""Finds out what kind of game a PettingZoo environment is, from a few random ones, and which settings suit that."""

from __future__ import annotations

import contextlib
import math
import pickle
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from rlkit.envs.game_batch import Game, GameBatch
from rlkit.envs.opponents import RandomOpponent, Turn
from rlkit.envs.source import EnvSource
from rlkit.spaces.observations import Encoder, Space

_MOVES = 1000
_LARGEST_BOARD = 19  # cells on a side
_EVALUATION_GAMES = 100
# Self-play circles around an equilibrium. The magnet damps that, and the barrier keeps every move within reach.
_REGULARISED = {"magnet": 0.7, "log_barrier": "linear:0.06,0.02,100%", "entropy": 0.0, "pool_share": 0.0}


class GameKind(NamedTuple):
    """This says whether a game's players are rivals, and whether one may not know all that the next move depends on."""

    is_competitive: bool
    is_hidden: bool


class _Move(NamedTuple):
    seen: bytes  # the mover's seat, observation and action
    led_to: bytes  # the rewards, and what the next mover saw
    returns: list[float]


def kind_of_game(source: EnvSource) -> GameKind:
    """Plays a few random games of a turn-based or a simultaneous game.

    Players who take turns are rivals unless they are all paid alike. Chance counts as hidden information, unless the
    environment's `metadata["hidden_information"]` says otherwise.
    """
    with _one_game(source) as game:
        moves = list(_random_moves(game))
        declared = getattr(game.team.unwrapped, "metadata", {}).get("hidden_information")
    is_paid = any(any(move.returns) for move in moves)
    are_partners = is_paid and all(len(set(move.returns)) == 1 for move in moves)
    are_rivals = len(game.players) > 1 and not are_partners
    is_competitive = are_rivals if source.wrapping.competitive is None else source.wrapping.competitive
    if declared is not None:
        return GameKind(is_competitive, bool(declared))
    sequels: dict[bytes, bytes] = {}
    is_hidden = any(sequels.setdefault(move.seen, move.led_to) != move.led_to for move in moves)
    return GameKind(is_competitive, is_hidden or source.game == "simultaneous")


def is_zero_sum(source: EnvSource) -> bool:
    """Says whether random play of a simultaneous game pays some players only what others lose."""
    is_paid = False
    with _one_game(source) as game:
        for move in _random_moves(game):
            if not math.isclose(sum(move.returns), 0, abs_tol=1e-6 * max(map(abs, move.returns))):
                return False
            is_paid = is_paid or any(move.returns)
    return is_paid


def has_discrete_moves(actions: Space) -> bool:
    """Says whether an action space has only discrete choices, as a magnet and a barrier need."""
    return actions["kind"] in ("discrete", "multi_discrete", "multi_binary")


def settings_for_game(kind: GameKind, encoder: Encoder, actions: Space, known: Collection[str]) -> dict[str, Any]:
    """Returns the defaults for a game, of a run and of an agent that has the `known` settings."""
    settings: dict[str, Any] = {"competitive": kind.is_competitive, "agent_id": True}
    if 0 < encoder.image_side <= _LARGEST_BOARD:
        settings["cnn"] = "board"
    if kind.is_competitive:
        settings["eval_episodes"] = _EVALUATION_GAMES
    if kind.is_competitive and kind.is_hidden:
        # An equilibrium mixes its moves, and a best response to past policies would lead away from it.
        settings |= {"eval_stochastic": True}
        if {"magnet", "log_barrier"}.issubset(known) and has_discrete_moves(actions):
            settings |= _REGULARISED
    return settings


@contextlib.contextmanager
def _one_game(source: EnvSource) -> Iterator[Game]:
    with contextlib.closing(source.make_batch(1, 0)) as batch:
        assert isinstance(batch, GameBatch)
        yield batch.games[0]


def _random_moves(game: Game) -> Iterator[_Move]:
    """Yields the first moves of random games. A game's start counts as a move that everyone has seen."""
    player, seats, turn = RandomOpponent(game.action_space), range(len(game.players)), None
    for number in range(_MOVES):
        seen, before = b"", [0.0] * len(seats)
        if turn is None:
            game.reset(seed=number)
            player.begin(0, number)
        else:
            (action,) = player.moves([turn])
            seen, before = pickle.dumps((turn.seat, turn.observation, action)), list(game.returns)
            game.move(action)
        mover = None if all(map(game.ending, seats)) else game.mover()
        turn = None if mover is None else Turn(0, mover, *game.look(mover))
        rewards = [now - was for now, was in zip(game.returns, before)]
        yield _Move(seen, pickle.dumps((rewards, turn and turn.observation)), list(game.returns))
