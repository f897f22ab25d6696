"""The goals of a goal-conditioned environment, in the interface of Gymnasium-Robotics' `GoalEnv`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rlkit.errors import EnvError, SpaceError
from rlkit.spaces.observations import Encoder, Leaf

KEYS = ("achieved_goal", "desired_goal")


class Goals:
    """This finds the goals in encoded observations, and asks `env` what they are worth.

    They are the columns `achieved` and `desired` of the network's input `input`.
    """

    def __init__(self, encoder: Encoder, env: Any) -> None:
        leaves = {leaf.path: leaf for leaf in encoder.leaves}
        reward = _method(env, "compute_reward")
        missing = [f"the observation's entry {key}" for key in KEYS if (key,) not in leaves]
        if missing or reward is None:
            raise SpaceError(
                f"her needs an environment with goals, and this one lacks {' and '.join(missing or ['compute_reward'])}"
                f"{' and compute_reward' if missing and reward is None else ''}. Give it a Dict observation with the "
                "arrays achieved_goal and desired_goal, both among any obs_keys, and a method "
                "compute_reward(achieved_goal, desired_goal, info); or leave her out."
            )
        achieved, desired = self._leaves = [leaves[key,] for key in KEYS]
        if achieved.layout or desired.layout:
            raise SpaceError("her cannot relabel goals that are read as images. Set image_layout to flat.")
        if any(achieved.space.get(key) != desired.space.get(key) for key in ("shape", "sizes", "starts")):
            raise SpaceError(
                "her needs achieved_goal and desired_goal to have one shape and range. Give them one space."
            )
        self.input, self.achieved, self.desired = desired.input, *(_columns(encoder, leaf) for leaf in self._leaves)
        self._reward, self._terminated = _Batched(reward), _Batched(_method(env, "compute_terminated"))

    def as_desired(self, achieved: np.ndarray) -> np.ndarray:
        """Encoded achieved goals, as the columns `desired` would hold them. Each has its own rows of an embedding."""
        offsets = [leaf.offsets for leaf in self._leaves]
        return achieved - offsets[0] + offsets[1] if self.input == "index" else achieved

    def reward_and_termination(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the reward [M] for encoded goals, and whether they end the episode, if the environment can say."""
        goals = [_decode(leaf, x) for leaf, x in zip(self._leaves, (achieved, desired))]
        return self._reward(*goals), self._terminated(*goals) != 0


class _Batched:
    """A function of (achieved_goal, desired_goal, info) for batches, whether or not it was written for them.

    Replay keeps no info, so it gets empty ones. None gives zeros.
    """

    def __init__(self, function: Callable[..., Any] | None) -> None:
        self._function = function
        self._vectorised: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._function is None:
            return np.zeros(len(achieved), np.float32)
        if self._vectorised:
            return self._at_once(achieved, desired)
        try:
            each = [np.asarray(self._function(*goals, {}), np.float32).item() for goals in zip(achieved, desired)]
        except Exception as error:
            raise EnvError(
                f"her calls {getattr(self._function, '__name__', 'it')}(achieved_goal, desired_goal, info) with an "
                f"empty info, for one number, and that failed with {error!r:.200}. Let it go by the goals alone."
            ) from error
        if self._vectorised is None and len(set(each)) > 1:  # equal results would prove nothing
            try:
                self._vectorised = np.allclose(self._at_once(achieved, desired), each)
            except Exception:
                self._vectorised = False
        return np.array(each, np.float32)

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        assert self._function is not None
        infos = np.full(len(achieved), {}, object)
        return np.asarray(self._function(achieved, desired, infos), np.float32).reshape(len(achieved))


def _method(env: Any, name: str) -> Any:
    """The outermost wrapper's, or None."""
    try:
        return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
    except AttributeError:
        return None


def _columns(encoder: Encoder, leaf: Leaf) -> slice:
    beside = [each for each in encoder.leaves if each.input == leaf.input]
    widths = [len(each.space["sizes"]) if each.input == "index" else each.width for each in beside]
    place = [each.path for each in beside].index(leaf.path)
    return slice(sum(widths[:place]), sum(widths[: place + 1]))


def _decode(leaf: Leaf, encoded: np.ndarray) -> np.ndarray:
    if leaf.offsets is not None:
        codes = encoded if leaf.input == "index" else np.nonzero(encoded)[1].reshape(len(encoded), -1)
        encoded = codes - leaf.offsets + leaf.space["starts"]
    return encoded.reshape(-1, *leaf.shape).astype(leaf.space["dtype"])
