"""Finds an environment's action masks where they are not in `info`, and puts them there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.inspection import has_attribute, is_stacked
from rlkit.envs.masks import KEY, METHOD, MaskParser, find_entry
from rlkit.envs.rows import Values
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError


class MaskFinder:
    """The finder of masks in an observation's entry or in `action_masks()`. It is false if there is neither.

    Args:
        env: A single, a vector or a PettingZoo environment.
        observation_space: That of one copy or agent.
        action_space: Likewise.
    """

    def __init__(self, env: Any, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        observed, acted = describe(observation_space), describe(action_space)
        self._name = type(env.unwrapped).__name__
        self._parser = MaskParser(acted)
        self.has_entry = self._parser.width > 0 and KEY in observed.get("keys", ())  # whether or not it fits
        self.entry = find_entry(observed, acted, is_stacked(env)) if self.has_entry else None
        self._has_method = self._parser.width > 0 and has_attribute(env, METHOD)

    def __bool__(self) -> bool:
        return self.has_entry or self._has_method

    def find(self, observation: Any, call: Callable[[], Any] | None, ended: bool) -> Any:
        """Returns what `find_batch` does, for one observation and a `call` that gives one result."""
        return self.find_batch([observation], (lambda: [call()]) if call else None, np.array([ended]))[0]

    def find_batch(self, observations: Any, call: Callable[[], Any] | None, ended: np.ndarray) -> Values:
        """Returns each observation's mask, or raises an EnvError. The entry comes first, since a policy sees it too.

        Args:
            observations: A list of N observations, or a batch as a vector environment gives it.
            call: Gives the result of `action_masks()` for each, unless it is None.
            ended: [N] bool, true for an episode's final observation. Its mask is None if it has no proper one.
        """
        masks: list[Any] = [None] * len(ended)
        if self.entry:
            if not isinstance(observations, list) and (array := self.entry.read_array(observations)) is not None:
                return array
            masks = self.entry.read_batch(observations)
        if self._has_method and call and any(mask is None for mask in masks):
            return self._fill_from_method(masks, call, ended)
        if any(mask is None and not is_over for mask, is_over in zip(masks, ended)):
            raise self._error(f"the observation's entry {KEY} has {'other values' if self.entry else 'another size'}")
        return masks

    def _fill_from_method(self, masks: list[Any], call: Callable[[], Any], ended: np.ndarray) -> Values:
        try:
            results = call()
            count = len(results)
        except Exception as error:
            if ended.all():
                return masks
            raise self._error(f"{METHOD}() raised {error!r:.120}") from error
        if count != len(masks):
            raise self._error(f"{METHOD}() gave {count} masks for {len(masks)} environments")
        if not self.entry and (array := self._parser.recognize_array(results)) is not None:
            return array
        for row, result in enumerate(results):
            if masks[row] is None:
                masks[row] = self._parser.recognize(result)
            if masks[row] is None and not ended[row]:
                raise self._error(f"{METHOD}() gave {result!r:.80}")
        return masks

    def _error(self, cause: str) -> EnvError:
        return EnvError(
            f"{self._name}: an action mask needs {self._parser.width} flags, each 0 or 1, but {cause}. Fix it, give "
            f"the mask in info['{KEY}'], or set find_masks=false if this is no mask."
        )


def with_masks_in_info(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Returns the environment in a `MasksInInfo`, or as it is if it has no masks to find."""
    finder = MaskFinder(env, env.observation_space, env.action_space)
    return MasksInInfo(env, finder) if finder else env


class MasksInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that puts the mask that `finder` finds in `info`, unless there is one already."""

    def __init__(self, env: gym.Env[Any, Any], finder: MaskFinder) -> None:
        super().__init__(env)
        self._finder = finder

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return observation, self._with_mask(observation, info, ended=False)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._with_mask(observation, info, terminated or truncated)

    def __getattr__(self, name: str) -> Any:
        """Keeps `env.action_masks()` within reach, which a wrapper would hide."""
        if name == METHOD:
            return self.env.get_wrapper_attr(METHOD)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _with_mask(self, observation: Any, info: Any, ended: bool) -> Any:
        if not isinstance(info, dict) or KEY in info:
            return info
        mask = self._finder.find(observation, lambda: self.env.get_wrapper_attr(METHOD)(), bool(ended))
        return info if mask is None else info | {KEY: mask}
