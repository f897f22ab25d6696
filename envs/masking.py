"""Finds an environment's action masks where they are not in `info`, and puts them there."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from rlkit.envs.inspection import has_attribute, is_stacked
from rlkit.envs.masks import KEY, METHOD, MaskParser, find_entry
from rlkit.envs.rows import Values
from rlkit.envs.spaces import describe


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
        has_entry = self._parser.width > 0 and KEY in observed.get("keys", ())
        self.entry = find_entry(observed, acted, is_stacked(env)) if has_entry else None
        self.has_method = self._parser.width > 0 and has_attribute(env, METHOD)
        self._warned = False
        if has_entry and not self:
            self._warn(f"the observation's {KEY} entry has another size")

    def __bool__(self) -> bool:
        return self.entry is not None or self.has_method

    def find_batch(self, observations: Any, count: int, call: Callable[[], Any], ended: bool) -> Values:
        """Returns a mask or None for each observation. The entry comes first, since a saved policy sees it too.

        Args:
            observations: A list of observations, or a batch as a vector environment gives it.
            count: Their number.
            call: Gives the result of `action_masks()` for each.
            ended: Whether an episode has just ended, in which case the method may fail without a warning.
        """
        masks: list[Any] = [None] * count
        if self.entry:
            if not isinstance(observations, list) and (array := self.entry.read_array(observations)) is not None:
                return array
            masks = self.entry.read_batch(observations)
        if not self.has_method or all(mask is not None for mask in masks):
            return masks
        try:
            results = call()
            array = self._parser.recognize_array(results)
            if not self.entry and array is not None and len(array) == count:
                return array
            results = list(results)
            found = [self._parser.recognize(result) for result in results]
            masks = [own if own is not None else other for own, other in zip(masks, found, strict=True)]
        except Exception as error:  # the method may be there for another purpose, and take other arguments
            if not ended:
                self._warn(f"{METHOD}() raised {error!r:.120}")
            return masks
        if not ended and (wrong := [given for given, mask in zip(results, masks) if mask is None]):
            self._warn(f"{METHOD}() gave {wrong[0]!r:.80}")
        return masks

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._name}: an action mask needs {self._parser.width} flags, but {cause}, so it is not used as "
                f"one. Fix it, give the mask in info['{KEY}'], or set find_masks=false.",
                stacklevel=1,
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
        (mask,) = self._finder.find_batch([observation], 1, lambda: [self.env.get_wrapper_attr(METHOD)()], ended)
        return info if mask is None else info | {KEY: mask}
