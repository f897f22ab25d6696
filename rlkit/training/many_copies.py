"""Fits an agent's defaults, which suit a few copies of an environment, to the hundreds of a batched simulator."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from rlkit.agent.settings import EpochSettings, OffPolicySettings, OnPolicySettings

FEW_COPIES = 32  # up to which the defaults stand
_USUAL_STEPS = 100_000  # of a run for which they make enough updates
_SHORTEST_ROLLOUT = 16
_WARMUP_OF_EACH_COPY = 16
_GROWTH_FOR_OVERLAP = 8  # from which a rollout moves the policy so little that the next may be collected meanwhile


def for_many_copies(settings: Any, copies: int, steps: int, fixed: Collection[str]) -> dict[str, Any]:
    """Returns the values that change, of the agent and of the run.

    Args:
        settings: The agent's settings.
        copies: How many environments the run steps, in all its workers.
        steps: Its budget.
        fixed: The names of the settings that must stay as they are.
    """
    if copies <= FEW_COPIES:
        return {}
    # An update gets so many times as many new steps. The budget limits that, so that the run keeps enough updates.
    growth = _power_of_two(min(copies / FEW_COPIES, steps / _USUAL_STEPS))
    values: dict[str, Any] = {}
    if isinstance(settings, OnPolicySettings):
        shortest = min(settings.rollout_length, _SHORTEST_ROLLOUT)
        values["rollout_length"] = max(settings.rollout_length * FEW_COPIES // copies, shortest)
    if isinstance(settings, EpochSettings):
        values["batch_size"] = settings.batch_size * growth
        if growth >= _GROWTH_FOR_OVERLAP:
            values["overlap"] = True
    if isinstance(settings, OffPolicySettings):
        values["warmup"] = max(settings.warmup, min(_WARMUP_OF_EACH_COPY * copies, steps // 10))
        if {"update_every", "updates"}.isdisjoint(fixed):
            values |= _slower_bursts(settings, growth)
    return {key: value for key, value in values.items() if key not in fixed and value != getattr(settings, key, None)}


def _slower_bursts(settings: Any, growth: int) -> dict[str, int]:
    """Returns rarer bursts of larger batches, with as many updates between two copies to the target as before."""
    values = {
        "update_every": settings.update_every * growth,
        "batch_size": settings.batch_size * _power_of_two(math.sqrt(growth)),
    }
    if getattr(settings, "target_period", None) and not getattr(settings, "tau", None):
        values["target_period"] = settings.target_period * growth
    return values


def _power_of_two(number: float) -> int:
    """Returns the largest one up to `number`, and at least 1."""
    return 2 ** int(math.log2(max(number, 1)))
