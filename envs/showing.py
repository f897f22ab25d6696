"""Makes a copy that can be rendered, and tells a viewer whenever it has a new frame."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from rlkit.envs.factory import EnvFactory
from rlkit.envs.process import reporting_exits
from rlkit.envs.team_batch import as_users_env
from rlkit.errors import EnvError


def make_shown_copy(factory: EnvFactory, render_mode: str, on_frame: Callable[[Any], None]) -> gym.Env[Any, Any]:
    """Makes one copy for a batch, or refuses if the environment lacks the render mode.

    Args:
        factory: Makes the copy.
        render_mode: Its render mode.
        on_frame: Is called with the user's environment after each of its resets and steps.
    """
    with reporting_exits(factory.name, "playing it"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode")  # the error below says this better
        env = factory.make_copy(render_mode)
    shown = as_users_env(env)
    if render_mode not in shown.metadata.get("render_modes", ()):
        env.close()
        raise EnvError(f"{type(shown.unwrapped).__name__} cannot be shown. Give it the render mode {render_mode}.")
    return _ReportFrames(env, functools.partial(on_frame, shown))


class _ReportFrames(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that calls `on_frame` after each reset and each step."""

    def __init__(self, env: gym.Env[Any, Any], on_frame: Callable[[], None]) -> None:
        super().__init__(env)
        self._on_frame = on_frame

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self._on_frame()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._on_frame()
        return result
