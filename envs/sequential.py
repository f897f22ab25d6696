"""A batch of ordinary environments, stepped one after another."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.batch import End, EnvBatch, Step, derive_seed
from rlkit.errors import EnvError

LONGEST_REBUILT_EPISODE = 100_000


class SequentialBatch(EnvBatch):
    """Resets each episode with a seed of its own, so that the seed and the actions can rebuild it."""

    def __init__(self, name: str, make: Callable[[], gym.Env[Any, Any]], num_envs: int, seed: int) -> None:
        self.name, self.num_envs, self._seed = name, num_envs, seed
        self.envs = [make() for _ in range(num_envs)]
        self.observation_space = self.envs[0].observation_space
        self.action_space = self.envs[0].action_space
        self._episodes = [-1] * num_envs
        self._history: list[np.ndarray] = []  # the latest actions of all environments
        self._began = [0] * num_envs  # where in the history each episode began; negative if before it
        self._masked = False

    def reset(self) -> Step:
        observations, infos = zip(*(self._next_episode(index) for index in range(self.num_envs)))
        return self._first_step(list(observations), list(infos))

    def step(self, actions: Sequence[Any] | np.ndarray) -> Step:
        self._history.append(np.array(actions))
        observations, rewards, infos = [], [], []
        ends: list[End] = []
        for index, env in enumerate(self.envs):
            try:
                observation, reward, terminated, truncated, info = env.step(actions[index])
            except (TypeError, ValueError) as error:
                self._explain(error, "step", "(observation, reward, terminated, truncated, info)")
                raise
            if terminated or truncated:
                # Copied, since the reset may write into the same arrays.
                last, mask = copy.deepcopy((observation, self._mask(info)))
                ends.append(End(index, "terminated" if terminated else "truncated", last, mask, dict(info)))
                observation, info = self._next_episode(index)
            if info and not self._masked:  # some environments give no mask until their first step
                self._masked = self._mask(info) is not None
            observations.append(observation)
            rewards.append(reward)
            infos.append(info)
        if len(self._history) % 1024 == 0:
            self._forget_old_actions()
        return Step(observations, rewards, [self._mask(i) for i in infos] if self._masked else None, ends)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def get_state(self) -> dict[str, Any]:
        self._forget_old_actions()
        return {
            "episodes": list(self._episodes),
            "began": list(self._began),
            "actions": np.array(self._history),
        }

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        if min(state["began"]) < 0 or any(env.spec and env.spec.nondeterministic for env in self.envs):
            return None
        self._episodes = [episode - 1 for episode in state["episodes"]]
        observations, infos = [], []
        for index, env in enumerate(self.envs):
            observation, info = self._next_episode(index)
            for actions in state["actions"][state["began"][index] :]:
                try:
                    observation, _, terminated, truncated, info = env.step(actions.copy()[index])
                except Exception:  # it ignores its seed, so this is another episode, where the move may be illegal
                    return None
                if terminated or truncated:
                    return None
            observations.append(observation)
            infos.append(info)
        self._history, self._began = list(state["actions"]), list(state["began"])
        return self._first_step(observations, infos)

    def _first_step(self, observations: list[Any], infos: list[dict[str, Any]]) -> Step:
        self._masked = any("action_mask" in info for info in infos)
        masks = [self._mask(info) for info in infos] if self._masked else None
        return Step(observations, [0.0] * self.num_envs, masks, [])

    def _next_episode(self, index: int) -> tuple[Any, dict[str, Any]]:
        self._episodes[index] += 1
        self._began[index] = len(self._history)
        try:
            result = self.envs[index].reset(seed=derive_seed(self._seed, index, self._episodes[index]))
        except (TypeError, ValueError) as error:
            self._explain(error, "reset", "(observation, info)")
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(
                f"{self.name}: reset() must return (observation, info), but returned {result!r:.80}. "
                "Update it to Gymnasium's interface."
            )
        return result

    def _mask(self, info: Any) -> Any:
        if not isinstance(info, dict):
            raise EnvError(f"{self.name}: step() must return a dict as its info, but returned {info!r:.80}.")
        return info.get("action_mask")

    def _forget_old_actions(self) -> None:
        drop = max(min(self._began), len(self._history) - LONGEST_REBUILT_EPISODE, 0)
        del self._history[:drop]
        self._began = [began - drop for began in self._began]

    def _explain(self, error: Exception, method: str, expected: str) -> None:
        """Raises a clearer error if `error` comes from unpacking a result or from passing a seed."""
        origin = list(traceback.walk_tb(error.__traceback__))[-1][0].f_globals.get("__name__", "")
        if origin != __name__ and not origin.startswith(("gymnasium.wrappers", "gymnasium.core")):
            return
        if "unpack" in str(error):
            raise EnvError(
                f"{self.name}: {method}() must return {expected}, but its result gave: {error}. "
                "Update it to Gymnasium's interface."
            ) from None
        if "keyword argument" in str(error):
            raise EnvError(f"{self.name}: {error}. Declare it as reset(self, *, seed=None, options=None).") from None
