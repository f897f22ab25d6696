"""The Plan: an algorithm's parts, as its `build` puts them together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rlkit.experience.source import Experience
from rlkit.learner.objective import Objective
from rlkit.learner.targets import TargetUpdate
from rlkit.networks.keras_backend import Tensors
from rlkit.policy.exploration import Exploration
from rlkit.policy.heads import Head


@dataclass(frozen=True)
class Plan:
    """What an agent's `build` returns: how it acts, where its batches come from, and what it minimises."""

    acting: tuple[str, ...]  # the scopes of the networks that make up the policy
    head: Head  # how their outputs become actions
    objectives: list[Objective]  # each gradient update runs these in order
    exploration: Exploration = field(default_factory=Exploration)
    draws: int = 0  # how many standard normal vectors, as wide as the action, each replayed transition comes with
    experience: Experience | None = None  # the experience source
    target_update: TargetUpdate | None = None  # how the target networks follow, if there are any
    estimate: Callable[[Any], Tensors] | None = None  # from a whole rollout to extras [B, ...] for all its updates
    cloning: Objective | None = None  # without replay: what offline updates minimise, on a dataset's `Sequences`
