"""The results of `evaluate` and `compare`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlkit.envs.game_batch import OUTCOMES
from rlkit.experience.episodes import SUCCESS, Episodes
from rlkit.system.estimates import Estimate, Rate


@dataclass(frozen=True)
class Evaluation:
    """An evaluation is the result of playing some episodes. Its lists are in the order of the episodes' seeds.

    Attributes:
        returns: Each episode's undiscounted return.
        lengths: Each episode's number of steps.
        capped: How many of them the cap on steps ended.
        episode_info: For `is_success` and each of `info_keys`, its value in each episode's last info, or None.
    """

    returns: list[float]
    lengths: list[int]
    capped: int = 0
    episode_info: dict[str, list[float | None]] = field(default_factory=dict)

    @classmethod
    def of(cls, episodes: Episodes, cap: int | None) -> Evaluation:
        """Returns the evaluation that consists of these `episodes`, which were played under this `cap` on steps."""
        lengths = episodes.lengths.tolist()
        info = {key: [None if math.isnan(x) else x for x in values.tolist()] for key, values in episodes.info.items()}
        return cls(episodes.returns.tolist(), lengths, lengths.count(cap), dict(sorted(info.items())))

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))

    @property
    def estimate(self) -> Estimate:
        """The mean return with its 95% confidence interval."""
        return Estimate.of(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the mean return. One episode gives none."""
        return self.estimate.interval

    @property
    def info(self) -> dict[str, float]:
        """The mean of each key of `episode_info`, over the episodes that have it."""
        return {key: float(np.mean(values)) for key, values in self._present_info().items()}

    def to_json(self) -> dict[str, Any]:
        """Returns what `rlkit eval --json` prints."""
        info = {key: _finite(mean) for key, mean in self.info.items()}
        return {"mean": self.mean, "interval": self.interval, "std": self.std, "returns": self.returns, "info": info}

    def __str__(self) -> str:
        parts = [f"return {self.estimate}"]
        for key, values in self._present_info().items():
            is_rate = key in (SUCCESS, *OUTCOMES) and set(values) <= {0, 1}
            parts.append(
                f"{key.removeprefix('is_')} rate {Rate.of(values)}" if is_rate else f"{key} {Estimate.of(values)}"
            )
        return ", ".join(parts)

    def _present_info(self) -> dict[str, list[float]]:
        present = {key: [x for x in values if x is not None] for key, values in self.episode_info.items()}
        return {key: values for key, values in present.items() if values}


@dataclass(frozen=True)
class Difference(Estimate):
    """A difference is the mean return of one player minus that of another, paired episode by episode.

    Pairing takes out the luck that both had, so its interval is often far narrower than either mean's.

    Attributes:
        info: The same for `is_success` and each of `info_keys`.
    """

    info: dict[str, Estimate] = field(default_factory=dict)

    @classmethod
    def between(cls, ours: Evaluation, theirs: Evaluation) -> Difference:
        """Returns `ours` minus `theirs`, over the episodes that both played."""
        returns = Estimate.of([a - b for a, b in zip(ours.returns, theirs.returns)])
        info = {}
        for key, values in ours.episode_info.items():
            pairs = zip(values, theirs.episode_info.get(key, ()))
            if differences := [a - b for a, b in pairs if a is not None and b is not None]:
                info[key] = Estimate.of(differences)
        return cls(returns.mean, returns.margin, info)

    def to_json(self) -> dict[str, Any]:
        """Returns what `rlkit eval --against ... --json` prints."""
        info = {key: {"mean": _finite(x.mean), "interval": x.interval} for key, x in self.info.items()}
        return {"mean": self.mean, "interval": self.interval, "info": info}

    def __str__(self) -> str:
        return ", ".join([f"return {super().__str__()}", *(f"{key} {x}" for key, x in self.info.items())])


@dataclass(frozen=True)
class Comparison:
    """A comparison is the result of several players on the same episodes. It prints as `rlkit eval --against` does.

    Attributes:
        evaluations: Each player's evaluation, by name. `comparison[name]` gives it too.
        differences: For each player but the first, the first one's score minus its own.
    """

    evaluations: dict[str, Evaluation]
    differences: dict[str, Difference]

    @classmethod
    def of(cls, evaluations: Mapping[str, Evaluation]) -> Comparison:
        """Returns the comparison of the first of these `evaluations` with each other one."""
        (_, first), *others = evaluations.items()
        return cls(dict(evaluations), {name: Difference.between(first, other) for name, other in others})

    def __getitem__(self, name: str) -> Evaluation:
        return self.evaluations[name]

    def __str__(self) -> str:
        first_name, first = next(iter(self.evaluations.items()))
        lines = [f"Means with 95% intervals, over the same {len(first.returns):,} episodes:"]
        lines += [f"  {name}: {evaluation}" for name, evaluation in self.evaluations.items()]
        lines.append("Paired differences:")
        for name, difference in self.differences.items():
            verdict = "no clear difference in return"
            if difference.low > 0 or difference.high < 0:
                verdict = f"{first_name if difference.mean > 0 else name} has the higher return"
            lines.append(f"  {first_name} minus {name}: {difference} ({verdict})")
        return "\n".join(lines)


def _finite(number: float) -> float | None:
    """JSON has no infinity."""
    return number if math.isfinite(number) else None
