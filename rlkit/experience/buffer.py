"""The replay buffer: a ring of transitions, sampled uniformly, with n-step returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.experience.frames import FrameStore
from rlkit.experience.rollout import Rollout
from rlkit.spaces.observations import Arrays, Input

_ROWS_TO_PROJECT = 1000  # enough to tell how long episodes are
_ALL_LEGAL = {"mask": 255, "next/mask": True}  # the masks before a step are packed into bits
# From some rows of a batch and the slots that their returns have reached, to the rewards and discounts there.
Judge = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class ReplayBuffer:
    """Transitions are numbered as they arrive, and each is linked to the one before it in its episode.

    The links give n-step returns and frame stacks, whichever workers the rollouts come from. A row never
    changes once written, so checkpoints can share the rows that they have in common.
    """

    def __init__(self, capacity: int, inputs: Mapping[str, Input], action: Input, stack: int = 1) -> None:
        self.capacity, self.total = capacity, 0
        self._oldest = 0
        self._images = {
            name: FrameStore(
                capacity, spec.shape, spec.dtype, stack if spec.stackable and spec.shape[0] % stack == 0 else 1
            )
            for name, spec in inputs.items()
            if spec.is_image
        }
        self._plain = [name for name in inputs if name not in self._images]
        specs = {prefix + name: inputs[name] for name in self._plain for prefix in ("", "next/")}
        specs |= {"action": action, "reward": Input((), "float32"), "discount": Input((), "float32")}
        specs |= {"previous": Input((), "int64")}  # a transition's number, or -1
        self._columns = {name: np.zeros((capacity, *spec.shape), spec.dtype) for name, spec in specs.items()}
        self._columns |= {f"next/{name}": store.frames for name, store in self._images.items()}
        self._following = np.zeros(capacity, np.int64)  # a slot, or -1
        self._tails: Arrays = {}  # by source: the last transition of each episode under way

    def add_columns(self, columns: Mapping[str, Input]) -> None:
        """Makes a new buffer store more for each transition."""
        self._columns |= {name: np.zeros((self.capacity, *spec.shape), spec.dtype) for name, spec in columns.items()}

    def __len__(self) -> int:
        return self.total - self._oldest

    @property
    def live(self) -> range:
        """The numbers of the transitions held."""
        return range(self._oldest, self.total)

    @property
    def row_bytes(self) -> int:
        return sum(column[0:1].nbytes for column in self._columns.values()) + self._following.itemsize

    def projected_row_bytes(self, masks: np.ndarray | None) -> int:
        """`row_bytes` with what only the data show: masks like these, and the first observation of each episode."""
        mask_bytes = 0 if masks is None or "next/mask" in self._columns else masks.shape[-1] * 9 // 8
        heads = sum(store.head_bytes for store in self._images.values()) if len(self) >= _ROWS_TO_PROJECT else 0
        return self.row_bytes + mask_bytes + heads // max(len(self), 1)

    def add(self, rollout: Rollout, rewards: np.ndarray, more: Arrays | None = None) -> None:
        """Stores the steps of a rollout, with `rewards` in place of its own, and `more` for the added columns."""
        rows = {"action": rollout.actions, "reward": rewards, "discount": rollout.discounts} | (more or {})
        rows["previous"] = self._link(rollout)
        next_obs, next_masks = rollout.successors()
        for name, array in rollout.observations.items():
            rows[name], rows[f"next/{name}"] = array[:-1], next_obs[name]
        if rollout.masks is not None and next_masks is not None:
            rows["mask"], rows["next/mask"] = np.packbits(rollout.masks[:-1], -1), next_masks
        if rollout.valid is None:
            rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in rows.items()}
        else:
            rows = {name: array[rollout.valid] for name, array in rows.items()}
        for start in range(0, rollout.steps, self.capacity):
            self._append({name: array[start : start + self.capacity] for name, array in rows.items()})

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The numbers of so many transitions, for `gather`."""
        return rng.integers(self._oldest, self.total, count)

    def gather(self, numbers: np.ndarray, n_step: int, gamma: float) -> Arrays:
        """Each input, `action`, the n-step `reward` and its `discount`, and each input again under `next/`.

        A return stops early at the end of an episode, and at the newest transition.
        """
        slots = numbers % self.capacity
        batch, _, last = self.returns(slots, n_step, gamma)
        following = {f"next/{name}": x for name, x in self.observations(last, after=True).items()}
        return batch | self.observations(slots, after=False) | following

    def returns(
        self, slots: np.ndarray, n_step: int, gamma: float, judge: Judge | None = None
    ) -> tuple[Arrays, np.ndarray, np.ndarray]:
        """What `gather` gives but the inputs; how many steps each return has; and the slot of the last of them."""
        columns, last, taken = self._columns, slots.copy(), np.ones(len(slots), np.int64)
        judge = judge or (lambda _, at: (columns["reward"][at], columns["discount"][at]))
        rows = np.arange(len(slots))
        reward, goes_on = judge(rows, slots)
        discount = gamma * goes_on
        for _ in range(n_step - 1):
            rows = rows[(self._following[last[rows]] >= 0) & (discount[rows] > 0)]
            last[rows], taken[rows] = self._following[last[rows]], taken[rows] + 1
            more, goes_on = judge(rows, last[rows])
            reward[rows] += discount[rows] * more
            discount[rows] = discount[rows] * gamma * goes_on
        batch = {"action": columns["action"].take(slots, 0), "reward": reward, "discount": discount}
        if "next/mask" in columns:
            batch["next/mask"] = columns["next/mask"][last]
        if "mask" in columns:
            batch["mask"] = np.unpackbits(columns["mask"][slots], 1, batch["next/mask"].shape[1]).view(bool)
        return batch, taken, last

    def observations(self, slots: np.ndarray, after: bool) -> Arrays:
        """Each input before the transitions in `slots`, which may have any shape, or after them."""
        found = {name: self._columns["next/" * after + name].take(slots, 0) for name in self._plain}
        for name, store in self._images.items():
            stacks = store.gather(slots.ravel(), self._columns["previous"], after)
            found[name] = stacks.reshape(*slots.shape, *stacks.shape[1:])
        return found

    def chains(self, numbers: np.ndarray, back: int, forward: int) -> np.ndarray:
        """The slots [M, back + 1 + forward] around each transition in its episode, with -1 where none is held."""
        chains = np.empty((back + 1 + forward, len(numbers)), np.int64)
        chains[back] = numbers % self.capacity
        for row in range(back, 0, -1):
            previous = self._columns["previous"][chains[row]]
            chains[row - 1] = np.where((chains[row] >= 0) & (previous >= self._oldest), previous % self.capacity, -1)
        for row in range(back, back + forward):
            chains[row + 1] = np.where(chains[row] >= 0, self._following[chains[row]], -1)
        return chains.T

    def column(self, name: str) -> np.ndarray:
        """What is stored under `name`, by slot. A transition's slot is its number modulo the capacity."""
        return self._columns[name]

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        """The numbers of the transitions in these slots."""
        return self._oldest + (slots - self._oldest) % self.capacity

    def rows(self, numbers: range) -> Arrays:
        """A copy of the stored rows with these numbers."""
        slots = np.arange(numbers.start, numbers.stop) % self.capacity
        return {name: column[slots] for name, column in self._columns.items()}

    def get_state(self) -> dict[str, Any]:
        """Everything but the rows."""
        heads = {name: {str(slot): head for slot, head in s.heads.items()} for name, s in self._images.items()}
        return {"oldest": self._oldest, "total": self.total, "tails": self._tails, "heads": heads}

    def set_state(self, state: dict[str, Any]) -> None:
        """For a new replay. `restore_rows` must follow, for all the live rows and in their order."""
        self._oldest, self.total, self._tails = state["oldest"], state["total"], state["tails"]
        for name, store in self._images.items():
            for slot, head in state["heads"][name].items():
                store.set_head(int(slot), head)

    def restore_rows(self, start: int, rows: Arrays) -> None:
        """Takes back what `rows` gave for the numbers from `start` on."""
        skip = max(self._oldest - start, 0)
        self._write(start + skip, {name: array[skip:] for name, array in rows.items()})

    def _link(self, rollout: Rollout) -> np.ndarray:
        valid = np.ones_like(rollout.resets) if rollout.valid is None else rollout.valid
        numbers = self.total - 1 + np.cumsum(valid).reshape(valid.shape)
        links = np.full((len(valid) + 1, valid.shape[1]), -1)
        links[1:] = np.where(rollout.resets, -1, numbers)
        if rollout.continues:
            links[0] = self._tails.get(str(rollout.source), -1)
        self._tails[str(rollout.source)] = links[-1]
        return links[:-1]

    def _append(self, rows: Arrays) -> None:
        start, count = self.total, len(rows["reward"])
        oldest = max(self._oldest, start + count - self.capacity)
        for name, store in self._images.items():
            for number in range(self._oldest, oldest):
                store.evict(number % self.capacity, int(self._following[number % self.capacity]))
            observations = rows.pop(name)
            for row in np.flatnonzero(rows["previous"] < oldest).tolist():
                store.set_head((start + row) % self.capacity, observations[row])
            rows[f"next/{name}"] = store.newest(rows[f"next/{name}"])
        self._oldest, self.total = oldest, start + count
        self._write(start, rows)

    def _write(self, start: int, rows: Arrays) -> None:
        slots = np.arange(start, start + len(rows["reward"])) % self.capacity
        for name, legal in _ALL_LEGAL.items():
            if name in rows and name not in self._columns:
                self._columns[name] = np.full((self.capacity, rows[name].shape[1]), legal, rows[name].dtype)
        for name, column in self._columns.items():
            column[slots] = rows[name] if name in rows else _ALL_LEGAL[name]
        linked = rows["previous"] >= self._oldest
        self._following[slots] = -1
        self._following[rows["previous"][linked] % self.capacity] = slots[linked]
