"""The second part of `check_env`: it plays the opening again with one thing changed, and sees what that changes."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.checks.evidence import Evidence
from rlkit.checks.findings import Finding
from rlkit.checks.player import Player
from rlkit.checks.rules import Rule
from rlkit.checks.symptoms import listed
from rlkit.envs.inspection import is_simulator, runs_ale
from rlkit.experience.rollout import OBS, Record
from rlkit.spaces.sets import same_rows

SECONDS = 5.0  # after which no further experiment begins
_LEAST_CHANGES = 30  # of actions, before a lack of any effect counts
_LEAST_STEPS = 300  # likewise, unless whole episodes were played; a game may begin with a scene that takes no input
_MOST_SWAPPED = 8  # values of a Discrete action, of which each pair is tried


@dataclass
class Outcome:
    """An outcome says where a replay first differed from the opening, as a step from 0, or None if it did not."""

    observation: int | None = None
    reward: int | None = None
    end: int | None = None
    changed_actions: int = 0

    @property
    def first_difference(self) -> str | None:
        """The words for what differed first, or None if nothing did."""
        steps = {"observation": self.observation, "reward": self.reward, "end of an episode": self.end}
        differing = {name: step for name, step in steps.items() if step is not None}
        if not differing:
            return None
        name = min(differing, key=differing.__getitem__)
        if name == "observation":
            return f"the observation differed after {differing[name]:,} steps".replace("after 0 steps", "at the reset")
        return f"the {name} differed at step {differing[name] + 1:,}"


class Experiments:
    """These are the experiments on one environment.

    Args:
        player: What played the opening.
        opening: The first steps of its random play.
        evidence: The summary of all that play.

    Attributes:
        untested: What could not be tested, each with the reason.
    """

    def __init__(self, player: Player, opening: list[Record], evidence: Evidence) -> None:
        self._player, self._rules, self._opening, self._evidence = player, player.rules, opening, evidence
        self._deadline = time.monotonic() + SECONDS
        self._needs_new_copies = False
        self.untested: list[str] = []

    def findings(self) -> Iterator[Finding]:
        """Yields each finding as it is made. The environment may raise a `Fault` in between."""
        player, envs = self._player, self._player.batch.envs
        if player.source.wrapping.seeding == "never" or any(env.spec and env.spec.nondeterministic for env in envs):
            self.untested.append("seeds and the effects of actions, since the environment is not meant to repeat")
            return
        if difference := self._replay(self._rules.random()).first_difference:
            yield self._not_repeatable(difference)
            if not self._needs_new_copies:
                self.untested.append("the effects of actions, which takes episodes that repeat")
                return
        yield from self._change_actions()
        if envs and not self._needs_new_copies and self._has_time_for("other seeds and a second copy"):
            yield from self._change_seed()
            yield from self._add_copy()

    def _not_repeatable(self, difference: str) -> Finding:
        seen = f"With the same seed and the same actions, {difference}"
        if self._player.batch.envs:
            self._player.renew()
            self._needs_new_copies = self._replay(self._rules.random()).first_difference is None
        if self._needs_new_copies:
            return Finding(
                "not_repeatable",
                f"{seen}, although a new copy repeats them. So something outlives reset(): a counter, a list, an array "
                "changed in place, or a generator that ignores the seed. Set all state anew in reset().",
            )
        return Finding(
            "not_repeatable",
            f"{seen}. So runs will not repeat, and policies cannot be compared on the same episodes. Call "
            "super().reset(seed=seed), set all state anew there, and draw random numbers only from self.np_random.",
        )

    def _change_actions(self) -> Iterator[Finding]:
        outcome = self._replay(self._rules.random(stream=1), to_the_end=True)
        steps = len(self._opening)
        if outcome.first_difference is None:
            if not self._is_conclusive(outcome):
                self.untested.append(f"the effects of actions, since {steps:,} steps showed none but are too few")
                return
            yield Finding(
                "action_has_no_effect",
                f"With the same seed and other actions, all observations and rewards of {steps:,} steps were the "
                "same. Check that step() uses its argument, and compares it with values of the right type and range.",
            )
            return
        rewards = np.concatenate([record["reward"] for record in self._opening])
        reward_changes = np.count_nonzero(np.diff(rewards, axis=0))
        if outcome.reward is None and outcome.end is None and reward_changes >= _LEAST_CHANGES:
            yield Finding(
                "reward_ignores_action",
                f"Other actions changed the observations, but not one reward or end in {steps:,} steps. Does only "
                "skilled play change the reward? If not, compute it from the state that the action led to.",
            )
        truncated, terminated = self._evidence.truncated, self._evidence.terminated
        if outcome.end is not None and len(truncated) > 3 and min(terminated, default=np.inf) >= max(truncated):
            yield Finding(
                "termination_as_truncation",
                f"Episodes were truncated after anything from {min(truncated):,} to {max(truncated):,} steps, "
                "depending on the actions, and none terminated sooner. Do they end by success or failure? If so, "
                "return terminated=True there. step() returns terminated first, and then truncated.",
            )
        if cases := list(self._idle_parts()):
            yield Finding(
                "action_partly_ignored",
                f"In {steps:,} steps, {listed(cases)}. Is that intended? If not, check how step() reads the action. "
                "If so, a smaller action space is quicker to learn.",
            )

    def _idle_parts(self) -> Iterator[str]:
        """Describes each part of the action that changes nothing, or each two values that do the same."""
        player, rules, trials = self._player, self._rules, {}
        is_game = player.source.atari or any(map(runs_ale, player.batch.envs))  # whose joystick has spare positions
        if len(rules.parts) > 1:
            for part, name in enumerate(rules.parts):
                trials[f"{name} changed nothing"] = rules.with_part_redrawn(part)
        elif rules.choices and 2 < rules.choices.width <= _MOST_SWAPPED and not is_game:
            start = int(rules.choices.starts[0])
            for first, second in itertools.combinations(range(rules.choices.width), 2):
                trials[f"the actions {start + first} and {start + second} did the same"] = rules.with_swap(
                    first, second
                )
        for case, rule in trials.items():
            if not self._has_time_for("some parts of the action"):
                return
            outcome = self._replay(rule)
            if outcome.first_difference is None and self._is_conclusive(outcome):
                yield case

    def _change_seed(self) -> Iterator[Finding]:
        """A task without chance is healthy. One that has a generator, and puts it in one state for any seed, is not."""
        bare, seed = self._player.batch.envs[0].unwrapped, self._player.seed
        if self._replay(self._rules.random(), seed=seed + 1).first_difference:
            return
        states = []
        for other in (seed + 1, seed + 2):
            next(self._player.play(self._rules.random(), other))
            states.append(_generator_states(getattr(bare, "team", bare).unwrapped))
        if states[0] and states[0] == states[1]:
            yield Finding(
                "same_episodes",
                "With other seeds, the same actions gave the same episodes, and the environment's random generator was "
                "in the same state. Does reset() use a fixed seed? Then the agent learns one episode by heart. Pass on "
                "the seed that it is given, as in super().reset(seed=seed).",
            )

    def _add_copy(self) -> Iterator[Finding]:
        if not is_simulator(self._player.batch.envs[0], is_one_of_several=True):
            return
        try:
            self._player.renew(copies=2)
        except Exception as error:  # as with a device, which a run can use with one copy
            self.untested.append(f"two copies at once, since the second cannot be made ({str(error)[:200]})")
            return
        if difference := self._replay(self._rules.for_two_copies()).first_difference:
            yield Finding(
                "copies_share_state",
                f"Beside a second copy, and with the same seed and actions as alone, {difference}. A run steps several "
                "copies in turn. Keep all state on self, and none in a class attribute, a global or numpy.random.",
            )

    def _replay(self, rule: Rule, seed: int | None = None, to_the_end: bool = False) -> Outcome:
        """Plays by `rule` to the first difference from the opening, or `to_the_end` of that."""
        if self._needs_new_copies:
            self._player.renew()
        outcome = Outcome()
        for step, (before, played) in enumerate(zip(self._opening, self._player.play(rule, seed))):
            rows = before["valid"].shape[1]
            now = {key: array[:, :rows] for key, array in played.record.items()}
            differing = {key for key in before if _differ(before[key], now[key])}
            outcome.changed_actions += "action" in differing
            if outcome.observation is None and any(key.startswith(OBS) for key in differing):
                outcome.observation = step
            if outcome.reward is None and "reward" in differing:
                outcome.reward = step
            if outcome.end is None and differing & {"is_last", "is_terminal"}:
                outcome.end = step
            if outcome.end is not None or (differing - {"action"} and not to_the_end):
                break
        return outcome

    def _is_conclusive(self, outcome: Outcome) -> bool:
        """Says whether a replay that made no difference had the chance to."""
        episodes = sum(bool(record["is_last"][0, 0]) for record in self._opening)
        return outcome.changed_actions >= _LEAST_CHANGES and (episodes >= 2 or len(self._opening) >= _LEAST_STEPS)

    def _has_time_for(self, what: str) -> bool:
        is_late = time.monotonic() > self._deadline
        if is_late:
            self.untested.append(f"{what}, for lack of time")
        return not is_late


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Says whether two arrays differ by more than float32's rounding."""
    first, second = same_rows([first, second])
    return first.tobytes() != second.tobytes() and not np.allclose(first, second, rtol=1e-6, atol=0)


def _generator_states(env: Any) -> list[str]:
    """Returns the state of each random generator among an environment's attributes."""
    states = []
    for value in vars(env).values():
        if isinstance(value, np.random.Generator):
            states.append(repr(value.bit_generator.state))
        elif isinstance(value, np.random.RandomState):
            states.append(repr(value.get_state()))
        elif type(value) is random.Random:
            states.append(repr(value.getstate()))
    return states
