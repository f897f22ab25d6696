"""Target updates: how target networks follow their online networks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


class TargetUpdate:
    """This is the base of target updates. By itself it leaves the targets alone.

    Attributes:
        after: The name of the objective after whose steps `after_update` runs. None is the Plan's last objective.
    """

    after: str | None = None

    def before_burst(self, step: int, last_copy: int) -> bool:
        """Says whether to copy the online weights to the targets before a burst.

        Args:
            step: The global step at which the burst fell due.
            last_copy: The global step of the last such copy.
        """
        return False

    def after_update(self, sync: Callable[[float], None]) -> None:
        """Runs in compiled code, each time that the objective named by `after` is due.

        Args:
            sync: A function of τ that moves each target by that fraction towards its online network.
        """


@dataclass(frozen=True)
class PeriodicCopy(TargetUpdate):
    """A periodic copy is a hard update: the targets take over the online weights.

    Args:
        period: It happens before the first burst at or after each multiple of so many steps.
    """

    period: int

    def before_burst(self, step: int, last_copy: int) -> bool:
        return step // self.period > last_copy // self.period


@dataclass(frozen=True)
class Polyak(TargetUpdate):
    """Polyak averaging is a soft update: target ← (1 − τ) · target + τ · online.

    Args:
        tau: τ.
        after: The name of the objective after each of whose steps it happens. By default, the Plan's last.
    """

    tau: float
    after: str | None = None

    def after_update(self, sync: Callable[[float], None]) -> None:
        sync(self.tau)
