"""What an agent asks the learner to minimise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlkit.errors import SettingError
from rlkit.networks.keras_backend import Tensors
from rlkit.system.backend import Tensor

UserTerm = Callable[[Any, Tensors], Tensor]  # of the batch and the loss's `outputs`


@dataclass(frozen=True)
class Loss:
    """A loss is what an objective's function returns for a batch of B rows. Rows that are not valid enter no mean.

    Args:
        terms: Tensors by name, usually [B]. Their means are summed and minimised, and logged as `loss/NAME`.
        metrics: Tensors by name, whose means are logged as `train/NAME`.
        outputs: What a user's own loss or metric gets to see.
        weight: A factor [B] on each term of that shape. Pass the batch's `weight`.
        error: The TD error [B] that prioritized replay goes by.
    """

    terms: Tensors
    metrics: Tensors = field(default_factory=dict)
    outputs: Tensors = field(default_factory=dict)
    weight: Tensor = None
    error: Tensor = None


@dataclass(frozen=True)
class Objective:
    """An objective is a loss function with the variables that it trains. Each has an optimizer of its own.

    Args:
        loss: A function from a batch to a `Loss`.
        scopes: The scopes of the variables that it trains.
        name: What tells several objectives apart, in tags and for the target update.
        lr: The name of the setting that holds its learning rate.
        every: It takes a step in one update out of so many, as TD3's delayed actor does.
        halt: An early stop, as a metric's name and a limit. A burst ends after the first update that exceeds it.
        members: The scopes of an ensemble, such as twin critics, if the loss is a sum with a term for each. Where they
            are all that it trains, `parallel_objectives` trains them side by side.
    """

    loss: Callable[[Any], Loss]
    scopes: tuple[str, ...]
    name: str = ""
    lr: str = "lr"
    every: int = 1
    halt: tuple[str, float] | None = None
    members: tuple[str, ...] = ()


@dataclass(frozen=True)
class UserTerms:
    """These are the `losses` and `metrics` that a user adds to an agent's own, as functions by name."""

    losses: Mapping[str, UserTerm] = field(default_factory=dict)
    metrics: Mapping[str, UserTerm] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for terms in (self.losses, self.metrics):
            if not isinstance(terms, Mapping) or not all(map(callable, terms.values())):
                raise SettingError("losses and metrics must each be a dict of functions of (batch, outputs).")

    def of(self, objective: Objective, among: Sequence[Objective]) -> UserTerms:
        """Returns one objective's share. A name such as `actor/smooth` goes to that one, and any other to the first."""
        by_name = {each.name: each for each in among}

        def share(terms: Mapping[str, UserTerm]) -> dict[str, UserTerm]:
            own = [name for name in terms if by_name.get(name.split("/")[0], among[0]) is objective]
            return {name.removeprefix(f"{objective.name}/"): terms[name] for name in own}

        return UserTerms(share(self.losses), share(self.metrics))

    def refuse_taken(self, losses: Iterable[str], metrics: Iterable[str]) -> None:
        """Refuses a name that is among those of these other `losses` and `metrics`."""
        for kind, own, taken in (("loss", self.losses, losses), ("metric", self.metrics, metrics)):
            if clashes := sorted(own.keys() & set(taken)):
                raise SettingError(f"The {kind} name {clashes[0]!r} is taken. Give yours another.")
