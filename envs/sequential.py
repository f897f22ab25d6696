"""A batch of ordinary environments, stepped one after another."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rlkit.envs.batch import ONE_COPY, Actions, EnvBatch, LastStep, Seeding, Step, gather_ends
from rlkit.envs.calls import raised_in, refused_arguments
from rlkit.envs.infos import ListInfos
from rlkit.envs.inspection import is_simulator, layers, runs_ale
from rlkit.envs.masks import KEY
from rlkit.envs.packing import pack, unpack
from rlkit.envs.process import SILENT_ENDINGS, report_exit, reporting_exits
from rlkit.errors import EnvError

LONGEST_REBUILT_EPISODE = 100_000
_RESULTS = {"reset": "(observation, info)", "step": "(observation, reward, terminated, truncated, info)"}
# Modules whose `reset` and `step` pass the call on and unpack its result.
_CALLERS = (
    __name__,
    "rlkit.envs.masking",
    "rlkit.envs.repeating",
    "rlkit.envs.rewards",
    "rlkit.envs.showing",
    "gymnasium.wrappers",
    "gymnasium.core",
)


class SequentialBatch(EnvBatch):
    """Copies of an ordinary environment, stepped one after another in this process.

    Where each episode has a seed of its own, that seed and the recorded actions can rebuild it. That is done only on a
    simulator, since on a real device it would repeat every move.

    Args:
        name: What errors call the environment.
        make: Makes one copy.
        num_envs: The number of copies.
        seed_for: Gives the seed for a row and the number of its episode, both counted from 0.
        seeding: Which resets get their seed.
        cleanup: Is called after the copies are closed.
        has_other_copies: Whether more copies of the environment run beside these, which no device does.
    """

    def __init__(
        self,
        name: str,
        make: Callable[[], gym.Env[Any, Any]],
        num_envs: int,
        seed_for: Callable[[int, int], int],
        seeding: Seeding = "episode",
        cleanup: Callable[[], object] | None = None,
        has_other_copies: bool = False,
    ) -> None:
        self.name = name
        self.num_envs = num_envs
        self._seed_for = seed_for
        self._is_one_of_several = has_other_copies or num_envs > 1
        self.envs: list[gym.Env[Any, Any]] = []
        with contextlib.ExitStack() as stack:
            if cleanup is not None:
                stack.callback(cleanup)
            for _ in range(num_envs):
                self.envs.append(make())
                stack.callback(self._close, self.envs[-1])
            self._open = stack.pop_all()
        self.observation_space = self.envs[0].observation_space
        self.action_space = self.envs[0].action_space
        self._nested_actions = isinstance(self.action_space, spaces.Dict | spaces.Tuple)
        self._asked_seeding = seeding
        if seeding == "auto":  # ALE reloads its ROM for each seed, which takes 20 times as long as a reset
            seeding = "once" if runs_ale(self.envs[0]) else "episode"
        self._seeding = seeding
        self.episodes = [-1] * num_envs  # the number of the one under way in each copy
        self._history: list[np.ndarray] = []  # the latest actions of all environments
        self._began = [0] * num_envs  # where in the history each episode began; negative if before it
        self._masked = False

    @property
    def is_simulator(self) -> bool:
        """Whether the environment is shown to be no real device."""
        return is_simulator(self.envs[0], self._is_one_of_several)

    @property
    def seeds_each_episode(self) -> bool:
        """Whether every episode has a seed of its own."""
        return self._seeding == "episode"

    def number_episodes(self, first_seed: int) -> None:
        """Gives the episodes from the next `reset` on the seeds `first_seed`, `first_seed` + 1, ..., dealt by row."""
        self._seed_for = lambda row, episode: first_seed + episode * self.num_envs + row
        self._seeding = "episode" if self._asked_seeding == "auto" else self._asked_seeding
        self.episodes = [-1] * self.num_envs

    def reset(self) -> Step:
        observations, infos = zip(*[self.next_episode(index) for index in range(self.num_envs)])
        return self._first_step(list(observations), list(infos))

    def step(self, actions: Actions) -> Step:
        self._history.append(pack(self.action_space, actions) if self._nested_actions else np.array(actions))
        observations, rewards, infos = [], [], []
        last_steps: list[LastStep] = []
        last_infos: dict[int, dict[str, Any]] = {}
        for index, env in enumerate(self.envs):
            try:
                observation, reward, terminated, truncated, info = env.step(actions[index])
            except (TypeError, ValueError, *SILENT_ENDINGS) as error:
                self._explain(error, env, "step")
                raise
            if terminated or truncated:
                # Copies, since the reset may write into the same arrays.
                final_observation, final_mask = copy.deepcopy((observation, self._mask(info)))
                last_steps.append(LastStep(index, bool(terminated), final_observation, final_mask))
                last_infos[index] = dict(info)
                observation, info = self.next_episode(index)
            if info and not self._masked:  # some environments give no mask until their first step
                self._masked = self._mask(info) is not None
            observations.append(observation)
            rewards.append(reward)
            infos.append(info)
        if len(self._history) % 1024 == 0:
            self._forget_old_actions()
        masks = [self._mask(info) for info in infos] if self._masked else None
        if not last_steps:
            return Step(observations, rewards, masks, ListInfos(infos))
        for index, info in last_infos.items():
            infos[index] = info
        return Step(observations, rewards, masks, ListInfos(infos), gather_ends(self.num_envs, last_steps))

    def close(self) -> None:
        self._open.close()

    def get_state(self) -> dict[str, Any]:
        if self._seeding != "episode":
            return {}
        self._forget_old_actions()
        return {
            "episodes": list(self.episodes),
            "began": list(self._began),
            "actions": np.array(self._history),
        }

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        repeats = self._seeding == "episode" and not any(env.spec and env.spec.nondeterministic for env in self.envs)
        if not repeats or min(state["began"]) < 0:
            return None
        if min(state["began"]) < len(state["actions"]) and not self.is_simulator:
            return None
        self.episodes = [episode - 1 for episode in state["episodes"]]
        observations, infos = [], []
        for index, env in enumerate(self.envs):
            observation, info = self.next_episode(index)
            recorded = state["actions"][state["began"][index] :]
            if len(recorded):  # a sensor shows itself before the first move, by a reset that its seed does not repeat
                first = copy.deepcopy(observation)
                self.episodes[index] -= 1
                observation, info = self.next_episode(index)
                if not data_equivalence(first, observation, exact=True):
                    return None
            with reporting_exits(self.name, "step()"):
                for actions in recorded:
                    try:
                        observation, _, terminated, truncated, info = env.step(self._recorded(actions, index))
                    except Exception:  # it ignores its seed, so this is another episode, where the move may be illegal
                        return None
                    if terminated or truncated:
                        return None
            observations.append(observation)
            infos.append(info)
        self._history, self._began = list(state["actions"]), list(state["began"])
        return self._first_step(observations, infos)

    def _recorded(self, actions: np.ndarray, index: int) -> Any:
        """Returns a copy of one row's action in an entry of the history, since the environment may change it."""
        return unpack(self.action_space, actions, index) if self._nested_actions else actions.copy()[index]

    def _first_step(self, observations: list[Any], infos: list[dict[str, Any]]) -> Step:
        self._masked = any(KEY in info for info in infos)
        masks = [self._mask(info) for info in infos] if self._masked else None
        return Step(observations, [0.0] * self.num_envs, masks, ListInfos(infos))

    def next_episode(self, index: int) -> tuple[Any, dict[str, Any]]:
        """Resets one copy with the seed of its next episode, and returns the observation and the info."""
        env = self.envs[index]
        self.episodes[index] = episode = self.episodes[index] + 1
        self._began[index] = len(self._history)
        seeded = self._seeding == "episode" or (self._seeding == "once" and episode == 0)
        try:
            result = env.reset(seed=self._seed_for(index, episode)) if seeded else env.reset()
        except (Exception, SystemExit) as error:
            if episode == 0:  # some simulators connect only here
                error.add_note(ONE_COPY)
            self._explain(error, env, "reset")
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(
                f"{self.name}: reset() must return {_RESULTS['reset']}, but returned {result!r:.80}. "
                "Update it to Gymnasium's interface."
            )
        return result

    def _close(self, env: gym.Env[Any, Any]) -> None:
        with reporting_exits(self.name, "close()"):
            env.close()

    def _mask(self, info: Any) -> Any:
        if not isinstance(info, dict):
            raise EnvError(f"{self.name}: step() must return a dict as its info, but returned {info!r:.80}.")
        return info.get(KEY)

    def _forget_old_actions(self) -> None:
        drop = max(min(self._began), len(self._history) - LONGEST_REBUILT_EPISODE, 0)
        del self._history[:drop]
        self._began = [began - drop for began in self._began]

    def _explain(self, error: BaseException, env: gym.Env[Any, Any], method: str) -> None:
        """Raises a clearer error for an exit, or for a fault that arose in calling `method` or unpacking its result."""
        if isinstance(error, SILENT_ENDINGS):
            report_exit(error, self.name, f"{method}()")
        module, function = raised_in(error)
        by_caller = module.startswith(_CALLERS) and function in (method, "next_episode")
        if not by_caller or not isinstance(error, TypeError | ValueError):
            return
        arguments = {"seed": 0, "options": None}
        is_call = method == "reset" and isinstance(error, TypeError)
        if is_call and any(refused_arguments(layer.reset, arguments) for layer in layers(env)):
            raise EnvError(f"{self.name}: {error}. Declare it as reset(self, *, seed=None, options=None).") from None
        raise EnvError(
            f"{self.name}: {method}() must return {_RESULTS[method]}, but its result gave: {error}. "
            "Update it to Gymnasium's interface."
        ) from error
