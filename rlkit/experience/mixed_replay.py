"""Replay beside a dataset, for offline learning and for learning from demonstrations."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.replay import Replay
from rlkit.experience.rollout import Fields, Rollout, absent_value
from rlkit.experience.source import Burst, Experience
from rlkit.spaces.sets import same_rows

_RECORDED = 2**62  # is added to the numbers of a dataset's rows, so that their TD errors find the way back


class MixedReplay(Experience):
    """This source is a `Replay` whose batches end in a `fraction` of a dataset's rows (RLPD; Ball et al., 2023).

    A copy of the replay holds the dataset, so both are read alike, and nothing ever displaces it. In `extras`,
    `from_dataset` is 1 for its rows. If the run has `offline` updates, `offline` is 1 for the rows of those.
    The replay must be attached and not yet started.
    """

    def __init__(self, replay: Replay, dataset: Dataset, fraction: float, offline: bool) -> None:
        self._fresh, self._offline, self.context = replay, offline, replay.context
        self.tapped_info = replay.tapped_info
        multiple = replay.layout.rows
        windows = max(replay.batch_size // multiple, 1)
        if fraction and windows == 1:
            raise SettingError(f"A batch cannot be shared with a dataset. Raise batch_size to {2 * multiple} or more.")
        self._whole = windows * multiple
        self._mixed_in = min(max(round(fraction * windows), 1), windows - 1) * multiple if fraction else 0
        self._recorded = _filled_copy(replay, dataset)
        replay.batch_size = self._whole - self._mixed_in

    @property
    def buffer(self) -> Any:  # type: ignore[override]
        """That of the fresh transitions. Checkpoints do not store the dataset."""
        return self._fresh.buffer

    def start(self, num_envs: int, workers: int, frames: int) -> int:
        return self._fresh.start(num_envs, workers, frames)

    def add(self, rollout: Rollout, step: int) -> None:
        self._fresh.add(rollout, step)

    def bursts(self, step: int) -> Iterator[Burst]:
        for burst in self._fresh.bursts(step):
            fresh_rows = burst.per_update["reward"].shape[1]
            if self._mixed_in:
                recorded = self._draw(self._mixed_in, burst.count, step)
                indices = None
                if burst.indices is not None and recorded.indices is not None:
                    indices = np.hstack([burst.indices, recorded.indices])
                fields = _joined(burst.per_update, recorded.per_update, fresh_rows, self._mixed_in)
                burst = dataclasses.replace(burst, per_update=fields, indices=indices)
            yield self._marked(burst, fresh_rows, offline=False)

    def offline_burst(self, most: int, step: int) -> Burst:
        """Returns up to `most` batches from the dataset alone."""
        return self._marked(self._draw(self._whole, min(most, self._fresh.updates), step), 0, offline=True)

    def feedback(self, indices: np.ndarray, errors: np.ndarray) -> None:
        recorded = indices[0] > _RECORDED // 2  # a row that only fills up a sequence has the number −1
        for replay, rows, first in ((self._fresh, ~recorded, 0), (self._recorded, recorded, _RECORDED)):
            if rows.any():
                replay.feedback(indices[:, rows] - first, errors[:, rows])

    def get_state(self) -> dict[str, Any]:
        recorded: Any = self._recorded
        priorities = None if recorded.priority_alpha is None else recorded.buffer.get_state()
        return {"fresh": self._fresh.get_state(), "recorded": recorded.get_state(), "priorities": priorities}

    def set_state(self, state: dict[str, Any]) -> None:
        recorded: Any = self._recorded
        self._fresh.set_state(state["fresh"])
        recorded.set_state(state["recorded"])
        if state["priorities"]:
            recorded.buffer.set_state(state["priorities"])

    def _draw(self, rows: int, count: int, step: int) -> Burst:
        self._recorded.batch_size = rows
        burst = self._recorded.burst(count, step)
        if burst.indices is None:
            return burst
        return dataclasses.replace(burst, indices=burst.indices.astype(np.int64) + _RECORDED)

    def _marked(self, burst: Burst, fresh_rows: int, offline: bool) -> Burst:
        marks = {"from_dataset": np.ones(burst.per_update["reward"].shape, np.float32)}
        marks["from_dataset"][:, :fresh_rows] = 0
        if self._offline:
            marks["offline"] = np.full_like(marks["from_dataset"], offline)
        extras = burst.per_update.get("extras", {}) | marks
        return dataclasses.replace(burst, per_update=burst.per_update | {"extras": extras})


def _filled_copy(replay: Replay, dataset: Dataset) -> Replay:
    recorded, context = copy.copy(replay), replay.context
    recorded.size = recorded.warmup = len(dataset)  # so that no burst falls due in it
    recorded.attach(dataclasses.replace(context, seed=derive_seed(context.seed, 0, 2), notify=lambda text: None))
    recorded.start(1, 1, 1)  # whole observations, since nothing says that its frames overlap as a stack's do
    for rollout in dataset.rollouts():
        # The states of an untrained network would mislead for good, so each burn-in starts from zeros.
        if (cleared := context.model.initial_state(rollout.steps)) is not None:
            rollout.record["state"] = cleared[:, None]
        recorded.add(rollout, 0)
    return recorded


def _joined(first: Fields, second: Fields, first_rows: int, second_rows: int) -> Fields:
    """Joins each array along the batch's axis, and fills in one that only the other side has."""
    joined: Fields = {}
    for name, given in (first | second).items():
        if isinstance(given, dict):
            joined[name] = _joined(first.get(name, {}), second.get(name, {}), first_rows, second_rows)
            continue
        parts = []
        for fields, rows in ((first, first_rows), (second, second_rows)):
            if name in fields:
                parts.append(fields[name])
            else:
                parts.append(np.full((len(given), rows, *given.shape[2:]), absent_value(name), given.dtype))
        joined[name] = np.concatenate(same_rows(parts) if given.ndim > 3 else parts, 1)
    return joined
