"""Agents that learn from each rollout once, as it arrives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.agent.settings import AgentSettings
from rlkit.config.fields import setting
from rlkit.experience.rollout import Rollout
from rlkit.networks.keras_backend import Tensors, prepare
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf

KEPT = "kept/"  # marks an array with a row for each step, which losses find in `Sequences.kept`


@dataclass(frozen=True)
class OnPolicySettings(AgentSettings):
    rollout_length: int = setting(5, "Steps of each environment in one rollout.", low=1)


class Sequences(NamedTuple):
    """T steps of N environments, as losses get them. What networks read is flat, with B = T × N."""

    obs: Tensors  # [B, ...], normalised, by input: `vector`, `image`, `index`
    mask: Tensor  # [B, A], or None
    action: Tensor  # [B, choices] counted from 0, or [B, D] with the bounds at ±1
    reward: Tensor  # [T, N]
    discount: Tensor  # [T, N]: γ, or 0 where nothing follows
    reset: Tensor  # [T, N]: whether a new episode follows
    final_value: Tensor  # [T, N]: the value of a truncated episode's last observation
    last_obs: Tensors  # [N, ...], after the last step
    state: Tensor  # [N, size], before the first step; or None
    weight: Tensor  # [B]: 0 for steps that a vector environment spent on a reset; or None
    kept: Tensors  # [B, ...]: the outputs that acted, if recorded, and what was worked out for a whole rollout
    scheduled: Tensors  # the present value of each setting that is a schedule

    def next_values(self, value: Tensor, last_value: Tensor) -> Tensor:
        """The value [T, N] of what follows each step, from value [T, N] and last_value [N]."""
        return tf.where(self.reset, self.final_value, tf.concat([value[1:], last_value[None]], 0))

    def take(self, rows: Tensor) -> Sequences:
        """The steps at `rows` [T', N'] of the B. `state` and `last_obs` fit only where each column is a whole one."""

        def gather(tensors: Any, indices: Tensor) -> Any:
            return tf.nest.map_structure(lambda x: x if x is None else tf.gather(x, indices), tensors)

        flat, envs = tf.reshape(rows, [-1]), rows[0] % self.reward.shape[1]
        taken = {name: gather(getattr(self, name), flat) for name in ("obs", "mask", "action", "weight", "kept")}
        taken |= {name: gather(getattr(self, name), envs) for name in ("last_obs", "state")}
        for name in ("reward", "discount", "reset", "final_value"):
            taken[name] = gather(tf.reshape(getattr(self, name), [-1]), rows)
        return self._replace(**taken)

    def part(self, index: int, count: int) -> Sequences:
        """One of `count` equal parts of the environments."""
        rows = np.arange(self.action.shape[0], dtype=np.int32).reshape(self.reward.shape)
        return self.take(tf.constant(np.split(rows, count, 1)[index]))


class OnPolicyAgent(Agent):
    Settings = OnPolicySettings

    def __init__(self, observation_space: Any, action_space: Any, **arguments: Any) -> None:
        super().__init__(observation_space, action_space, **arguments)
        self._waiting: Arrays | None = None

    def expect(self, num_envs: int, frames: int, workers: int = 1) -> int:
        self.check_split("num_envs", num_envs)
        return int(self.settings.rollout_length)

    def store(self, rollout: Rollout) -> None:
        if self._waiting is not None:  # the user's loop calls `update` less often than rollouts fill
            self.learn()
        acted_with = self.acting._model.statistics
        super().store(rollout)
        if self._waiting is not None:
            self._waiting |= acted_with  # so that learning sees the observations as acting did

    def remember(self, rollout: Rollout) -> None:
        self._waiting = self._arrays(rollout)

    def learn(self) -> None:
        if self._waiting is not None:
            self.start(self._waiting)
            self._waiting = None

    def gradients(self, rollout: Rollout) -> np.ndarray:
        """In a worker: the clipped gradients of a rollout, at the weights that acted."""
        self._latest = self._arrays(rollout) | self.shared_arrays()
        return self.learner.gradients(self._latest, self.acting._model.parameters)

    def apply(self, gradients: np.ndarray) -> None:
        """In the owner of the global parameters: starts a step along a worker's gradients."""
        rates = {name: array for name, array in self.shared_arrays().items() if name in self._rate_names()}
        self._pending = self.learner.apply(rates, gradients, self.steps)
        self.updates += 1

    def read(self, tensors: Tensors) -> Sequences:
        """The whole rollout, or its `rows`."""
        inputs = self.encoder.inputs
        obs, last_obs = ({name: tensors[prefix + name] for name in inputs} for prefix in ("", "last/"))
        kept = {name.removeprefix(KEPT): x for name, x in tensors.items() if name.startswith(KEPT)}
        batch = Sequences(
            obs, tensors.get("mask"), tensors["action"], tensors["reward"], self.settings.gamma * tensors["discount"],
            tensors["reset"], tensors["final_value"], last_obs, tensors.get("state"), tensors.get("weight"), kept,
            self.scheduled(tensors),
        )  # fmt: skip
        batch = batch.take(tensors["rows"]) if "rows" in tensors else batch
        obs, last_obs = (prepare(inputs, tensors | raw) for raw in (batch.obs, batch.last_obs))
        return batch._replace(obs=obs, last_obs=last_obs)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"waiting": self._waiting}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._waiting = state["waiting"]

    def _arrays(self, rollout: Rollout) -> Arrays:
        size = rollout.rewards.size
        arrays = {
            "action": rollout.actions.reshape(size, -1),
            "reward": self.normalizer.scale(self.normalizer.clip(rollout.rewards)),
            "discount": rollout.discounts,
            "reset": rollout.resets,
            "final_value": self._final_values(rollout),
        }
        for name, array in rollout.observations.items():
            arrays[name], arrays[f"last/{name}"] = array[:-1].reshape(size, *array.shape[2:]), array[-1]
        arrays |= {KEPT + name: array.reshape(size, -1) for name, array in rollout.outputs.items()}
        if rollout.masks is not None:
            arrays["mask"] = rollout.masks[:-1].reshape(size, -1)
        if rollout.state is not None:
            arrays["state"] = rollout.state
        if rollout.valid is not None:
            arrays["weight"] = rollout.valid.ravel() * (size / max(rollout.steps, 1))
        return arrays

    def _final_values(self, rollout: Rollout) -> np.ndarray:
        """Truncations are rare, so NumPy values them, and the compiled call keeps one shape."""
        values = np.zeros(rollout.rewards.shape, np.float32)
        for final in rollout.finals:
            if rollout.discounts[final.time, final.env] and "value" in self.acting._spec.network.outputs:
                values[final.time, final.env] = self.acting._run_all(final.inputs, final.state)[0]["value"][0, 0]
        return values
