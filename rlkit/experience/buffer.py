"""The replay buffer: a ring of transitions, which stores any key of the record."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.experience.frames import FrameStore
from rlkit.experience.rollout import GOALS, NEXT, ArraySpec, Record, Rollout, absent_value
from rlkit.spaces.sets import compiled_rows, with_rows

_ROWS_TO_PROJECT = 1000  # enough to tell how long episodes are
_VALUES_MOVED_AT_ONCE = 2**24
# The links between transitions hold the first three, and the following transition the last.
_NOT_STORED = frozenset({"is_first", "is_last", "valid", "next/state"})


class ReplayBuffer:
    """A replay buffer numbers transitions as they arrive, and links each to the one before it in its episode.

    The links give n-step returns, sequences and frame stacks, whichever workers the rollouts come from. A
    transition's slot is its number modulo the capacity. A row never changes once written, so checkpoints can share
    the rows that they have in common.

    Args:
        capacity: The most transitions that it holds.
        spec: The keys that every rollout has. Any other key gets its column when it first appears.
        stack: How many frames an image stacks. Each frame is stored once.
    """

    def __init__(self, capacity: int, spec: Mapping[str, ArraySpec], stack: int = 1) -> None:
        self.capacity, self.total = capacity, 0
        self._oldest = 0
        self._images: dict[str, FrameStore] = {}  # by the key of the image before the step
        self._columns: dict[str, np.ndarray] = {}
        self._bits: dict[str, int] = {}  # the width of each vector of flags, which is stored as bits
        self._following = np.zeros(capacity, np.int64)  # the slot of the next transition of the episode, or -1
        self._tails: Record = {}  # for each worker, the last transition of each episode under way
        self.row_bytes = self._following.itemsize
        self._add_column("previous", ArraySpec((), "int64"))  # the number of the transition before, or -1
        for key, array_spec in spec.items():
            if array_spec.is_image and not key.startswith(NEXT):
                self._add_image(key, array_spec, stack)
            elif not array_spec.is_image and key not in _NOT_STORED:
                self._add_column(key, array_spec)

    def __len__(self) -> int:
        return self.total - self._oldest

    def __contains__(self, key: str) -> bool:
        return key in self._columns or key in self._images

    @property
    def live(self) -> range:
        """The numbers of the transitions held."""
        return range(self._oldest, self.total)

    @property
    def keys(self) -> list[str]:
        """The keys of the record that go into a batch."""
        return [*self._images, *(key for key in self._columns if key != "previous" and not key.startswith(GOALS))]

    def projected_row_bytes(self, rollout: Rollout) -> int:
        """Returns `row_bytes` with what only the data show: a rollout's new keys, and episodes' first observations."""
        new = rollout.record.keys() - _NOT_STORED - self._columns.keys() - self._images.keys()
        added = sum(_packed(rollout.record[key][0, :1]).nbytes for key in new)
        heads = sum(store.head_bytes for store in self._images.values()) if len(self) >= _ROWS_TO_PROJECT else 0
        return self.row_bytes + added + heads // max(len(self), 1)

    def add(self, rollout: Rollout) -> None:
        """Stores the valid steps of a rollout."""
        record = {key: array for key, array in rollout.record.items() if key not in _NOT_STORED}
        record["previous"] = self._link(rollout)
        valid, steps = rollout.record["valid"], rollout.steps
        if steps == valid.size:
            rows = {key: array.reshape(steps, *array.shape[2:]) for key, array in record.items()}
        else:
            rows = {key: array[valid] for key, array in record.items()}
        for start in range(0, steps, self.capacity):
            self.append({key: array[start : start + self.capacity] for key, array in rows.items()})

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Returns the numbers of `count` transitions, drawn uniformly."""
        return rng.integers(self._oldest, self.total, count)

    def read(self, key: str, slots: np.ndarray) -> np.ndarray:
        """Returns a copy of what the transitions in `slots`, which may have any shape, hold under a record's key."""
        if store := self._images.get(key.removeprefix(NEXT)):
            stacks = store.gather(slots.ravel(), self._columns["previous"], after=key.startswith(NEXT))
            return stacks.reshape(*slots.shape, *stacks.shape[1:])
        return self._unpacked(key, self._columns[key].take(slots, 0))

    def chains(self, numbers: np.ndarray, back: int, forward: int) -> np.ndarray:
        """Returns the slots [B, back + 1 + forward] around each transition in its episode; -1 where none is held."""
        chains = np.full((back + 1 + forward, len(numbers)), -1)
        chains[back] = numbers % self.capacity
        for row in range(back, 0, -1):
            previous = self._columns["previous"][chains[row]]
            chains[row - 1] = np.where((chains[row] >= 0) & (previous >= self._oldest), previous % self.capacity, -1)
        for row in range(back, back + forward):
            if not (held := chains[row] >= 0).any():
                break
            chains[row + 1] = np.where(held, self._following[chains[row]], -1)
        return np.ascontiguousarray(chains.T)

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        """Returns the numbers of the transitions in these slots."""
        return self._oldest + (slots - self._oldest) % self.capacity

    def rows(self, numbers: range) -> Record:
        """Returns a copy of the rows with these numbers, for a checkpoint. An image has only its newest frame."""
        slots = np.arange(numbers.start, numbers.stop) % self.capacity
        return {key: self._unpacked(key, column[slots]) for key, column in self._columns.items()}

    def get_state(self) -> dict[str, Any]:
        """Returns everything but the rows."""
        heads = {key: store.get_state() for key, store in self._images.items()}
        return {"oldest": self._oldest, "total": self.total, "tails": self._tails, "heads": heads}

    def set_state(self, state: dict[str, Any]) -> None:
        """Starts to restore a new buffer. `restore_rows` must follow in the rows' order, and `drop` for any others."""
        self._oldest, self.total, self._tails = state["oldest"], state["total"], state["tails"]
        for key, store in self._images.items():
            store.set_state(state["heads"][key])

    def restore_rows(self, start: int, rows: Record) -> None:
        """Takes back what `rows` gave for the numbers from `start` on."""
        skip = max(self._oldest - start, 0)
        self._write(start + skip, {key: array[skip:] for key, array in rows.items()})

    def drop(self, numbers: np.ndarray) -> None:
        """Goes on without the live transitions that could not be restored, and numbers the others anew from 0.

        The rest of such an episode becomes a chain of its own. With images, its first few transitions go too, since
        their observations show frames that are lost.
        """
        live, previous = np.arange(self._oldest, self.total) % self.capacity, self._columns["previous"]
        is_lost = np.zeros(self.capacity, bool)
        is_lost[numbers % self.capacity] = True
        firsts = live[~is_lost[live] & (previous[live] >= self._oldest) & is_lost[previous[live] % self.capacity]]
        for _ in range(max((store.stack for store in self._images.values()), default=0)):
            is_lost[firsts] = True
            firsts = self._following[firsts]
            firsts = firsts[firsts >= 0]
        for store in self._images.values():
            for slot, observation in zip(firsts.tolist(), store.gather(firsts, previous, after=False)):
                store.set_head(slot, observation)
        self.keep_only(live[~is_lost[live]])

    def keep_only(self, slots: np.ndarray) -> None:
        """Makes the transitions in `slots` the whole buffer, in place. Links to any others are cut."""
        count, moved_to = len(slots), np.full(self.capacity, -1)
        moved_to[slots] = np.arange(count)

        def renumbered(numbers: np.ndarray) -> np.ndarray:
            return np.where(numbers >= self._oldest, moved_to[numbers % self.capacity], -1)

        width = max(_VALUES_MOVED_AT_ONCE // self.capacity, 1)
        for column in self._columns.values():
            values = column.reshape(self.capacity, -1)
            for start in range(0, values.shape[1], width):  # in strips, since a second copy may not fit in memory
                values[:count, start : start + width] = values[slots, start : start + width]
        self._columns["previous"][:count] = renumbered(self._columns["previous"][:count])
        self._following[:count] = np.where(self._following[slots] >= 0, moved_to[self._following[slots]], -1)
        self._tails = {worker: renumbered(tails) for worker, tails in self._tails.items()}
        for store in self._images.values():
            store.move_heads(moved_to)
        self._oldest, self.total = 0, count

    def _add_image(self, key: str, spec: ArraySpec, stack: int) -> None:
        frames = stack if spec.stackable and spec.shape[0] % stack == 0 else 1
        self._images[key] = store = FrameStore(self.capacity, spec.shape, spec.dtype, frames)
        self._columns[NEXT + key] = store.frames
        self.row_bytes += store.frames[0].nbytes

    def _add_column(self, key: str, spec: ArraySpec) -> None:
        row = _packed(np.full((1, *spec.shape), absent_value(key), spec.dtype))
        if row.dtype != spec.dtype:
            self._bits[key] = spec.shape[0]
        self._columns[key] = column = np.zeros((self.capacity, *row.shape[1:]), row.dtype)
        column[: len(self)] = row  # the rest stays untouched, so that its pages are taken only as it fills
        self.row_bytes += row.nbytes

    def _widened(self, key: str, rows: int) -> np.ndarray:
        """Returns the column of a set, which is first padded if it has too few `rows`."""
        old, used = self._columns[key], min(self.total, self.capacity)
        if rows > old.shape[1]:
            self._columns[key] = new = np.zeros((self.capacity, compiled_rows(rows), old.shape[2]), old.dtype)
            new[:used, : old.shape[1]] = old[:used]
            self.row_bytes += new[0].nbytes - old[0].nbytes
        return self._columns[key]

    def _unpacked(self, key: str, stored: np.ndarray) -> np.ndarray:
        return np.unpackbits(stored, -1, self._bits[key]).view(bool) if key in self._bits else stored

    def _link(self, rollout: Rollout) -> np.ndarray:
        """Returns the number [T, N] of the transition before each step in its episode, or -1."""
        record, worker = rollout.record, str(rollout.worker)
        valid = record["valid"]
        numbers = self.total - 1 + np.cumsum(valid).reshape(valid.shape)
        links = np.full((len(valid) + 1, valid.shape[1]), -1)
        links[1:] = np.where(record["is_last"], -1, numbers)
        if not record["is_first"][0].all():
            links[0] = self._tails.get(worker, -1)
        self._tails[worker] = links[-1]
        return links[:-1]

    def append(self, rows: Record) -> None:
        """Stores at most `capacity` linked rows [M, ...], in the place of the oldest."""
        start, count = self.total, len(rows["previous"])
        oldest = max(self._oldest, start + count - self.capacity)
        for key, store in self._images.items():
            evicted = np.arange(self._oldest, oldest) % self.capacity
            store.evict(evicted, self._following[evicted])
            observations = rows.pop(key)
            for row in np.flatnonzero(rows["previous"] < oldest).tolist():
                store.set_head((start + row) % self.capacity, observations[row])
            rows[NEXT + key] = store.newest(rows[NEXT + key])
        self._oldest, self.total = oldest, start + count
        self._write(start, rows)

    def _write(self, start: int, rows: Record) -> None:
        slots = np.arange(start, start + len(rows["previous"])) % self.capacity
        for key, array in rows.items():
            if key not in self._columns:
                self._add_column(key, ArraySpec(array.shape[1:], array.dtype.name))
        for key, column in self._columns.items():
            if key in rows and column.shape[1:] != rows[key].shape[1:] and column.ndim >= 3:
                column = self._widened(key, rows[key].shape[1])
                column[slots] = with_rows(rows[key], column.shape[1])
            elif key in rows:
                column[slots] = _packed(rows[key])
            else:
                column[slots] = 255 if absent_value(key) else 0  # all bits
        linked = rows["previous"] >= self._oldest
        self._following[slots] = -1
        self._following[rows["previous"][linked] % self.capacity] = slots[linked]


def _packed(rows: np.ndarray) -> np.ndarray:
    """Returns rows of flags, such as masks, as bits. Any other rows stay as they are."""
    return np.packbits(rows, -1) if rows.dtype == bool and rows.ndim == 2 else rows
