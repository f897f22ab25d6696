"""Search spaces, which give a range or a list of choices for each setting that is searched."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optuna import Trial

from rlkit.config import fields
from rlkit.config.files import read_config
from rlkit.errors import Error, SettingError
from rlkit.training.setup import Setup

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent

# Trials that differed in these could not be compared, or would not fit the cores that each is given.
_FIXED = re.compile(r"seed|steps|offline_updates|stop_at|eval_.*|workers|threads|ray|devices?")


@dataclass(frozen=True)
class _Range:
    low: Any
    high: Any
    log: bool = False
    step: float | None = fields.setting(None, "", above=0)


def default_space(agent: type[Agent]) -> dict[str, Any]:
    """Returns the space of the class `agent`, or of its nearest base that has one, without settings that it lacks."""
    spaces = read_config(Path(__file__).with_name("spaces.toml"))
    space = next(spaces[name] for cls in agent.__mro__ if (name := cls.__name__.lower()) in spaces)
    return {key: value for key, value in space.items() if key in fields.hints(agent.Settings)}


class Space:
    """A space suggests the settings of trials. Making one checks every choice and both ends of every range.

    Args:
        written: For each setting, a list of choices, or a table of `low`, `high` and optionally `log` or `step`.
        resolve_with: Resolves the run with some settings changed, and raises an error if they are wrong.
    """

    def __init__(self, written: Mapping[str, Any], resolve_with: Callable[[dict[str, Any]], Setup]) -> None:
        self.written = fields.canonical_keys(written)
        self._resolve_with = resolve_with
        self._task = resolve_with({}).protocol.task
        if not self.written:
            raise SettingError("The search space is empty. Add a line such as `n_step = [1, 3, 5]`.")
        self._suggesters: dict[str, Callable[[Trial], Any]] = {}
        for key, value in self.written.items():
            try:
                self._suggesters[key] = self._suggester(key, value)
            except Error as error:
                raise type(error)(f"In the search space, at {key}: {error}") from None

    def suggest(self, trial: Trial) -> dict[str, Any]:
        """Samples the settings of a `trial`. A trial that is resumed keeps those that it has."""
        return self.settings({key: suggest(trial) for key, suggest in self._suggesters.items()})

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings that `params`, a trial's parameters as Optuna stores them, stand for."""
        found = {key: params[key] for key in self.written}
        for key, value in found.items():
            if isinstance(choices := self.written[key], list | tuple):
                found[key] = next(choice for choice in choices if _token(choice) == value)
        return found

    def _suggester(self, key: str, value: Any) -> Callable[[Trial], Any]:
        """Checks one entry of the space, and returns the function that samples it for a trial."""
        if _FIXED.fullmatch(key):
            raise SettingError("All trials must share this setting. Give it beside the space.")
        if isinstance(value, list | tuple) and value:
            for choice in value:
                self._check(key, choice)
            return lambda trial: trial.suggest_categorical(key, [_token(choice) for choice in value])
        if not isinstance(value, Mapping):
            raise SettingError(
                f"{value!r:.80} is neither a list of choices, such as [1, 3, 5], nor a range, such as "
                "{ low = 1e-5, high = 1e-2, log = true }."
            )
        return self._range_suggester(key, fields.build(_Range, value, "A range"))

    def _check(self, key: str, value: Any) -> Setup:
        """Returns the setup of a trial with this value, unless it is wrong or makes the trial's task another."""
        setup = self._resolve_with({key: value})
        if setup.protocol.task.differs_from(self._task):
            raise SettingError(
                "It changes the task, so the trials' scores would not compare. Give one value beside the space. "
                "To search over reward shaping, use train_wrappers, which scores leave out."
            )
        return setup

    def _range_suggester(self, key: str, given: _Range) -> Callable[[Trial], float]:
        low, high = (self._check(key, end).config()[key] for end in (given.low, given.high))
        if type(low) not in (int, float) or type(high) not in (int, float):
            raise SettingError("A range needs a setting that is a number. List the choices instead.")
        if low >= high:
            raise SettingError(f"low is {low}, but must be below high, which is {high}.")
        if given.log and (low <= 0 or given.step):
            raise SettingError("A range with log = true needs a low above 0, and no step.")
        if isinstance(low, int) and isinstance(high, int):
            if given.step and not given.step.is_integer():
                raise SettingError(f"step is {given.step}, but this setting takes whole numbers.")
            return lambda trial: trial.suggest_int(key, low, high, log=given.log, step=int(given.step or 1))
        return lambda trial: trial.suggest_float(key, low, high, log=given.log, step=given.step)


def _token(choice: Any) -> Any:
    """Returns a choice in a form that Optuna can store, which is JSON text for a list or a table."""
    return choice if isinstance(choice, int | float | str | None) else json.dumps(choice)
