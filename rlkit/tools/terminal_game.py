"""A game in the terminal, between a person and a policy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from rlkit.envs.batch import derive_seed
from rlkit.envs.game_batch import OUTCOMES, GameBatch
from rlkit.envs.opponents import RandomOpponent, Turn
from rlkit.envs.source import EnvSource
from rlkit.errors import printable
from rlkit.evaluation.players import model_for
from rlkit.experience.collector import Collector
from rlkit.experience.episodes import Episodes
from rlkit.policy.exploration import Exploration, Greedy
from rlkit.policy.policy import Policy

_VERDICTS = {"win": "The policy wins.", "draw": "It is a draw.", "loss": "You win."}


class _Quit(Exception):
    """The person has left."""


def can_play_in_terminal(source: EnvSource) -> bool:
    """Says whether an environment is a game with Discrete moves that renders as text."""
    with contextlib.closing(source.make_batch(1, 0)) as envs:
        if not (isinstance(envs, GameBatch) and isinstance(envs.action_space, Discrete)):
            return False
        return "ansi" in envs.games[0].team.metadata.get("render_modes", ())


def play_in_terminal(policy: Policy, source: EnvSource, games: int, seed: int, stochastic: bool) -> Episodes:
    """Plays so many `games` against the person, who has the other seats, and returns the policy's results."""
    played: list[Episodes] = []
    with contextlib.closing(source.make_shown_batch("ansi", seed, _show_if_over)) as envs, contextlib.suppress(_Quit):
        assert isinstance(envs, GameBatch)
        envs.opponent = _Person(envs, games)
        model, exploration = model_for(policy, envs, envs.name), Exploration() if stochastic else Greedy()
        collector = Collector(envs, model, exploration, derive_seed(seed, 1))
        while sum(map(len, played)) < games:
            _, ended = collector.collect(1, 0)
            played += [ended] if ended else []
    results = Episodes.join(played)
    results = results.take(np.arange(min(games, len(results))))
    for number in range(len(results) if results.info.keys() >= set(OUTCOMES) else 0):
        print(f"Game {number + 1}:", *(_VERDICTS[name] for name in OUTCOMES if results.info[name][number]))
    return results


class _Person(RandomOpponent):
    """This opponent asks for its moves in so many `games`. A batch starts one more, which is played unseen."""

    def __init__(self, batch: GameBatch, games: int) -> None:
        super().__init__(batch.action_space)
        self._batch, self._games_left = batch, games

    def begin(self, game: int, seed: int) -> None:
        super().begin(game, seed)
        self._games_left -= 1

    def moves(self, turns: Sequence[Turn]) -> list[Any]:
        return super().moves(turns) if self._games_left < 0 else [self._ask(turn) for turn in turns]

    def _ask(self, turn: Turn) -> int:
        game, space = self._batch.games[turn.game], self._batch.action_space
        assert isinstance(space, Discrete)
        legal = (space.start + np.flatnonzero(np.ones(space.n) if turn.mask is None else turn.mask)).tolist()
        name = getattr(game.team.unwrapped, "action_name", None)
        _show(game.team.render())
        _show("Moves: " + ", ".join(f"{move}: {name(move)}" if name else str(move) for move in legal))
        while True:
            try:
                answer = input(printable(f"Your move as {game.players[turn.seat]}, or q to quit: ")).strip()
            except EOFError:
                answer = "q"
            if answer.lower() == "q":
                raise _Quit
            if answer in map(str, legal):
                return int(answer)
            print("Type the number of one of those moves.")


def _show_if_over(env: Any) -> None:
    if hasattr(env, "terminations"):  # it is turn-based
        is_over = all(env.terminations[agent] or env.truncations[agent] for agent in env.agents)
    else:
        is_over = not env.agents
    if is_over:
        _show(env.render())


def _show(text: Any) -> None:
    print(*map(printable, str(text).splitlines()), sep="\n")
