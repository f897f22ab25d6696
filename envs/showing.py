"""Tells a viewer when an environment has a new frame to render."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym


class ReportFrames(gym.Wrapper[Any, Any, Any, Any]):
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
