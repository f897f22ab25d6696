"""The weight of the terms that keep a policy close to a dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from rlkit.system.backend import Tensor


class Batch(Protocol):
    """This is the part of `Transitions` and `Sequences` that `dataset_weight` reads."""

    @property
    def scheduled(self) -> Mapping[str, Tensor]: ...

    @property
    def extras(self) -> Mapping[str, Tensor]: ...


def dataset_weight(batch: Batch, setting: str, default: float) -> Tensor:
    """Returns the weight of a loss term that applies only to transitions from a dataset, such as CQL's.

    Args:
        batch: The batch that the loss was given.
        setting: The name of the agent's setting that holds the weight's schedule, such as `cql_weight`.
        default: The weight during offline updates if that setting is none. After them it is then 0.

    Returns:
        The weight [B], which is 0 for the agent's own transitions. None if the term never applies in this run.
    """
    if setting in batch.scheduled and "from_dataset" in batch.extras:
        return batch.scheduled[setting] * batch.extras["from_dataset"]
    if "offline" in batch.extras:
        return default * batch.extras["offline"]
    return None
