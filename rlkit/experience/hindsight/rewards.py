"""Asks an environment what it would pay for other goals."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs import spaces
from rlkit.envs.goals import GoalTask, flatten, goal_spaces
from rlkit.envs.inspection import running_statistics
from rlkit.errors import EnvError, SpaceError
from rlkit.experience.episodes import SUCCESS_KEYS
from rlkit.spaces.goals import Goals, check_alike, unflatten
from rlkit.spaces.observations import Space

Info = dict[str, Any]
Transform = Callable[[np.ndarray], np.ndarray]
IGNORES_GOAL = (
    "compute_reward gives the same whether or not the goal that it is given is reached. Let it go by its arguments "
    "achieved_goal and desired_goal, and not by the environment's own goal or by info."
)
_TRIAL_GOALS = 32
_TRIAL_REWARDS = np.array([-100, -1, -0.1, 0, 0.1, 1, 100])


def told_by_info(key: str) -> str:
    """Returns the reason against a reward function that reads this entry of `info`, which depends on the goal."""
    return (
        f"compute_reward or compute_terminated reads info[{key!r}], which holds for the real goal alone. Compute it "
        "from the arguments achieved_goal and desired_goal."
    )


def refusal(reason: EnvError) -> EnvError:
    """Returns the error that refuses hindsight replay for this reason."""
    return EnvError(f"her cannot relabel, since {reason} Or leave her out.")


class GoalRewards:
    """These are an environment's reward functions. Making them refuses what cannot be right, and takes no step.

    Args:
        goals: Where the agent sees the goals.
        env: The environment with all its wrappers. It may be closed.

    Attributes:
        reward: `compute_reward`, for flat goals in the task's own units.
        terminated: `compute_terminated`, if there is one.
        info_keys: The entries of `info` that those read.
        wrappers: The names of the wrappers that may change the task's goals or rewards, for messages.
        keeps_spaces: Whether the agent sees the goals in the task's own spaces.
    """

    def __init__(self, goals: Goals, env: Any) -> None:
        task = GoalTask(env)
        if (reward := task.method("compute_reward")) is None:
            raise SpaceError(
                "her needs an environment with goals, and this one lacks compute_reward. Give it the method "
                "compute_reward(achieved_goal, desired_goal, info), or leave her out."
            )
        own_spaces = goal_spaces(task.layer)
        described = [spaces.describe(space) for space in own_spaces] if own_spaces else goals.spaces
        check_alike(*described)
        self.keeps_spaces = _have_same_bounds(own_spaces, goal_spaces(task.env))
        self.wrappers = ", ".join(type(wrapper).__name__ for wrapper in task.wrappers)
        self.reward = GoalFunction("compute_reward", reward, described)
        terminated = task.method("compute_terminated")
        self.terminated = GoalFunction("compute_terminated", terminated, described) if terminated else None
        self.info_keys: tuple[str, ...] = ()
        try:
            self._transforms = _reward_transforms(task)
            if own_spaces:
                self._try_on_samples(own_spaces[1])
        except EnvError as error:
            raise refusal(error) from error

    def wrapped(self, rewards: np.ndarray) -> np.ndarray:
        """Returns what the environment's `RewardWrapper`s make of the task's rewards [M]."""
        for transform in self._transforms:
            rewards = transform(rewards)
        return rewards

    def _try_on_samples(self, space: gym.Space[Any]) -> None:
        """Finds the entries of `info` that are read, and refuses functions that fail or ignore the goal."""
        space = copy.deepcopy(space)
        space.seed(0)
        goals = np.array([flatten(space.sample()) for _ in range(_TRIAL_GOALS)])
        achieved, desired = np.vstack([goals, goals]), np.vstack([goals, np.roll(goals, 1, 0)])
        functions = [self.reward, self.terminated] if self.terminated else [self.reward]
        self.info_keys = tuple(sorted(set().union(*(function.keys_read(achieved, desired) for function in functions))))
        if told := [key for key in self.info_keys if key in SUCCESS_KEYS]:
            raise EnvError(told_by_info(told[0]))
        if self.info_keys:  # only real infos can show more
            return
        results = [function(achieved, desired, [{}] * len(achieved)) for function in functions]
        flat_space: Any = gym.spaces.flatten_space(space)
        if flat_space.is_bounded() and np.ptp(results[0]) == 0:
            raise EnvError(IGNORES_GOAL)


class GoalFunction:
    """This calls a function of (achieved_goal, desired_goal, info), which may be written for one goal or for batches.

    It goes goal by goal until a whole batch has given the same results, which is faster.

    Args:
        name: What errors call it.
        function: The environment's method.
        goal_spaces: The spaces of its first two arguments.
    """

    def __init__(self, name: str, function: Callable[..., Any], goal_spaces: Sequence[Space]) -> None:
        self._name, self._function, self._spaces = name, function, goal_spaces
        self._vectorised: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Info]) -> np.ndarray:
        """Returns a number for each of M flat goals [M, width] and their infos."""
        try:
            return self._at_once(achieved, desired, infos) if self._vectorised else self._each(achieved, desired, infos)
        except Exception as error:
            raise EnvError(
                f"{self._name}(achieved_goal, desired_goal, info) failed with {error!r:.200}, for one goal and for a "
                "batch. Let it go by the goals and by numbers in each step's info, and not by the environment's state."
            ) from error

    def keys_read(self, achieved: np.ndarray, desired: np.ndarray) -> set[str]:
        """Returns the keys that the function looks up in `info` for these goals, whether it finds 0 or 1 there."""
        spies = [_Spy(0), _Spy(1)]
        for spy in spies:
            for row in range(len(achieved)):
                with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it may need an array there
                    self._one(achieved[row], desired[row], spy)
        return spies[0].read | spies[1].read

    def _each(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Info]) -> np.ndarray:
        results = np.array(list(map(self._one, achieved, desired, infos)))
        if self._vectorised is None and len(set(results)) > 1:  # equal results would prove nothing
            self._vectorised = False
            with contextlib.suppress(Exception):
                self._vectorised = np.allclose(self._at_once(achieved, desired, infos), results)
        return results

    def _one(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> float:
        try:
            return np.asarray(self._function(*map(unflatten, self._spaces, (achieved, desired)), info), float).item()
        except Exception as error:
            with contextlib.suppress(Exception):  # it may take batches only
                return float(self._at_once(achieved[None], desired[None], [info])[0])
            raise error

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Info]) -> np.ndarray:
        goals = map(unflatten, self._spaces, (achieved, desired))
        return np.asarray(self._function(*goals, np.fromiter(infos, object)), float).reshape(len(achieved))


class _Spy(dict[str, Any]):
    """This is an info that has one value under every key, and notes which keys were read."""

    def __init__(self, value: int) -> None:
        super().__init__()
        self.read: set[str] = set()
        self._value = value

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: Any) -> bool:
        self.read.add(str(key))
        return True

    def __missing__(self, key: str) -> int:
        self.read.add(str(key))
        return self._value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def _have_same_bounds(these: Sequence[gym.Space[Any]] | None, those: Sequence[gym.Space[Any]] | None) -> bool:
    if these is None or those is None:
        return these is those
    boxes: list[Any] = [gym.spaces.flatten_space(gym.spaces.Tuple(pair)) for pair in (these, those)]
    one, other = (np.array([box.low, box.high]) for box in boxes)
    return one.shape == other.shape and np.allclose(one, other)


def _reward_transforms(task: GoalTask) -> list[Transform]:
    """Returns, for arrays, the `reward` of each `RewardWrapper` that is a function of the reward alone."""
    for wrapper in task.wrappers:
        name = type(wrapper).__name__
        if isinstance(wrapper, gym.Wrapper) and name in (running := running_statistics(wrapper)):
            raise EnvError(
                f"{name} keeps running statistics, by which one goal or reward changes with time. "
                f"Remove it, and use the setting {running[name]}."
            )
    methods = [copy.copy(wrapper).reward for wrapper in task.wrappers if isinstance(wrapper, gym.RewardWrapper)]
    return [transform for transform in map(_for_arrays, methods) if transform]


@np.errstate(all="ignore")
def _for_arrays(method: Callable[[Any], Any]) -> Transform | None:
    """Returns a function of one reward as one of arrays. If it fails or varies, real rewards must show what it does."""
    one_by_one = np.vectorize(method, otypes=[float])
    try:
        expected = one_by_one(_TRIAL_REWARDS)
        if not np.array_equal(expected, one_by_one(_TRIAL_REWARDS), equal_nan=True):
            return None
    except Exception:
        return None

    def at_once(rewards: np.ndarray) -> np.ndarray:
        return np.asarray(method(rewards.copy()))

    with contextlib.suppress(Exception):
        if np.array_equal(expected, at_once(_TRIAL_REWARDS)):
            return at_once
    return one_by_one
