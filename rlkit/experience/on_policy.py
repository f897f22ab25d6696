"""The experience sources of on-policy agents: fresh rollouts, minibatch epochs and asynchronous gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.experience.rollout import NEXT, OBS, Fields, Rollout, side_by_side, to_fields, under
from rlkit.experience.source import Burst, Experience

_NOT_BY_ROW = {"reward", "state", "next/state", "is_first", "is_last", "is_terminal", "valid"}


class Rollouts(Experience):
    """This source gives one gradient update on each rollout, as it arrives, as a batch of `Sequences`.

    Args:
        length: The steps of each environment in a rollout.
    """

    sequences = on_policy = True

    def __init__(self, length: int) -> None:
        self.length = length
        self._waiting: Burst | None = None

    def start(self, num_envs: int, workers: int, frames: int) -> int:
        self.context.check_split("num_envs", num_envs)
        return self.length

    def add(self, rollout: Rollout, step: int) -> None:
        self._waiting = Burst(shared=self.fields(rollout), statistics=rollout.statistics)

    def bursts(self, step: int) -> Iterator[Burst]:
        burst, self._waiting = self._waiting, None
        if burst is not None:
            yield burst

    def fields(self, rollout: Rollout) -> Fields:
        """Returns the fields of `Sequences` for a whole rollout."""
        record, normalizer = rollout.record, self.context.normalizer
        size, steps = record["reward"].size, rollout.steps

        def flat(array: np.ndarray) -> np.ndarray:
            return array.reshape(size, *array.shape[2:])

        fields = to_fields({key: flat(array) for key, array in record.items() if key not in _NOT_BY_ROW})
        fields["reward"] = normalizer.scale(normalizer.clip(record["reward"]))
        fields["discount"] = rollout.discounts * np.float32(self.context.gamma)
        fields["reset"] = record["is_last"]
        fields["last_obs"] = under(OBS, rollout.following)
        if "value" in self.context.model.network.outputs:
            fields["final_value"] = self._final_values(rollout)
        if "state" in record:
            fields["state"], fields["final_state"] = record["state"][0], flat(record["next/state"])
        if steps < size or rollout.skips_steps:  # other fields would have the update compiled anew, which takes seconds
            fields["valid"] = record["valid"].ravel()
            fields["weight"] = fields["valid"] * np.float32(size / max(steps, 1))
        return fields

    def get_state(self) -> dict[str, Any]:
        burst = self._waiting
        return {"waiting": burst and {"shared": burst.shared, "statistics": burst.statistics}}

    def set_state(self, state: dict[str, Any]) -> None:
        self._waiting = state["waiting"] and Burst(**state["waiting"])

    def _final_values(self, rollout: Rollout) -> np.ndarray:
        """Truncations are rare, so valuing them in NumPy spares the learner a pass over every `next_obs`."""
        record = rollout.record
        values = np.zeros(record["reward"].shape, np.float32)
        truncated = record["is_last"] & ~record["is_terminal"]
        if truncated.any():
            inputs = {name: array[truncated] for name, array in under(NEXT + OBS, record).items()}
            state = record["next/state"][truncated] if "state" in record else None
            outputs, _ = self.context.model.run_all(inputs, state, rollout.statistics)
            values[truncated] = outputs["value"][:, 0]
        return values


class AsyncGradients(Rollouts):
    """This source gives A3C's asynchronous updates (Mnih et al., 2016).

    Each remote worker computes clipped gradients on its own rollout, at the weights that it acted with. The learner
    applies them in the order of arrival, and no worker waits for another. With one worker in the learner's process,
    this is `Rollouts`.

    Args:
        length: The steps of each environment in a rollout.
    """


class Epochs(Rollouts):
    """This source gives several passes in shuffled minibatches, once every worker has sent a rollout.

    Without memory, a minibatch is any steps, laid out as one step of as many environments. With memory, it is the
    whole rollouts of some environments.

    Args:
        length: The steps of each environment in a rollout.
        epochs: The passes over each rollout.
        batch_size: The steps in a minibatch.
    """

    def __init__(self, length: int, epochs: int, batch_size: int) -> None:
        super().__init__(length)
        self.epochs, self.batch_size = epochs, batch_size
        self._workers = 1
        self._gathered: list[Rollout] = []

    def start(self, num_envs: int, workers: int, frames: int) -> int:
        self._workers, self._gathered = workers, []
        self.context.check_split("a minibatch", self._layout(self.length, num_envs * workers)[1])
        return self.length

    def waits_for_others(self, worker: int) -> bool:
        return any(rollout.worker == worker for rollout in self._gathered)

    def add(self, rollout: Rollout, step: int) -> None:
        self._gathered.append(rollout)
        if len(self._gathered) == self._workers:
            super().add(side_by_side(self._gathered), step)
            self._gathered = []

    def bursts(self, step: int) -> Iterator[Burst]:
        for burst in super().bursts(step):
            rows = self._shuffled(step, *burst.shared["reward"].shape)
            yield dataclasses.replace(burst, count=len(rows), per_update={"rows": rows})

    def _layout(self, length: int, envs: int) -> tuple[int, int]:
        """Returns the steps and the columns of a minibatch."""
        steps = length if self.context.model.network.state_size else 1
        return steps, min(max(self.batch_size // steps, 1), length * envs // steps)

    def _shuffled(self, step: int, length: int, envs: int) -> np.ndarray:
        """Returns the rows [updates, steps, columns] of each minibatch. An epoch leaves out what does not fill one."""
        rng = np.random.default_rng(derive_seed(self.context.seed, step, 0))
        steps, width = self._layout(length, envs)
        columns = np.arange(length * envs, dtype=np.int32).reshape(steps, -1)
        count = columns.shape[1]
        order = [rng.permutation(count)[: count - count % width] for _ in range(self.epochs)]
        return columns[:, np.reshape(order, (-1, width))].swapaxes(0, 1)
