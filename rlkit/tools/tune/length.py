"""The length of a trial, by which trials are compared and pruned."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from rlkit.config.run_settings import RunSettings
from rlkit.tools.jobs.job import Evaluated


class Length(NamedTuple):
    """A length is a `total` of steps, or under a budget of time, of seconds."""

    total: int
    unit: Literal["steps", "seconds"] = "steps"

    @classmethod
    def of(cls, run: RunSettings) -> Length:
        return cls(math.ceil(run.time.seconds), "seconds") if run.time else cls(run.last_step)

    def reached_by(self, evaluation: Evaluated) -> int:
        """Returns how far a trial was at this evaluation."""
        return evaluation.step if self.unit == "steps" else int(evaluation.seconds)

    def __str__(self) -> str:
        return f"{self.total:,} {self.unit}"
