"""Hooks: the user's functions, called with the agent at fixed steps of a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.config.fields import check_whole
from rlkit.errors import SettingError


@dataclass(frozen=True)
class Every:
    """This is a hook, which calls a function with the agent at fixed steps of a run.

    No update is under way then, so it may change any variable. It runs after that step's evaluation and policy
    files, and before its checkpoint: a reset is never what is scored, and a resume neither repeats nor skips a call.

    Args:
        steps: It is called after the first rollout that reaches each multiple of so many steps.
        function: A function of the agent.
    """

    steps: int
    function: Callable[[Any], object]

    def __post_init__(self) -> None:
        check_whole("Every's steps", self.steps, 1)
        if not callable(self.function):
            raise SettingError(f"Every needs a function of the agent, but received {self.function!r:.80}.")


def check_hooks(hooks: Any) -> None:
    if not isinstance(hooks, Sequence) or not all(isinstance(hook, Every) for hook in hooks):
        raise SettingError(f"hooks must be a list such as [rlkit.Every(steps, function)], but is {hooks!r:.80}.")
