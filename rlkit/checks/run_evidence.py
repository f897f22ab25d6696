"""What is known about a run when it is checked."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.evaluation.final import FinalScore
from rlkit.evaluation.results import Difference, Evaluation
from rlkit.experience.episodes import SUCCESS
from rlkit.system.estimates import Estimate

_LEAST_EPISODES = 5  # in a stretch of training that is compared with another
_SOLVED_SUCCESS_RATE = 0.95
_TREND_P_VALUE = 0.01


@dataclass(frozen=True)
class History:
    """A history is what a run has logged under its present protocol.

    Attributes:
        first_step: The global step at which that protocol came into force.
        metrics: The lines of `metrics.jsonl` since then.
        episodes: Those of `episodes.jsonl`, or an even sample of them.
    """

    first_step: int
    metrics: Sequence[Mapping[str, Any]]
    episodes: Sequence[Mapping[str, Any]]

    @property
    def last_step(self) -> int:
        return int(self.metrics[-1]["step"]) if self.metrics else self.first_step

    @property
    def evaluations(self) -> list[Mapping[str, Any]]:
        """The lines of metrics that have an evaluation."""
        return [line for line in self.metrics if line.get("eval/return") is not None]

    def latest(self, tag: str) -> float | None:
        """Returns the last value that was logged under a `tag`."""
        return next((line[tag] for line in reversed(self.metrics) if line.get(tag) is not None), None)

    def fraction(self, step: int) -> float:
        """Returns how far through the history a `step` is, from 0 to 1."""
        return (step - self.first_step) / max(self.last_step - self.first_step, 1)

    def returns(self, start: float, end: float) -> list[float]:
        """Returns those of the training episodes that ended between two fractions of the history, in order."""
        return [line["return"] for line in self.episodes if start < self.fraction(line["step"]) <= end]

    def is_rising_since(self, start: float) -> bool:
        """Says whether the returns since a fraction of the history have an upward trend, by Kendall's τ."""
        from scipy.stats import kendalltau  # it is slow to import

        returns = self.returns(start, 1)
        if len(returns) < _LEAST_EPISODES:
            return False
        return bool(kendalltau(range(len(returns)), returns, alternative="greater").pvalue < _TREND_P_VALUE)

    def training(self, start: float, end: float) -> Evaluation | None:
        """Returns the training episodes that ended between two fractions of the history, unless they are too few."""
        lines = [line for line in self.episodes if start < self.fraction(line["step"]) <= end]
        if len(lines) < _LEAST_EPISODES:
            return None
        info = {SUCCESS: [line.get(f"info/{SUCCESS}") for line in lines]}
        return Evaluation([line["return"] for line in lines], [line["length"] for line in lines], episode_info=info)

    @functools.cached_property
    def opening(self) -> Evaluation | None:
        """The first training episodes, which are close to random play unless the run began with trained weights."""
        return self.training(0, 0.05) or self.training(0, 0.2) or self.training(0, 0.5)

    @functools.cached_property
    def closing(self) -> Evaluation | None:
        """The last training episodes."""
        return self.training(0.9, 1) or self.training(0.8, 1) or self.training(0.5, 1)


class Commands(NamedTuple):
    """These are the commands that a finding can suggest, written as the user would type them for this run."""

    check_env: str
    extend: str
    sample: str
    plot: str


@dataclass(frozen=True)
class Evidence:
    """The evidence is all that the findings about a run go by.

    Attributes:
        config: The run's settings.
        history: Its logs.
        final: Its final score, or None if it has none.
        reward_scale: The factor on the rewards that its values learnt from, if that is known.
        solved_at: The return at which its environment is registered as solved, if there is one.
        evaluates_elsewhere: Whether it is scored on another environment than it is trained on.
        commands: What the findings suggest.
    """

    config: Mapping[str, Any]
    history: History
    final: FinalScore | None
    reward_scale: float | None
    solved_at: float | None
    evaluates_elsewhere: bool
    commands: Commands

    @property
    def result(self) -> Evaluation | None:
        """What the run achieved: its final score, or else its last training episodes."""
        return self.final.score if self.final else self.history.closing

    @property
    def random(self) -> Evaluation | None:
        """Random play on the final score's episodes, if that was measured."""
        return self.final.random if self.final else None

    @property
    def baseline(self) -> Evaluation | None:
        """What the result is held against: random play, or else the first episodes of an untrained policy."""
        began_trained = self.history.first_step or self.config.get("dataset") or self.config.get("init_from")
        return self.random or (None if began_trained or self.evaluates_elsewhere else self.history.opening)

    @property
    def beats_baseline(self) -> bool:
        """Whether the result is clearly above the baseline."""
        result, baseline, history = self.result, self.baseline, self.history
        if result is None or baseline is None:
            return False
        if is_higher(result.returns, baseline.returns) or (
            self.random and Difference.between(result, baseline).low > 0
        ):
            return True
        # A few noisy episodes may not show a gain that the many of training do.
        has_learnt = history.opening and history.closing and is_higher(history.closing.returns, history.opening.returns)
        return bool(has_learnt) and result.mean > baseline.mean

    @property
    def is_solved(self) -> bool:
        """Whether the environment itself says that the result is good."""
        if self.result is None:
            return False
        if self.result.info.get(SUCCESS, 0) >= _SOLVED_SUCCESS_RATE:
            return True
        return self.solved_at is not None and self.result.mean >= self.solved_at


def is_higher(ours: Sequence[float] | np.ndarray, theirs: Sequence[float] | np.ndarray) -> bool:
    """Says whether the mean of `ours` is above that of `theirs`, an independent sample, with 95% confidence."""
    first, second = Estimate.of(ours), Estimate.of(theirs)
    return first.mean - second.mean > math.hypot(first.margin, second.margin)
