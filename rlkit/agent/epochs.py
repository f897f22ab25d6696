"""Agents that go over each rollout several times, in minibatches."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlkit.agent.on_policy import KEPT, OnPolicyAgent, OnPolicySettings, Sequences
from rlkit.config.fields import setting
from rlkit.envs.batch import derive_seed
from rlkit.experience.rollout import Rollout, side_by_side
from rlkit.learner.learner import EACH
from rlkit.networks.keras_backend import Tensors


@dataclass(frozen=True)
class EpochSettings(OnPolicySettings):
    epochs: int = setting(10, "Passes over each rollout, which all run in one compiled call.", low=1)
    batch_size: int = setting(64, "Steps in one update. With memory, rounded down to whole environments.", low=1)


class EpochAgent(OnPolicyAgent):
    """Learns once it has a rollout from every worker.

    Without memory, a minibatch is any steps, laid out as one step of as many environments. With memory, it is the
    whole rollouts of some environments.
    """

    Settings: ClassVar[Any] = EpochSettings

    def __init__(self, observation_space: Any, action_space: Any, **arguments: Any) -> None:
        super().__init__(observation_space, action_space, **arguments)
        self._workers = 1
        self._gathered: list[Rollout] = []

    @abstractmethod
    def estimate(self, rollout: Sequences) -> Tensors:
        """Tensors [B] that stay fixed through all epochs. Each minibatch has its rows of them in `kept`."""

    def expect(self, num_envs: int, frames: int, workers: int = 1) -> int:
        self._workers, self._gathered, length = workers, [], int(self.settings.rollout_length)
        self.check_split("a minibatch", self._layout(length, num_envs * workers)[1])
        return length

    def holds(self, worker: int) -> bool:
        return any(rollout.source == worker for rollout in self._gathered)

    def remember(self, rollout: Rollout) -> None:
        self._gathered.append(rollout)
        if len(self._gathered) == self._workers:
            super().remember(side_by_side(self._gathered))
            self._gathered = []

    def learn(self) -> None:
        if self._waiting is not None:
            rows = self._shuffled(*self._waiting["reward"].shape)
            self.start(self._waiting | {EACH + "rows": rows}, len(rows))
            self._waiting = None

    def precompute(self, tensors: Tensors) -> Tensors:
        return {KEPT + name: x for name, x in self.estimate(self.read(tensors)).items()}

    def _layout(self, length: int, envs: int) -> tuple[int, int]:
        """The steps and the columns of a minibatch."""
        steps = length if self.acting._spec.network.state_size else 1
        return steps, min(max(self.settings.batch_size // steps, 1), length * envs // steps)

    def _shuffled(self, length: int, envs: int) -> np.ndarray:
        """The rows [updates, steps, columns] of each minibatch. What does not fill one sits that epoch out."""
        rng = np.random.default_rng(derive_seed(self.seed, self.steps, 0))
        steps, width = self._layout(length, envs)
        columns = np.arange(length * envs, dtype=np.int32).reshape(steps, -1)
        count = columns.shape[1]
        order = [rng.permutation(count)[: count - count % width] for _ in range(self.settings.epochs)]
        return columns[:, np.reshape(order, (-1, width))].swapaxes(0, 1)
