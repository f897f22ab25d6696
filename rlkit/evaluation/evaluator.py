"""Plays numbered episodes: episode i of an evaluation is `reset(seed=seed + i)`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from rlkit.envs.batch import EnvBatch, derive_seed
from rlkit.envs.game_batch import GameBatch
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.source import EnvSource
from rlkit.envs.team_batch import TeamBatch
from rlkit.errors import SettingError
from rlkit.evaluation.players import Player, PolicyPlayer, fill_other_seats
from rlkit.evaluation.protocol import Rules
from rlkit.evaluation.results import Difference, Evaluation
from rlkit.experience.episodes import Episodes
from rlkit.policy.policy import Policy

NUM_ENVS = 10  # that play side by side, by default
MOST_ENVS = 1024


class Interrupted(Exception):
    """An evaluation was asked to stop."""


class Evaluator:
    """An evaluator has environments on which any player can play any numbered episodes.

    Each environment plays a fixed share of the episodes, so short ones are not over-counted.

    Args:
        source: The environment.
        rules: How episodes are played.
        num_envs: How many copies play side by side. A batched simulator has one for each episode.
        stop: Is asked every few steps. If it says so, the evaluation raises `Interrupted`.
        against: The opponent in a competitive game. By default it is random play.
    """

    def __init__(
        self,
        source: EnvSource,
        rules: Rules,
        num_envs: int,
        stop: Callable[[], bool] = lambda: False,
        against: Player | None = None,
    ) -> None:
        if source.vector is not None:
            raise SettingError("Evaluation makes its own environments. Pass an id or a callable.")
        self.rules, self._stop, self._against = rules, stop, against
        self._source = source = source.capped(rules.max_steps)
        self._envs: EnvBatch
        if source.atari:  # single games, since only those can be given a seed for each episode
            self._envs = SequentialBatch(source.name, source.make_env, num_envs, derive_seed, source.wrapping.seeding)
        else:
            self._envs = source.make_batch(num_envs, 0)
        self._copies = self._envs.copies if isinstance(self._envs, TeamBatch | GameBatch) else self._envs
        if source.is_batched:
            self._envs.close()
        if against and not source.is_competitive:
            self.close()
            raise SettingError(f"against is for a competitive game, and {source.name} is none. Use compare.")

    @property
    def goes_by_matches(self) -> bool:
        """Whether the better of two policies is the one that wins a match, since the opponent is only random play.

        What exploits random play the most is seldom what plays best.
        """
        return self._source.is_competitive and self._against is None

    @property
    def is_simulator(self) -> bool:
        """Whether the environment is shown to be no real device, so that random actions can do no harm."""
        return self._envs.is_simulator

    def play(self, player: Player, episodes: int, seed: int, against: Player | None = None) -> Evaluation:
        """Returns a `player`'s result on so many `episodes` from this `seed` on, perhaps `against` another opponent."""
        fill_other_seats(self._envs, player, against or self._against, seed)
        if isinstance(self._copies, SequentialBatch):
            self._copies.number_episodes(seed)
            played = self._play_on(self._envs, self._copies.num_envs, player, episodes, seed)
        else:
            played = self._play_batched(player, episodes, seed)
        return Evaluation.of(played, self._source.cap)

    def match(self, policy: Policy, other: Policy, games: int, seed: int) -> Evaluation:
        """Returns the result of a `policy` against an `other`. Both sample their moves, so that the games differ."""
        return self.play(PolicyPlayer(policy, stochastic=True), games, seed, PolicyPlayer(other, stochastic=True))

    def loses(self, policy: Policy, other: Policy, games: int, seed: int) -> bool:
        """Says whether a `policy` clearly earns less against an `other` than that one does against it, in `games`."""
        each = max(games // 2, 2)
        own, theirs = self.match(policy, other, each, seed), self.match(other, policy, each, seed)
        return Difference.between(own, theirs).high < 0

    def cap_notice(self, result: Evaluation) -> str:
        """Returns what to tell the user about a `result` with capped episodes."""
        return (
            f"{result.capped} of {len(result.returns)} evaluation episodes were stopped at the cap of "
            f"{self._source.cap:,} steps. Give the environment a time limit, or set another cap."
        )

    def close(self) -> None:
        if not self._source.is_batched:
            self._envs.close()

    def _play_batched(self, player: Player, episodes: int, seed: int) -> Episodes:
        """A batched simulator takes seeds only at its start, so each row of a new batch plays one episode."""
        parts, done = [], 0
        while done < episodes:
            with contextlib.closing(self._source.make_batch(min(episodes - done, MOST_ENVS), seed + done)) as envs:
                count = min(episodes - done, envs.num_envs)
                parts.append(self._play_on(envs, envs.num_envs, player, count, seed + done))
            done += count
        return Episodes.join(parts)

    def _play_on(self, envs: EnvBatch, copies: int, player: Player, episodes: int, seed: int) -> Episodes:
        """Returns episodes in the order of their numbers. The k-th of copy c has the number k × `copies` + c."""
        quotas = np.bincount(np.arange(episodes) % copies, minlength=copies)
        parts, counts = [], np.zeros_like(quotas)
        own_seed = derive_seed(seed, 1)  # with `seed` itself, it would draw the same numbers as the first episode
        for ended in player.play(envs, own_seed, self.rules.info_keys):
            if self._stop():
                raise Interrupted
            if ended:
                parts.append(ended)
                counts += np.bincount(ended.env, minlength=copies)
                if (counts >= quotas).all():
                    break
        played = Episodes.join(parts)
        by_copy, first_of_copy = np.argsort(played.env, kind="stable"), np.cumsum(counts) - counts
        turn, copy = np.divmod(np.arange(episodes), copies)
        return played.take(by_copy[first_of_copy[copy] + turn])
