"""The first part of `check_env`: random play, and then a few actions held, as a policy often holds them."""

from __future__ import annotations

import itertools
import time

import numpy as np

from rlkit.checks.evidence import Evidence
from rlkit.checks.player import Played, Player
from rlkit.checks.symptoms import has_reward_signal
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import Record

RANDOM_SECONDS = 4.0
HELD_SECONDS = 0.3  # for each action
OPENING_SECONDS = 1.0
MOST_STEPS = 30_000
_OPENING_STEPS = 1000
_OPENING_BYTES = 2**26
_ENOUGH_EPISODES = 200
_HELD_STEPS = 300


class Survey:
    """A survey plays an environment, and keeps what it saw even if a `Fault` cuts it short.

    Attributes:
        evidence: The summary of all steps, or None before the first.
        opening: The first steps of random play, which experiments repeat.
        random_steps: How many times random play stepped the batch.
        seconds: How long the environment took over those.
    """

    def __init__(self, player: Player) -> None:
        self._player = player
        self.evidence: Evidence | None = None
        self.opening: list[Record] = []
        self.random_steps, self.seconds = 0, 0.0
        self._ended: list[Episodes] = []

    def play_randomly(self) -> None:
        """Plays until there are enough episodes and the reward has varied, or the steps or the time run out."""
        began, kept_bytes, episodes = time.monotonic(), 0, 0
        for played in itertools.islice(self._player.play(self._player.rules.random()), MOST_STEPS):
            evidence = self._note(played)
            self.random_steps, self.seconds = self.random_steps + 1, self.seconds + played.seconds
            if played.episodes:
                self._ended.append(played.episodes)
                episodes += len(played.episodes)
            elapsed = time.monotonic() - began
            has_room = len(self.opening) < _OPENING_STEPS and kept_bytes < _OPENING_BYTES
            if not self.opening or (has_room and elapsed < OPENING_SECONDS):
                self.opening.append(played.record)
                kept_bytes += sum(array.nbytes for array in played.record.values())
            has_many = self.random_steps >= _OPENING_STEPS and episodes >= _ENOUGH_EPISODES
            if (has_many and has_reward_signal(evidence)) or elapsed > RANDOM_SECONDS:
                return

    def hold_actions(self) -> Evidence:
        """Holds the lowest, the middle and the highest action, which reach places that random play does not.

        Returns their own evidence, since their episodes are all alike. Their observations go into the survey's too.
        """
        assert self.evidence is not None
        held = Evidence(self._player.encoder)
        held.ranges = self.evidence.ranges
        for batch, level in enumerate((0.0, 0.5, 1.0)):
            deadline = time.monotonic() + HELD_SECONDS
            for played in itertools.islice(self._player.play(self._player.rules.held(level)), _HELD_STEPS):
                held.add(played.record, batch)
                if played.final:
                    held.ranges.add(played.final)
                if time.monotonic() > deadline:
                    break
        held.catch_up()
        return held

    def finds_a_signal(self) -> bool:
        """Says whether random actions that are kept for a while meet a reward, which plain random play has not."""
        evidence, deadline = Evidence(self._player.encoder), time.monotonic() + RANDOM_SECONDS
        for played in itertools.islice(self._player.play(self._player.rules.persistent()), MOST_STEPS):
            evidence.add(played.record)
            if has_reward_signal(evidence) or time.monotonic() > deadline:
                break
        evidence.catch_up()
        return has_reward_signal(evidence)

    def episodes(self) -> Episodes:
        """Returns equally many random episodes of each copy, since the first ones to end are the short ones."""
        episodes = Episodes.join(self._ended)
        copies = self._player.batch.num_envs // self._player.source.rows
        each = np.bincount(episodes.env, minlength=copies).min()
        return episodes.take(np.concatenate([np.flatnonzero(episodes.env == env)[:each] for env in range(copies)]))

    def _note(self, played: Played) -> Evidence:
        if self.evidence is None:  # the encoder is settled by the first observation
            self.evidence = Evidence(self._player.encoder)
        self.evidence.add(played.record)
        if played.final:
            self.evidence.ranges.add(played.final)
        return self.evidence
