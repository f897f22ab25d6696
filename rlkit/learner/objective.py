"""What an agent asks the learner to minimise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rlkit.networks.keras_backend import Tensors
from rlkit.system.backend import Tensor

UserTerm = Callable[[Any, Tensors], Tensor]  # of the batch and the loss's `outputs`


@dataclass(frozen=True)
class Loss:
    """What a loss function returns. The means of `terms` are summed and minimised; those of `metrics` are logged.

    `outputs` is what a user's own loss or metric gets to see. `weight` [B] multiplies each term of that shape.
    `error` [B] is the TD error that prioritized replay goes by.
    """

    terms: Tensors
    metrics: Tensors = field(default_factory=dict)
    outputs: Tensors = field(default_factory=dict)
    weight: Tensor = None
    error: Tensor = None


@dataclass(frozen=True)
class Objective:
    """A loss function that trains the variables in `scopes`, with an optimizer of its own.

    `name` tells several objectives apart in tags, and `lr` names the setting that holds the learning rate.
    It takes a gradient step in one update out of `every`, as TD3's delayed actor does. `halt` is a metric's name
    and a limit: a burst ends early, after the first update in which that metric is above it.
    """

    loss: Callable[[Any], Loss]
    scopes: tuple[str, ...]
    name: str = ""
    lr: str = "lr"
    every: int = 1
    halt: tuple[str, float] | None = None
