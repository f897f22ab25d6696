"""The record: the one form that experience has, from the environment to the batch.

A record is a dict of arrays with the same leading axes, which in a rollout are [T, N] for T steps of N environments.

| Key | Content |
|---|---|
| `obs/NAME`, `next/obs/NAME` | An encoded input before and after the step. An episode's last step has its final one |
| `mask`, `next/mask` | The legal actions, if the environment has masks |
| `state`, `next/state` | The recurrent state that reads each of those observations, if the policy has one |
| `action`, `reward` | The encoded action, and the raw reward |
| `is_first`, `is_last` | Whether the step is its episode's first, or its last |
| `is_terminal` | Whether nothing is bootstrapped after it. A lost life is terminal, and not the episode's last step |
| `valid` | False for a step that is no transition, such as one that a vector environment spent on a reset |
| `goals/NAME` | For hindsight, the step as it was beneath the wrappers (see `envs/goals.py`). No batch has these |
| `extras/NAME` | Anything else, such as an entry of `info` or an output that acted. A loss finds it in `batch.extras` |

The record is open: workers and the replay buffer carry a key without knowing what it means.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.spaces.sets import same_rows

Record = dict[str, np.ndarray]
Fields = dict[str, Any]  # a batch's fields by name. Each is an array, or a dict of arrays as `obs` and `extras` are

OBS, NEXT, EXTRAS, GOALS = "obs/", "next/", "extras/", "goals/"
_NESTED_FIELDS = {OBS: "obs", NEXT + OBS: "next_obs", EXTRAS: "extras"}


class ArraySpec(NamedTuple):
    """An array spec declares one key of a record, without the leading axes."""

    shape: tuple[int, ...]
    dtype: str
    is_image: bool = False
    stackable: bool = False  # whether an image's first axis runs along its stack of frames


@dataclass
class Rollout:
    """A rollout is the record of T steps of N environments. Its properties are views of that record.

    Attributes:
        record: The arrays [T, N, ...].
        following: What the next rollout starts from, as arrays [N, ...] under `obs/NAME`, `mask` and `state`.
        worker: The number of the worker that collected it.
        statistics: What normalised the observations for acting.
        skips_steps: Whether its environments are expected to take steps that are not valid, in this or any rollout.
    """

    record: Record
    following: Record
    worker: int = 0
    statistics: dict[str, np.ndarray] | None = None
    skips_steps: bool = False

    @property
    def steps(self) -> int:
        """The number of valid steps."""
        return int(np.count_nonzero(self.record["valid"]))

    @property
    def observations(self) -> Record:
        """Each input [T + 1, N, ...]. Row t + 1 begins a new episode where `resets[t]`."""
        inputs = under(OBS, self.record)
        return {name: np.concatenate([x, self.following[OBS + name][None]]) for name, x in inputs.items()}

    @property
    def actions(self) -> np.ndarray:
        """The encoded actions [T, N, ...]."""
        return self.record["action"]

    @property
    def rewards(self) -> np.ndarray:
        """The raw rewards [T, N]."""
        return self.record["reward"]

    @rewards.setter
    def rewards(self, rewards: np.ndarray) -> None:
        self.record["reward"] = rewards

    @property
    def discounts(self) -> np.ndarray:
        """For each step [T, N], 0 if it is terminal, and otherwise 1."""
        return (~self.record["is_terminal"]).astype(np.float32)

    @property
    def resets(self) -> np.ndarray:
        """Whether a new episode follows each step [T, N]."""
        return self.record["is_last"]

    @property
    def valid(self) -> np.ndarray:
        """Whether each step [T, N] is a transition."""
        return self.record["valid"]

    def successors(self) -> tuple[Record, np.ndarray | None]:
        """Returns the inputs and the masks [T, N, ...] after each step: where an episode ended, its final ones."""
        return under(NEXT + OBS, self.record), self.record.get("next/mask")


def side_by_side(rollouts: Sequence[Rollout]) -> Rollout:
    """Joins rollouts of one length from several workers, as if one worker had stepped all their environments."""
    first = rollouts[0]
    if len(rollouts) == 1:
        return first
    record = {key: np.concatenate(x, 1) for key, x in by_key([rollout.record for rollout in rollouts]).items()}
    following = {key: np.concatenate(x) for key, x in by_key([rollout.following for rollout in rollouts]).items()}
    return Rollout(record, following, first.worker, first.statistics, first.skips_steps)


def absent_value(key: str) -> bool:
    """Returns what a step holds for a key that it lacks: a mask allows every action, and anything else is 0."""
    return key.endswith("mask") and not key.startswith(EXTRAS)


def by_key(records: Sequence[Record]) -> dict[str, list[np.ndarray]]:
    """Returns each key's arrays from records of one shape, fills in those that a record lacks, and pads sets."""
    columns = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(records)):
        arrays = [record[key] for record in records if key in record]
        if len(arrays) < len(records):
            absent = np.full_like(arrays[0], absent_value(key))
            arrays = [record.get(key, absent) for record in records]
        columns[key] = same_rows(arrays)
    return columns


def under(prefix: str, record: Mapping[str, np.ndarray]) -> Record:
    """Returns the arrays whose keys begin with `prefix`, under the rest of their keys."""
    return {key[len(prefix) :]: array for key, array in record.items() if key.startswith(prefix)}


def to_fields(record: Record) -> Fields:
    """Names a record's arrays as a batch does: `obs/vector` goes to `obs["vector"]`, and `next/mask` to `next_mask`."""
    fields: Fields = {}
    for key, array in record.items():
        for prefix, name in _NESTED_FIELDS.items():
            if key.startswith(prefix):
                fields.setdefault(name, {})[key[len(prefix) :]] = array
                break
        else:
            fields[key.replace("/", "_")] = array
    return fields


def map_fields(function: Callable[[Any], Any], fields: Mapping[str, Any]) -> Fields:
    """Applies a function to every array or tensor in nested fields. A field that is None stays so."""
    mapped: Fields = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            mapped[name] = map_fields(function, value)
        else:
            mapped[name] = None if value is None else function(value)
    return mapped
