"""The weight of the terms that keep a policy close to a dataset."""

from __future__ import annotations

from typing import Any

from rlkit.system.backend import Tensor


def dataset_weight(batch: Any, setting: str, default: float) -> Tensor:
    """The weight [B] of a term that applies to a dataset's transitions alone, or None where the run has no use for it.

    It is the present value of the schedule `setting`. If that is none, it is `default` in offline updates, and 0 after.
    """
    if setting in batch.scheduled and "from_dataset" in batch.extras:
        return batch.scheduled[setting] * batch.extras["from_dataset"]
    return default * batch.extras["offline"] if "offline" in batch.extras else None
