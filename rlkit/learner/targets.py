"""Target updates: how target networks follow their online networks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


class TargetUpdate:
    """The base of target updates, which by itself leaves the targets alone."""

    def before_burst(self, step: int, last_copy: int) -> bool:
        """Whether to copy the weights before the burst that fell due at `step`. The last copy was at `last_copy`."""
        return False

    def after_update(self, sync: Callable[[float], None]) -> None:
        """Runs in compiled code, each time that the Plan's last objective is due.

        `sync(tau)` moves each target by the fraction `tau` towards its online network.
        """


@dataclass(frozen=True)
class PeriodicCopy(TargetUpdate):
    """A hard update: copies the weights before the first burst at or after each multiple of `period` steps."""

    period: int

    def before_burst(self, step: int, last_copy: int) -> bool:
        return step // self.period > last_copy // self.period


@dataclass(frozen=True)
class Polyak(TargetUpdate):
    """A soft update, or Polyak averaging: target ← (1 − τ) · target + τ · online."""

    tau: float

    def after_update(self, sync: Callable[[float], None]) -> None:
        sync(self.tau)
