"""Works out what a run is to be, and refuses what is wrong with it, before TensorFlow is imported."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config import fields
from rlkit.config.recipes import find_recipe
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Source, merge
from rlkit.config.synonyms import refuse_unknown
from rlkit.envs.atari import is_atari
from rlkit.envs.registry import registered_spec
from rlkit.envs.source import EnvLike
from rlkit.experience.datasets.files import IN_PYTHON, locate
from rlkit.system.files import user_path
from rlkit.training import auto
from rlkit.training.agent_setup import find_agent, preset, set_up
from rlkit.training.auto_setup import set_up_candidates
from rlkit.training.costs import Costs
from rlkit.training.setup import Setup


def resolve(
    agent: str | type[Agent], env: EnvLike, given: Mapping[str, Any] | Sequence[Source], objects: dict[str, Any]
) -> Setup:
    """Returns the setup of a new run, without measuring anything. The arguments are those of `candidates`."""
    return candidates(agent, env, given, objects, Costs())[0]


def candidates(
    agent: str | type[Agent],
    env: EnvLike,
    given: Mapping[str, Any] | Sequence[Source],
    objects: dict[str, Any],
    costs: Costs,
) -> list[Setup]:
    """Returns the setups that a new run may have. Only `auto` with a budget of time has more than one.

    Args:
        agent: "auto", an agent's name, or its class.
        env: The environment.
        given: The user's settings, from one source or several. They win over the recipe or `auto`'s choice.
        objects: The user's Python objects, by name.
        costs: What a step and an update cost.
    """
    sources = [Source("flags or keywords", given)] if isinstance(given, Mapping) else list(given)
    sources, objects = _with_names_as_settings(sources, objects)
    if _is_auto(agent):
        return set_up_candidates(env, sources, objects, costs)
    name, cls = find_agent(agent)
    values = merge(sources).values
    refuse_unknown(values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    recipe_name, recipe = find_recipe(cls, str(values.get("recipe", "auto")), _listed_id(env))
    tuned = Source.tuned(f"recipe {recipe_name}", recipe)
    setup = set_up(name, cls, env, [tuned, *preset(env, values), *sources], objects, is_new=True)
    return [dataclasses.replace(setup, run=dataclasses.replace(setup.run, recipe=recipe_name))]


def resolve_stored(
    name: str, cls: type[Agent], env: EnvLike, values: dict[str, Any], objects: dict[str, Any], team: Sequence[str] = ()
) -> Setup:
    """Returns the setup of a run that is resumed. Its stored `values` are complete, so nothing is chosen anew.

    The agents of a `team` keep the order that they had.
    """
    refuse_unknown(values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    sources, objects = _with_names_as_settings([Source("config.toml", values)], objects)
    return set_up(name, cls, env, sources, objects, is_new=False, team=team)


def setting_names(agent: str | type[Agent]) -> Collection[str]:
    """Returns the names of an agent's own settings. For "auto", they are those of every agent that it may pick."""
    return auto.settings_of_any_choice() if _is_auto(agent) else fields.hints(find_agent(agent)[1].Settings)


def _is_auto(agent: str | type[Agent]) -> bool:
    return isinstance(agent, str) and fields.canonical(agent) == auto.NAME


def _with_names_as_settings(sources: list[Source], objects: dict[str, Any]) -> tuple[list[Source], dict[str, Any]]:
    """Makes an `eval_env` or an opponent that is a name a setting, which the run records, and makes paths absolute.

    That must be done before any environment can change the working directory. A dataset of arrays is an object.
    """
    settings, objects = {}, dict(objects)
    if isinstance(objects.get("eval_env"), str):
        settings["eval_env"] = objects.pop("eval_env")
    if isinstance(objects.get("against"), str | os.PathLike):
        against = objects.pop("against")
        settings["against"] = str(user_path(against).absolute()) if user_path(against).exists() else os.fspath(against)
    dataset = merge(sources).values.get("dataset")
    if isinstance(dataset, Mapping):
        objects["dataset"], settings["dataset"] = dataset, IN_PYTHON
    elif dataset is not None and str(dataset).lower() != "none":
        settings["dataset"] = locate(dataset)
    return [*sources, Source("flags or keywords", settings)], objects


def _listed_id(env: EnvLike) -> str | None:
    """Returns the id with its version, as recipes list it, or None for an environment that has none."""
    if not isinstance(env, str):
        return None
    spec = None if is_atari(env) else registered_spec(env)
    return spec.id if spec else env
