"""Reads a suite, and expands its rows into cases."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.config.conversion import to_float
from rlkit.config.fields import build, canonical, canonical_keys, setting
from rlkit.config.files import read_config
from rlkit.config.run_settings import MOST_EPISODES
from rlkit.errors import FileError, SettingError
from rlkit.system import limits
from rlkit.system.files import user_path
from rlkit.system.secrets import without_secrets
from rlkit.tools.bench import atari57

_BUILT_IN = Path(__file__).parent / "suites"


@dataclass(frozen=True)
class _File:
    rows: dict[str, dict[str, Any]]
    seeds: tuple[int, ...] = setting((1, 2, 3), "", low=0)
    episodes: int = setting(100, "", low=1, high=MOST_EPISODES)
    settings: dict[str, Any] = setting({}, "")
    scales: dict[str, Any] = setting({}, "")


@dataclass(frozen=True)
class _Row:
    agent: tuple[str, ...]
    env: tuple[str, ...]
    seeds: tuple[int, ...] = setting((), "", low=0)
    episodes: int | None = setting(None, "", low=1, high=MOST_EPISODES)
    settings: dict[str, Any] = setting({}, "")
    grid: dict[str, Any] = setting({}, "")
    target: float | None = None
    published: str = ""
    label: str = ""


@dataclass(frozen=True)
class Case:
    """A case is one agent with one choice of settings on one environment, to be trained on several seeds.

    Args:
        name: The row's name, followed by whatever tells this case from the row's others.
        row: The name of the row that it comes from.
        agent: The agent's name.
        variant: Its values from the row's grid, such as `lr=0.001`.
        env: The environment's id.
        settings: The settings that go on top of the recipe.
        episodes: The number of fresh episodes for each score.
        seeds: The seeds to train.
        target: A score to show beside its own.
        published: A text to show beside its score.
        scale: The returns that count as 0 and 1 when environments are pooled.
        label: The name under which it is pooled with cases on other environments. Empty if the row gives none.
    """

    name: str
    row: str
    agent: str
    variant: str
    env: str
    settings: dict[str, Any]
    episodes: int
    seeds: tuple[int, ...]
    target: float | None
    published: str
    scale: tuple[float, float] | None
    label: str

    @property
    def key(self) -> str:
        """The name of the case's folder. It changes with the agent, the environment, the settings and the episodes."""
        stem = re.sub(r"[^A-Za-z0-9]+", "-", self.name).strip("-")[:80] or "row"
        definition = json.dumps([self.agent, self.env, self.settings, self.episodes], sort_keys=True, default=str)
        return f"{stem}-{zlib.crc32(definition.encode()):08x}"


@dataclass(frozen=True)
class Suite:
    """A suite is a named list of cases."""

    name: str
    cases: list[Case]


def built_in() -> list[str]:
    """Returns the names of the built-in suites."""
    return sorted(file.stem for file in _BUILT_IN.glob("*.toml"))


def read_suite(given: str | os.PathLike[str]) -> Suite:
    """Reads the suite `given`, which is a built-in suite's name or the path of a TOML file."""
    name = str(user_path(given))
    path = _BUILT_IN / f"{canonical(name)}.toml" if canonical(str(given)) in built_in() else Path(name)
    if not os.path.isfile(path):
        raise FileError(f"There is no suite {name!r}. Give a TOML file, or one of {', '.join(built_in())}.")
    return make_suite(path.stem, read_config(path), str(path))


def make_suite(name: str, content: Mapping[str, Any], origin: str = "The suite") -> Suite:
    """Checks the content of a suite's file, and expands its rows into cases.

    Args:
        name: The suite's name.
        content: The parsed file.
        origin: What error messages call the suite, such as its path.
    """
    file = build(_File, content, f"The suite {name}")
    cases: list[Case] = []
    for row, table in file.rows.items():
        try:
            cases += _expand_row(row, build(_Row, table, "A row"), file, limits.MOST_CASES - len(cases))
        except SettingError as error:
            raise SettingError(f"In the row {row!r}: {error}") from None
    names = collections.Counter(case.name for case in cases)
    if not names:
        raise SettingError(f"{origin} has nothing to run. Add a table [rows.NAME] with an agent and an env.")
    if twice := [each for each, count in names.items() if count > 1]:
        raise SettingError(f"{origin} has {twice[0]!r} twice. List each agent, environment and value once.")
    check_runs(sum(len(case.seeds) for case in cases))
    return Suite(name, cases)


