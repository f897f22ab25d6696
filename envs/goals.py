"""Finds the task with goals beneath an environment's wrappers, and notes what it gives before they change it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rlkit.envs.inspection import is_team, layers
from rlkit.envs.team_batch import as_users_env

ACHIEVED, DESIRED = KEYS = ("achieved_goal", "desired_goal")
_HARMLESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics)

Note = dict[str, np.ndarray]


class GoalTask:
    """A goal task is the layer of a Gymnasium or a PettingZoo environment whose steps `compute_reward` describes.

    That is the outermost one that defines the method, or if that has no goals, the first wrapper of it that has.

    Attributes:
        env: The environment with all its wrappers.
        layer: The task itself.
        wrappers: Those above it that may change goals or rewards, innermost first.
    """

    def __init__(self, env: Any) -> None:
        self.env = as_users_env(env)
        self._layers = _team_layers(self.env) if is_team(self.env) else layers(self.env)
        owners = [depth for depth, layer in enumerate(self._layers) if _defines(layer, "compute_reward")]
        candidates = self._layers[: owners[0] + 1] if owners else self._layers
        depth = max((depth for depth, layer in enumerate(candidates) if goal_spaces(layer)), default=0)
        self.layer = self._layers[depth]
        self.wrappers = [layer for layer in reversed(self._layers[:depth]) if not _is_harmless(layer)]

    def method(self, name: str) -> Any:
        """Returns the method of the outermost layer that has one of this name, or None."""
        owners = [*self._layers, getattr(self.env, "unwrapped", None)]
        return next((getattr(owner, name) for owner in owners if hasattr(owner, name)), None)


class GoalTap:
    """A tap takes a note of each step of a goal task, as it was beneath the wrappers.

    It replaces the objects' methods, since a wrapper would hide the attributes that the user's wrappers read and set.

    | Key of a note | Content |
    |---|---|
    | `steps` | How many steps the task took for one of the environment. The other keys describe the last |
    | `achieved`, `desired` | The goals after the step, flattened |
    | `desired_before` | The desired goal before it |
    | `reward` | What the task paid |
    | `info/KEY/value`, `info/KEY/present` | An entry of its info, if that is numbers |

    Args:
        env: One copy of the environment, with all its wrappers.
        info_keys: The entries of `info` to note.

    Attributes:
        observation: What the environment's last step returned.
    """

    def __init__(self, env: Any, info_keys: Sequence[str]) -> None:
        task = GoalTask(env)
        self.observation: Any = None
        self._info_keys, self._is_team = info_keys, is_team(task.env)
        self._notes: dict[Any, Note] = {agent: {} for agent in (task.env.possible_agents if self._is_team else [None])}
        self._under_way: dict[Any, Note] = {}
        self._desired: dict[Any, np.ndarray] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the first value of each entry
        self._task_reset, task.layer.reset = task.layer.reset, self._reset_task
        self._task_step, task.layer.step = task.layer.step, self._step_task
        self._env_step, task.env.step = task.env.step, self._step_env

    @property
    def notes(self) -> list[Note]:
        """The note of the last step, or for a team one for each possible agent. That of an absent agent is empty."""
        return list(self._notes.values())

    def _step_env(self, action: Any) -> Any:
        self._under_way = {}
        result = self._env_step(action)
        self._notes = {agent: self._under_way.get(agent, {}) for agent in self._notes}
        self._under_way, self.observation = {}, result[0] if isinstance(result, tuple) else None
        return result

    def _reset_task(self, *args: Any, **kwargs: Any) -> Any:
        result = self._task_reset(*args, **kwargs)
        with contextlib.suppress(TypeError, ValueError, LookupError):  # the worker names a malformed result
            self._desired = {agent: flatten(seen[DESIRED]) for agent, seen in self._by_agent(result[0]).items()}
        return result

    def _step_task(self, action: Any) -> Any:
        result = self._task_step(action)
        with contextlib.suppress(TypeError, ValueError, LookupError):  # as above
            observations, rewards, _, _, infos = map(self._by_agent, result)
            for agent, observation in observations.items():
                self._under_way[agent] = self._note(agent, observation, rewards.get(agent, 0), infos.get(agent, {}))
        return result

    def _by_agent(self, value: Any) -> dict[Any, Any]:
        return dict(value) if self._is_team else {None: value}

    def _note(self, agent: Any, observation: Any, reward: Any, info: Mapping[str, Any]) -> Note:
        desired = flatten(observation[DESIRED])
        note = {
            "steps": np.array(self._under_way.get(agent, {}).get("steps", 0) + 1, np.int32),
            "achieved": flatten(observation[ACHIEVED]),
            "desired": desired,
            "desired_before": self._desired.get(agent, desired),
            "reward": np.array(reward, np.float64).reshape(()),
        }
        self._desired[agent] = desired
        for key in self._info_keys:
            value = np.asarray(info.get(key))
            if value.dtype.kind in "biuf" and self._shapes.setdefault(key, value.shape) == value.shape:
                note |= {f"info/{key}/value": value.astype(np.float64), f"info/{key}/present": np.array(True)}
        return note


def goal_spaces(layer: Any) -> tuple[gym.Space[Any], gym.Space[Any]] | None:
    """Returns the spaces of a layer's achieved and desired goal, or None if it does not have both."""
    space = layer.observation_space(layer.possible_agents[0]) if is_team(layer) else None
    space = getattr(layer, "observation_space", None) if space is None else space
    if isinstance(space, gym.spaces.Dict) and all(key in space.spaces for key in KEYS):
        return space[ACHIEVED], space[DESIRED]
    return None


def flatten(goal: Any) -> np.ndarray:
    """Returns a goal's numbers as one new float64 vector, in the order of `spaces.describe`."""
    if isinstance(goal, Mapping):
        goal = tuple(goal[key] for key in sorted(goal, key=str))
    if isinstance(goal, tuple):
        return np.concatenate([flatten(part) for part in goal])
    return np.array(goal, np.float64).ravel()


def _team_layers(team: Any) -> list[Any]:
    found = [team]
    while is_team(inner := vars(found[-1]).get("env")):
        found.append(inner)
    return found


def _defines(layer: Any, name: str) -> bool:
    """Says whether the layer has the attribute itself, and does not only pass on what is beneath it."""
    return inspect.getattr_static(layer, name, None) is not None


def _is_harmless(wrapper: Any) -> bool:
    return type(wrapper) in _HARMLESS or type(wrapper).__module__.startswith("rlkit.envs.")
