"""A search space: for each of some settings, a range or a list of choices."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna import Trial

from rlkit.config import fields
from rlkit.config.files import read_config
from rlkit.errors import Error, SettingError
from rlkit.training.setup import Setup

# Trials that differed in these could not be compared, or would not fit the cores that each is given.
_FIXED = re.compile(r"seed|steps|offline_updates|stop_at|eval_.*|workers|threads|ray|devices?")


@dataclass(frozen=True)
class _Range:
    low: Any
    high: Any
    log: bool = False
    step: float | None = fields.setting(None, "", above=0)


def default_space(agent: Any) -> dict[str, Any]:
    """That of the nearest class in the agent's MRO that has one, less the settings that the agent lacks."""
    spaces = read_config(Path(__file__).with_name("spaces.toml"))
    space = next(spaces[name] for cls in agent.__mro__ if (name := cls.__name__.lower()) in spaces)
    return {key: value for key, value in space.items() if key in fields.hints(agent.Settings)}


class Space:
    """A checked space: `resolve_with` tries every choice and both ends of every range."""

    def __init__(self, written: Mapping[str, Any], resolve_with: Callable[[dict[str, Any]], Setup]) -> None:
        self.written, self._resolve_with = fields.canonical_keys(written), resolve_with
        if not self.written:
            raise SettingError("The search space is empty. Add a line such as `n_step = [1, 3, 5]`.")
        self._suggesters: dict[str, Callable[[Trial], Any]] = {}
        for key, value in self.written.items():
            try:
                self._suggesters[key] = self._suggester(key, value)
            except Error as error:
                raise type(error)(f"In the search space, at {key}: {error}") from None

    def suggest(self, trial: Trial) -> dict[str, Any]:
        """A trial's settings. One that has some already, from before a stop, keeps them."""
        return self.settings({key: suggest(trial) for key, suggest in self._suggesters.items()})

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a trial's parameters stand for."""
        found = {key: params[key] for key in self.written}
        for key, value in found.items():
            if isinstance(choices := self.written[key], list | tuple):
                found[key] = next(choice for choice in choices if _token(choice) == value)
        return found

    def _suggester(self, key: str, value: Any) -> Callable[[Trial], Any]:
        if _FIXED.fullmatch(key):
            raise SettingError("All trials must share this setting. Give it beside the space.")
        if isinstance(value, list | tuple) and value:
            for choice in value:
                self._resolve_with({key: choice})
            return lambda trial: trial.suggest_categorical(key, [_token(choice) for choice in value])
        if not isinstance(value, Mapping):
            raise SettingError(
                f"{value!r:.80} is neither a list of choices, such as [1, 3, 5], nor a range, such as "
                "{ low = 1e-5, high = 1e-2, log = true }."
            )
        given = fields.build(_Range, value, "A range")
        low, high = (self._resolve_with({key: end}).config()[key] for end in (given.low, given.high))
        if {type(low), type(high)} - {int, float}:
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
    """Optuna stores only numbers and text as choices."""
    return choice if isinstance(choice, int | float | str | None) else json.dumps(choice)
