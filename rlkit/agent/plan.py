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
    """A plan is what an agent's `build` returns: how it acts, where its batches come from, and what it minimises.

    Args:
        acting: The scopes of the networks that make up the policy.
        head: How their outputs become actions.
        objectives: What is minimised. Each gradient update runs these in order.
        exploration: How actions are chosen during training.
        draws: How many standard normal vectors, as wide as the action, each replayed transition has in `noise`.
        experience: The experience source, such as `Replay` or `Epochs`. It is required.
        target_update: How the target networks follow their online networks, if there are any.
        estimate: A function from a whole rollout to tensors [B, ...], which its updates find in `batch.extras`.
        cloning: For an agent without replay, what offline updates minimise on a dataset's `Sequences`.
        info_keys: Entries of each step's `info` to learn from. A batch has them as `extras["info/KEY"]` [B, ...].
    """

    acting: tuple[str, ...]
    head: Head
    objectives: list[Objective]
    exploration: Exploration = field(default_factory=Exploration)
    draws: int = 0
    experience: Experience | None = None
    target_update: TargetUpdate | None = None
    estimate: Callable[[Any], Tensors] | None = None
    cloning: Objective | None = None
    info_keys: tuple[str, ...] = ()
