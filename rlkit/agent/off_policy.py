"""Agents that learn from replay and bootstrap from target networks."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.agent.settings import AgentSettings
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.memory import check_fits
from rlkit.experience.prioritized import PrioritizedBuffer
from rlkit.experience.rollout import Rollout
from rlkit.learner.learner import EACH
from rlkit.networks.keras_backend import Tensors, prepare
from rlkit.spaces.actions import Choices
from rlkit.spaces.observations import Input
from rlkit.system.backend import Tensor, tf


@dataclass(frozen=True)
class OffPolicySettings(AgentSettings):
    replay_size: int = setting(1_000_000, "How many transitions the replay holds.", low=1)
    warmup: int = setting(1000, "Steps of random play before learning starts.", low=0)
    batch_size: int = setting(64, "Transitions in one update.", low=1)
    update_every: int = setting(32, "Steps between bursts of updates.", low=1)
    updates: int = setting(16, "Updates in each burst, which run in one compiled call.", low=1)
    n_step: int = setting(1, "Steps of reward in each target, per environment.", low=1)
    prioritized: bool = setting(False, "Replay a transition more often, the larger its last TD error.")
    priority_alpha: float = setting(0.6, "The power of the error in a priority; 0 is uniform.", low=0, high=1)
    priority_beta: Schedule = setting(
        "linear:0.4,1,100%", "How much of prioritizing's bias the importance weights undo.", low=0, high=1
    )


class Hard(NamedTuple):
    """Copy before the first burst of updates at or after each multiple of `period` steps."""

    period: int


class Soft(NamedTuple):
    """Move by the share `tau` after each update."""

    tau: float


class Transitions(NamedTuple):
    """A batch of B transitions, as losses get it."""

    obs: Tensors  # normalised, by input: `vector`, `image`, `index`
    action: Tensor  # [B, 1] counted from 0, or [B, D] within [-1, 1]
    reward: Tensor  # [B], summed over up to n_step steps
    discount: Tensor  # [B]: γ to the power of those steps, or 0
    next_obs: Tensors
    next_mask: Tensor  # [B, A], or None
    weight: Tensor  # [B]: importance weights under prioritized replay; or None
    noise: Tensor  # [B, draws, D], standard normal; or None
    scheduled: Tensors  # the present value of each setting that is a schedule

    def part(self, index: int, count: int) -> Transitions:
        """One of `count` equal parts."""
        size = self.reward.shape[0] // count
        rows = tf.nest.map_structure(lambda x: x if x is None else x[index * size : (index + 1) * size], self[:-1])
        return self._replace(**dict(zip(self._fields, rows)))


class OffPolicyAgent(Agent):
    Settings = OffPolicySettings

    def __init__(self, observation_space: Any, action_space: Any, **arguments: Any) -> None:
        super().__init__(observation_space, action_space, **arguments)
        if any(network.network.state_size for network in self.networks.values()):
            raise SettingError(f"{type(self).__name__} has no memory, so it takes no gru layer. Use a3c or ppo.")
        self.check_split("batch_size", self.settings.batch_size)
        self._drawn = np.zeros(0, np.int64)  # the transitions of the last call
        self._rng = np.random.default_rng(derive_seed(self.seed))
        self._bursts = 1  # in one call
        self._credit = 0  # steps whose updates are still to be made
        self._synced = 0  # the step of the last hard sync

    @abstractmethod
    def sync_rule(self) -> Hard | Soft:
        """How the target networks follow."""

    def expect(self, num_envs: int, frames: int, workers: int = 1) -> int:
        s = self.settings
        if self.replay is None:
            self.notices.append(check_fits(s.replay_size, self._make_replay(1, frames).row_bytes))
            self.replay = self._make_replay(s.replay_size, frames)
        length = math.ceil(s.update_every / num_envs)
        self._bursts = length * num_envs // s.update_every
        return length

    def remember(self, rollout: Rollout) -> None:
        assert self.replay is not None
        self.replay.add(rollout, self.normalizer.clip(rollout.rewards))
        # Counted in the replay, so that one that was not saved refills before learning goes on.
        self._credit += max(0, min(rollout.steps, self.replay.total - self.settings.warmup))

    def learn(self) -> None:
        s, rule = self.settings, self.sync_rule()
        while self._credit >= s.update_every * self._bursts:
            self._credit -= s.update_every * self._bursts
            if isinstance(rule, Hard) and self.steps // rule.period > self._synced // rule.period:
                self._synced = self.steps
                self.learner.run(self.sync_targets)
            self._start_burst(s.updates * self._bursts)

    def note_errors(self, errors: np.ndarray) -> None:
        if isinstance(self.replay, PrioritizedBuffer):
            self.replay.reprioritize(self._drawn, errors)

    def read(self, tensors: Tensors) -> Transitions:
        obs, next_obs = (prepare(self.encoder.inputs, tensors, prefix) for prefix in ("", "next/"))
        action, reward, discount = tensors["action"], tensors["reward"], tensors["discount"]
        mask, weight, noise = tensors.get("next/mask"), tensors.get("weight"), tensors.get("noise")
        return Transitions(obs, action, reward, discount, next_obs, mask, weight, noise, self.scheduled(tensors))

    def after_update(self) -> None:
        if isinstance(rule := self.sync_rule(), Soft):
            self.sync_targets(rule.tau)

    def get_state(self) -> dict[str, Any]:
        own = {"rng": self._rng.bit_generator.state, "credit": self._credit, "synced": self._synced}
        return super().get_state() | own

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._rng.bit_generator.state, self._synced = state["rng"], state["synced"]
        self._credit = state["credit"] if self.replay else 0

    def _make_replay(self, capacity: int, frames: int) -> ReplayBuffer:
        discrete = isinstance(self.codec, Choices)
        action = Input((len(self.codec.sizes),), "int32") if discrete else Input((self.codec.width,), "float32")
        if self.settings.prioritized:
            return PrioritizedBuffer(capacity, self.encoder.inputs, action, frames, self.settings.priority_alpha)
        return ReplayBuffer(capacity, self.encoder.inputs, action, frames)

    def _start_burst(self, count: int) -> None:
        s, replay = self.settings, self.replay
        assert replay is not None
        numbers = replay.draw(self._rng, count * s.batch_size)
        batch = replay.gather(numbers, s.n_step, s.gamma)
        batch["reward"] = self.normalizer.scale(batch["reward"])
        if isinstance(replay, PrioritizedBuffer):
            batch["weight"] = replay.weights(numbers.reshape(count, -1), s.priority_beta(self.steps)).ravel()
        if self.plan.draws:
            batch["noise"] = self._rng.standard_normal((len(numbers), self.plan.draws, self.codec.width), np.float32)
        self.start({EACH + k: x.reshape(count, s.batch_size, *x.shape[1:]) for k, x in batch.items()}, count)
        self._drawn = numbers
