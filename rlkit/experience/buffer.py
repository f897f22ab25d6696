"""The replay buffer: a ring of transitions, sampled uniformly, with n-step returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.experience.frames import FrameStore
from rlkit.experience.rollout import Rollout
from rlkit.spaces.observations import Arrays, Input

_ROWS_TO_PROJECT = 1000  # enough to tell how long episodes are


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
        mask_bytes = 0 if masks is None or "next/mask" in self._columns else masks.shape[-1]
        heads = sum(store.head_bytes for store in self._images.values()) if len(self) >= _ROWS_TO_PROJECT else 0
        return self.row_bytes + mask_bytes + heads // max(len(self), 1)

    def add(self, rollout: Rollout, rewards: np.ndarray) -> None:
        """Stores the steps of a rollout, with `rewards` in place of its own."""
        rows = {"action": rollout.actions, "reward": rewards, "discount": rollout.discounts}
        rows["previous"] = self._link(rollout)
        next_obs, next_masks = rollout.successors()
        for name, array in rollout.observations.items():
            rows[name], rows[f"next/{name}"] = array[:-1], next_obs[name]
        if next_masks is not None:
            rows["next/mask"] = next_masks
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
        columns = self._columns
        first = last = numbers % self.capacity
        reward, discount = columns["reward"][first], gamma * columns["discount"][first]
        for _ in range(n_step - 1):
            following = self._following[last]
            go = (following >= 0) & (discount > 0)
            last = np.where(go, following, last)
            reward += go * discount * columns["reward"][last]
            discount = np.where(go, discount * gamma * columns["discount"][last], discount)
        batch = {"action": columns["action"].take(first, 0), "reward": reward, "discount": discount}
        for name in self._plain:
            batch[name], batch[f"next/{name}"] = (
                columns[name].take(first, 0),
                columns[f"next/{name}"].take(last, 0),
            )
        for name, store in self._images.items():
            batch[name] = store.gather(first, columns["previous"], after=False)
            batch[f"next/{name}"] = store.gather(last, columns["previous"], after=True)
        if "next/mask" in columns:
            batch["next/mask"] = columns["next/mask"][last]
        return batch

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
        if "next/mask" in rows and "next/mask" not in self._columns:
            self._columns["next/mask"] = np.ones((self.capacity, rows["next/mask"].shape[1]), bool)
        for name, column in self._columns.items():
            column[slots] = rows.get(name, True)  # only a mask can be absent, and then all is legal
        linked = rows["previous"] >= self._oldest
        self._following[slots] = -1
        self._following[rows["previous"][linked] % self.capacity] = slots[linked]
