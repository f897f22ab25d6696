"""A table: a dataset's arrays as they were stored, under D4RL's keys however the file spells them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rlkit.envs.team_inputs import OWN
from rlkit.errors import SpaceError
from rlkit.experience.datasets.origin import Origin
from rlkit.spaces.observations import Arrays

# Each key's names, in lower case and without separators. Any of them may also end in an s.
_SPELLINGS = {
    "observations": "observation obs ob",
    "next_observations": "nextobservation nextobs nextob obsnext observationnext observationsnext newobs obs2",
    "actions": "action act",
    "rewards": "reward rew",
    "terminals": "terminal terminated termination isterminal",
    "timeouts": "timeout truncated truncation",
    "dones": "done islast",
    "episode_starts": "episodestart isfirst",
    "action_masks": "actionmask",
    "next_action_masks": "nextactionmask",
}
# Beside observations, states are the simulator's own.
_STATES = {"observations": "state", "next_observations": "nextstate statenext newstate"}
_MOST_LISTED = 20
_BLOCK = 2**20  # numbers


@dataclass(frozen=True, eq=False)
class Table:
    """A table has a row for each step. A part of a Dict or Tuple has its path after the key, as in `observations/goal`.

    Attributes:
        name: What messages call the dataset.
        arrays: The arrays, by key. Those that are writeable belong to the table, and may be overwritten.
        stored_keys: Every key that the file has, as it spells them.
        ignored: Those of them that mean nothing to rlkit.
        finals: In place of next observations, `final_observations` and perhaps `final_action_masks`, with a row for
            each step that is marked in `terminals` or `timeouts`.
        origin: The environment that it was recorded on, if the file says.
        by_rlkit: Whether `record` wrote it, so that its rows are known to be what they seem.
    """

    name: str
    arrays: Arrays
    stored_keys: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    finals: Arrays | None = None
    origin: Origin | None = None
    by_rlkit: bool = False

    @property
    def has_rewards(self) -> bool:
        """Whether any reward is other than 0."""
        return bool(np.count_nonzero(self.arrays.get("rewards", 0)))

    @property
    def listed_keys(self) -> str:
        """The file's keys, for a message."""
        return listed(self.stored_keys or self.arrays)

    def has(self, key: str) -> bool:
        """Returns whether there is an array under `key`, or under a part of it."""
        return any(head(each) == key for each in self.arrays)

    def refuse(self, key: str, fault: str, remedy: str) -> NoReturn:
        """Raises the error about one key."""
        raise SpaceError(f"In the dataset {self.name}, {key} {fault}. {remedy}")


def key_of(name: str, path: tuple[Any, ...]) -> str:
    """Returns the key of the part of `name` at `path`. An agent's own observation has the key that it has alone."""
    return "/".join(map(str, (name, *path))).replace(f"/{OWN}", "")


def head(key: str) -> str:
    """Returns a key without the path of its part."""
    return key.partition("/")[0]


def flattened(key: str, value: Any, nests: Any = Mapping) -> Iterator[tuple[str, Any]]:
    """Yields each array within `value` after its key. `nests` are the types that hold parts."""
    if isinstance(value, nests):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flattened(key_of(key, (name,)), part, nests)
    else:
        yield key, value


def standard_keys(stored: Collection[str], only: str | None = None) -> dict[str, str]:
    """Returns the table's key for each of the `stored` keys that has one, or `only` for those that have this one."""
    found = _match(stored, _SPELLINGS)
    if "observations" not in map(head, found.values()):
        found |= _match(stored, _STATES)
    return {own: key for own, key in found.items() if only in (None, key)}


def make_table(name: str, stored: Collection[str], arrays: Arrays) -> Table:
    """Returns the table of a file, and refuses one in which two different arrays have the same meaning.

    Args:
        name: What messages call the dataset.
        stored: Every key of the file.
        arrays: Its arrays under some of the keys that `standard_keys` knows.
    """
    keys = standard_keys(stored)
    spelt: dict[str, str] = {}
    table = Table(name, {}, tuple(stored), tuple(dict.fromkeys(head(key) for key in stored if key not in keys)))
    for own, array in arrays.items():
        if (key := keys[own]) in spelt and not np.array_equal(array, table.arrays[key]):
            table.refuse(key, f"could be {spelt[key]} or {own}, which differ. It has {table.listed_keys}", "Keep one.")
        spelt[key], table.arrays[key] = own, array
    return table


def listed(keys: Collection[str]) -> str:
    """Returns the first few keys, for a message."""
    return ", ".join(list(keys)[:_MOST_LISTED]) + ", and more" * (len(keys) > _MOST_LISTED) or "no keys"


def blocks(rows: int, *arrays: np.ndarray) -> list[slice]:
    """Returns slices of `rows` rows, so few in each that working on these arrays takes little memory."""
    size = max(_BLOCK // max(sum(array[:1].size for array in arrays), 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _match(stored: Collection[str], spellings: Mapping[str, str]) -> dict[str, str]:
    keys = {name + end: key for key, names in spellings.items() for name in names.split() for end in ("", "s")}
    plain = {own: re.sub(r"[\W_]", "", head(own).lower()) for own in stored}
    return {own: key_of(keys[name], tuple(own.split("/")[1:])) for own, name in plain.items() if name in keys}
