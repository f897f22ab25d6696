"""Hooks: the user's functions, called with the agent at fixed steps of a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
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


class Hooks:
    """These are a run's `hooks`, each with the step of its next call on the `agent`.

    `owed` holds the positions of those that were still due when the run was saved.
    """

    def __init__(self, hooks: Sequence[Every], agent: Agent, owed: Sequence[int]) -> None:
        self._hooks, self._agent, self._trainer = hooks, agent, agent.trainer
        self._next_steps = [0 if index in owed else self._next_multiple(hook) for index, hook in enumerate(hooks)]

    @property
    def next_step(self) -> float:
        return min(self._next_steps, default=math.inf)

    def due(self) -> list[int]:
        """Returns the positions of the hooks that are to be called now."""
        return [index for index, step in enumerate(self._next_steps) if step <= self._trainer.global_step]

    def run(self) -> None:
        """Calls those that are due. One that raises stays due, and its changes to the variables are undone."""
        for index in self.due():
            before = [(variable, variable.numpy()) for variable in self._trainer.scoped.variables.values()]
            try:
                self._hooks[index].function(self._agent)
            except BaseException:
                for variable, value in before:
                    variable.assign(value)
                raise
            finally:
                self._trainer.refresh()
            self._next_steps[index] = self._next_multiple(self._hooks[index])

    def _next_multiple(self, hook: Every) -> int:
        return (self._trainer.global_step // hook.steps + 1) * hook.steps


def check_hooks(hooks: Any) -> None:
    if not isinstance(hooks, Sequence) or not all(isinstance(hook, Every) for hook in hooks):
        raise SettingError(f"hooks must be a list such as [rlkit.Every(steps, function)], but is {hooks!r:.80}.")