def check_runs(count: int) -> None:
    """Refuses a `count` of runs that is above the limit for a suite."""
    if count > limits.MOST_RUNS:
        raise SettingError(f"The suite has {count:,} runs, and {limits.MOST_RUNS:,} are allowed. Use fewer seeds.")


def with_seeds(case: Case, seeds: tuple[int, ...]) -> Case:
    """Returns `case` with `seeds` in place of its own, unless `seeds` is empty."""
    return dataclasses.replace(case, seeds=tuple(dict.fromkeys(seeds or case.seeds)))


def with_time(suite: Suite, time: str | float) -> Suite:
    """Returns the `suite` with this budget for every run, and without the scores that were set beside other budgets."""

    def timed(case: Case) -> Case:
        settings = {key: value for key, value in case.settings.items() if key != "steps"} | {"time": time}
        return dataclasses.replace(case, settings=settings, target=None, published="")

    return Suite(suite.name, [timed(case) for case in suite.cases])


def _expand_row(name: str, row: _Row, file: _File, most_cases: int) -> list[Case]:
    """Returns a case for each combination of a row's agents, environments and grid values."""
    envs = [each for env in row.env for each in (atari57.IDS if canonical(env) == "atari57" else [env])]
    grid = canonical_keys(row.grid)
    settings = canonical_keys(file.settings) | canonical_keys(row.settings)
    seeds = tuple(dict.fromkeys(row.seeds or file.seeds))
    try:
        json.dumps([grid, settings])
    except (TypeError, ValueError) as error:
        raise SettingError(f"Settings must be numbers, text, lists or tables, to reach each run ({error}).") from None
    if "seed" in grid or "seed" in settings:
        raise SettingError("seed is not a setting here. List them under seeds.")
    for key, values in (grid | {"agent": list(row.agent), "env": envs}).items():
        if not isinstance(values, list) or not values:
            raise SettingError(f"{key} must list at least one value, but is {values!r}.")
    if not seeds:
        raise SettingError("seeds is empty. List at least one.")
    if len(row.agent) * len(envs) * math.prod(map(len, grid.values())) > most_cases:
        raise SettingError(f"The suite has more than the {limits.MOST_CASES:,} cases allowed. Use a smaller grid.")

    cases = []
    for agent, env, values in itertools.product(row.agent, envs, itertools.product(*grid.values())):
        point = dict(zip(grid, values))
        variant = " ".join(f"{key}={value}" for key, value in without_secrets(point).items())
        # A name mentions the agent and the environment only if the row has several.
        agent_words = [agent] if len(row.agent) > 1 else []
        env_words = [env] if len(envs) > 1 else []
        case = Case(
            name=" ".join([name, *agent_words, *env_words, variant]).strip(),
            row=name,
            agent=canonical(agent),
            variant=variant,
            env=env,
            settings=settings | point,
            episodes=row.episodes or file.episodes,
            seeds=seeds,
            target=row.target,
            published=row.published,
            scale=_scale(file.scales, env),
            label=" ".join([row.label, *agent_words, variant]).strip() if row.label else "",
        )
        cases.append(case)
    return cases


def _scale(scales: dict[str, Any], env: str) -> tuple[float, float] | None:
    if env not in scales:
        return atari57.human_scale(env)
    try:
        low, high = map(to_float, scales[env])
        if low < high:
            return low, high
    except (TypeError, ValueError):
        pass
    raise SettingError(f"The scale of {env} is {scales[env]!r}, but must be two returns, the lower first.")
