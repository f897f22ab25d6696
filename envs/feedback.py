"""Adds the previous action and reward to each observation, which a recurrent network can use."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.envs.batch import Actions, BatchWrapper, EnvBatch, Step
from rlkit.envs.rows import as_batch
from rlkit.errors import EnvError

ACTION, REWARD = "previous_action", "previous_reward"


class _PreviousEntries:
    """The two entries that a Dict observation gains. Any other becomes the entry `observation` beside them."""

    def __init__(self, observed: gym.Space[Any], acted: gym.Space[Any]) -> None:
        self._is_dict = isinstance(observed, spaces.Dict)
        entries = dict(observed.spaces) if isinstance(observed, spaces.Dict) else {"observation": observed}
        if taken := sorted(entries.keys() & {ACTION, REWARD}):
            raise EnvError(f"The observation already has the entry {taken[0]}. Leave previous_action_reward out.")
        self.width = spaces.flatdim(acted)
        added = {
            key: spaces.Box(-np.inf, np.inf, (width,), np.float32) for key, width in [(ACTION, self.width), (REWARD, 1)]
        }
        self.space = spaces.Dict(entries | added)

    def add(self, observation: Any, action: np.ndarray, reward: np.ndarray) -> dict[str, Any]:
        """Adds a flat action [..., width] and a reward [..., 1] to an observation, or to a batch of them."""
        own = dict(observation) if self._is_dict else {"observation": observation}
        return own | {ACTION: action, REWARD: reward}


class WithPrevious(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that adds the entries. Discrete actions are one-hot, and an episode's first observation has zeros."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._entries = _PreviousEntries(env.observation_space, env.action_space)
        self.observation_space = self._entries.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        no_action, no_reward = np.zeros(self._entries.width, np.float32), np.zeros(1, np.float32)
        return self._entries.add(observation, no_action, no_reward), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        flat = np.array(spaces.flatten(self.env.action_space, action), np.float32)
        observation = self._entries.add(observation, flat, np.array(reward, np.float32).reshape(-1))
        return observation, reward, terminated, truncated, info


class BatchWithPrevious(BatchWrapper):
    """A batch that takes no wrappers, such as a vector environment, with the entries that `WithPrevious` adds."""

    def __init__(self, batch: EnvBatch) -> None:
        super().__init__(batch)
        self._entries = _PreviousEntries(batch.observation_space, batch.action_space)
        self.observation_space = self._entries.space

    def reset(self) -> Step:
        step = self.batch.reset()
        no_actions = np.zeros((self.num_envs, self._entries.width), np.float32)
        no_rewards = np.zeros((self.num_envs, 1), np.float32)
        return step._replace(observations=self._entries.add(step.observations, no_actions, no_rewards))

    def step(self, actions: Actions) -> Step:
        step = self.batch.step(actions)
        flat = _flatten_batch(self.action_space, as_batch(self.action_space, actions))
        rewards = np.array(step.rewards, np.float32).reshape(-1, 1)
        ends = step.ends
        if ends is not None:
            rows, finals = ends.is_last & ends.valid, as_batch(self.batch.observation_space, ends.final_observations)
            ends = ends._replace(final_observations=self._entries.add(finals, flat[rows], rewards[rows]))
            flat[ends.is_last] = rewards[ends.is_last] = 0
        return step._replace(observations=self._entries.add(step.observations, flat, rewards), ends=ends)


def _flatten_batch(space: gym.Space[Any], actions: Any) -> np.ndarray:
    """Returns float32 [N, width], in which each row is what `gymnasium.spaces.flatten` makes of its action."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.concatenate([_flatten_batch(space[key], actions[key]) for key in keys], 1)
    rows = np.reshape(actions, (len(actions), -1))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return rows.astype(np.float32)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    one_hot = np.zeros((len(rows), sizes.sum()), np.float32)
    np.put_along_axis(one_hot, rows.astype(np.int64) - np.ravel(space.start) + (sizes.cumsum() - sizes), 1, axis=1)
    return one_hot
