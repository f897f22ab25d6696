"""Plays an environment by a rule, from the same start as often as is asked, and reports what goes wrong in it."""

from __future__ import annotations

import dataclasses
import functools
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlkit.checks.findings import Finding
from rlkit.checks.rules import Rule, Rules
from rlkit.envs.batch import EnvBatch, Step, derive_seed
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.sequential_factory import batch_of
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.errors import Error
from rlkit.experience.collector import to_rewards
from rlkit.experience.episodes import EpisodeCounter, Episodes
from rlkit.experience.rollout import OBS, Record
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.observations import Arrays, Encoder
from rlkit.spaces.origins import find_origin
from rlkit.spaces.picking import Picking
from rlkit.spaces.settings import Reading

_BATCHED_COPIES = 8


class Fault(Exception):
    """A fault ends the play: the environment has raised an error, or has returned what no run can use."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Played(NamedTuple):
    """This is one step of a batch."""

    record: Record  # arrays [1, N, ...], with the observations before the step
    final: Arrays  # the last observations [M, ...] of the episodes that it ended; empty if there are none
    episodes: Episodes | None  # those episodes
    seconds: float  # that the environment took


class Player:
    """A player has one batch of an environment open at a time, which has one copy unless it is a batched simulator.

    Args:
        source: The environment.
        seed: The seed of its episodes and of the random actions.
        reading: Which entries are sets, and whether the action picks from one.
    """

    def __init__(self, source: EnvSource, seed: int, reading: Reading) -> None:
        self.source, self.seed, self._reading = source, seed, reading
        self._copies = _BATCHED_COPIES if source.is_batched else 1
        self.batch = source.make_batch(self._copies, seed)
        self._is_new = True
        try:
            self._space = describe(self.batch.observation_space)
            self.encoder = Encoder(self._space, reading)
            self.picking = Picking.of(self.encoder, describe(self.batch.action_space), reading)
            self.action_encoder = action_encoder_for(describe(self.batch.action_space))
            self.rules = Rules(self.action_encoder, seed)
        except BaseException:
            self.close()
            raise
        self._has_origin = False

    def close(self) -> None:
        self.batch.close()

    def renew(self, copies: int | None = None, seed: int | None = None) -> None:
        """Replaces the batch by a new one, by default of as many `copies` and with the same `seed` as the first."""
        self.close()
        self.batch = self.source.make_batch(copies or self._copies, self.seed if seed is None else seed)
        self._is_new = True

    def play(self, rule: Rule, seed: int | None = None) -> Iterator[Played]:
        """Resets the environment, and yields its steps for as long as they are asked for. It may raise a `Fault`.

        Args:
            rule: What chooses the actions.
            seed: What the episodes' seeds are derived from. By default they are those of the first play.
        """
        batch = self._restarted(self.seed if seed is None else seed)
        rows, counter = batch.num_envs, EpisodeCounter(batch.num_envs)
        is_first = everywhere = np.ones(rows, bool)
        nowhere, actions = ~everywhere, None
        try:
            inputs, masks = self._observe(batch.reset())
            while True:
                encoded = rule(rows, masks)
                actions = self.action_encoder.decode(encoded.copy())
                began = time.perf_counter()
                step = batch.step(actions)
                seconds = time.perf_counter() - began
                rewards, ends = to_rewards(step.rewards), step.ends
                counter.returns += rewards
                counter.lengths += 1
                is_last, is_terminal, valid = (nowhere, nowhere, everywhere) if ends is None else ends[:3]
                final = self.encoder(ends.final_observations) if ends and (is_last & valid).any() else {}
                episodes = counter.end(ends, step.infos, 0) if ends else None
                record = {OBS + name: array for name, array in inputs.items()} | {"action": encoded, "reward": rewards}
                record |= {"is_first": is_first, "is_last": is_last, "is_terminal": is_terminal, "valid": valid}
                inputs, masks = self._observe(step)
                is_first = is_last
                yield Played({key: array[None] for key, array in record.items()}, final, episodes, seconds)
        except Exception as error:
            raise Fault(_explain(error, actions)) from error

    def _restarted(self, seed: int) -> EnvBatch:
        """Returns a batch whose next reset starts the episodes of `seed`. A copy that can be reset is used again."""
        if not self.batch.envs and not (self._is_new and seed == self.seed):
            self.renew(seed=seed)
        self._is_new = False
        if not self.batch.envs:
            return self.batch
        envs, seed_for = self.batch.envs, functools.partial(derive_seed, seed)
        again = SequentialBatch(self.batch.name, iter(envs).__next__, len(envs), seed_for, self.source.wrapping.seeding)
        return batch_of(again, named_by_class=False)

    def _observe(self, step: Step) -> tuple[Arrays, np.ndarray | None]:
        if not self._has_origin:  # as in training, so that float64 numbers far from 0 keep their changes
            origins = find_origin(self.encoder, step.observations)
            self.encoder = Encoder(self._space, dataclasses.replace(self._reading, obs_origin=origins))
            self._has_origin = True
        inputs, masks = self.encoder(step.observations), self.action_encoder.masks(step.masks, must_act=True)
        return self.picking(inputs, masks, must_act=True) if self.picking else (inputs, masks)


def _explain(error: Exception, actions: Any) -> Finding:
    """Turns an error into a finding, given the last `actions`, if any."""
    if actions is None:
        when = "At the first reset"
    elif len(actions) == 1:
        shown = actions[0].tolist() if isinstance(actions, np.ndarray) else actions[0]
        when = f"After the legal action {shown!r:.80}"
    else:
        when = "After legal actions"
    if not isinstance(error, Error):
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Finding(
            "raises_error",
            f"{when}, {place.name}() raised {type(error).__name__}: {str(error)[:300]} ({Path(place.filename).name}, "
            f"line {place.lineno}). An agent will try every action, so handle each, or rule it out with a mask.",
        )
    text = str(error).rstrip(".")
    if "must be finite" in text:
        remedy = "Look for a division by zero, a logarithm or root of a negative number, or state that grows unchecked"
        return Finding("not_finite", f"{when}, the {text}. {remedy}.")
    if "outside its space" in text:
        return Finding("observation_out_of_bounds", f"{when}, the {text}. Fix the value, or widen observation_space.")
    return Finding("invalid_output", f"{when}: {text}. A run would stop here, so fix the environment.")
