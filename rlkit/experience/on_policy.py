"""The experience sources of on-policy agents: fresh rollouts, minibatch epochs and asynchronous gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.experience.rollout import Rollout, side_by_side
from rlkit.experience.source import Burst, Experience, Fields


class Rollouts(Experience):
    """One gradient update on each rollout of `length` steps, as it arrives."""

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
        """The fields of `Sequences` for a whole rollout."""
        normalizer, size = self.context.normalizer, rollout.rewards.size

        def flat(array: np.ndarray) -> np.ndarray:
            return array.reshape(size, *array.shape[2:])

        next_obs, next_masks = rollout.successors()
        fields: Fields = {
            "obs": {name: flat(array[:-1]) for name, array in rollout.observations.items()},
            "action": rollout.actions.reshape(size, -1),
            "reward": normalizer.scale(normalizer.clip(rollout.rewards)),
            "discount": rollout.discounts * np.float32(self.context.gamma),
            "reset": rollout.resets,
            "last_obs": {name: array[-1] for name, array in rollout.observations.items()},
            "next_obs": {name: flat(array) for name, array in next_obs.items()},
            "extras": {name: array.reshape(size, -1) for name, array in rollout.outputs.items()},
        }
        if "value" in self.context.policy._spec.network.outputs:
            fields["final_value"] = self._final_values(rollout)
        if rollout.masks is not None and next_masks is not None:
            fields["mask"], fields["next_mask"] = flat(rollout.masks[:-1]), flat(next_masks)
        if rollout.state is not None:
            final_state = np.zeros((*rollout.rewards.shape, rollout.state.shape[1]), np.float32)
            for final in rollout.finals:
                final_state[final.time, final.env] = final.state
            fields["state"], fields["final_state"] = rollout.state, flat(final_state)
        if rollout.valid is not None:
            fields["weight"] = rollout.valid.ravel() * (size / max(rollout.steps, 1))
        return fields

    def get_state(self) -> dict[str, Any]:
        burst = self._waiting
        return {"waiting": burst and {"shared": burst.shared, "statistics": burst.statistics}}

    def set_state(self, state: dict[str, Any]) -> None:
        self._waiting = state["waiting"] and Burst(**state["waiting"])

    def _final_values(self, rollout: Rollout) -> np.ndarray:
        """Truncations are rare, so valuing them in NumPy spares the learner a pass over every `next_obs`."""
        values = np.zeros(rollout.rewards.shape, np.float32)
        truncated = [final for final in rollout.finals if rollout.discounts[final.time, final.env]]
        policy = self.context.policy
        newest = policy._model.statistics
        if rollout.statistics is not None and self.context.normalizer.revision > 1:
            policy._model.statistics = rollout.statistics  # as the learner will read the rest of the rollout
        for final in truncated:
            values[final.time, final.env] = policy._run_all(final.inputs, final.state)[0]["value"][0, 0]
        policy._model.statistics = newest
        return values


class AsyncGradients(Rollouts):
    """A3C's asynchronous updates (Mnih et al., 2016).

    Each remote worker computes clipped gradients on its own rollout, at the weights that it acted with. The learner
    applies them in the order of arrival, and no worker waits for another. With one worker in the learner's process,
    this is `Rollouts`.
    """

    learns_in_workers = True

    def add_gradients(self, gradients: np.ndarray) -> None:
        """Takes what a worker sent in place of its rollout."""
        self._waiting = Burst(gradients=gradients)


class Epochs(Rollouts):
    """`epochs` passes in shuffled minibatches of `batch_size` steps, once every worker has sent a rollout.

    Without memory, a minibatch is any steps, laid out as one step of as many environments. With memory, it is the
    whole rollouts of some environments.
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
        return any(rollout.source == worker for rollout in self._gathered)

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
        """The steps and the columns of a minibatch."""
        steps = length if self.context.policy._spec.network.state_size else 1
        return steps, min(max(self.batch_size // steps, 1), length * envs // steps)

    def _shuffled(self, step: int, length: int, envs: int) -> np.ndarray:
        """The rows [updates, steps, columns] of each minibatch. What does not fill one sits that epoch out."""
        rng = np.random.default_rng(derive_seed(self.context.seed, step, 0))
        steps, width = self._layout(length, envs)
        columns = np.arange(length * envs, dtype=np.int32).reshape(steps, -1)
        count = columns.shape[1]
        order = [rng.permutation(count)[: count - count % width] for _ in range(self.epochs)]
        return columns[:, np.reshape(order, (-1, width))].swapaxes(0, 1)
