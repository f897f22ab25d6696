"""A recipe is an agent's tuned settings for particular environments."""

from __future__ import annotations

import dataclasses
import fnmatch
import inspect
import itertools
from importlib import resources
from pathlib import Path
from typing import Any

from rlkit.config.fields import canonical, hints
from rlkit.config.files import read_config
from rlkit.envs.atari import is_atari
from rlkit.envs.registry import is_mujoco
from rlkit.errors import FileError, SettingError, suggest

_FAMILIES = {"atari": is_atari, "mujoco": is_mujoco}


def recipes(agent: Any) -> dict[str, dict[str, Any]]:
    """Returns an agent's recipes by name. In each, `envs` lists the ids that it is for, or a whole family.

    In the file, a recipe that is `like` another holds only what differs.

    Args:
        agent: The agent's class. A subclass inherits its base's recipes, without the settings for which it has defaults
            of its own.
    """
    owner, file = _recipe_file(agent)
    written = read_config(file) if file else {}

    def whole(name: str, seen: tuple[str, ...] = ()) -> dict[str, Any]:
        if name in seen or not isinstance(written.get(name), dict):
            raise FileError(f"In {file}, {name} is no recipe. Write each as a table, and let `like` name another.")
        own = dict(written[name])
        if "like" not in own:
            return {"envs": []} | own
        base = canonical(str(own.pop("like")))
        return whole(base, (*seen, name)) | own

    overridden = _overridden(agent, owner)
    return {name: {k: v for k, v in whole(name).items() if k not in overridden} for name in written}


def find_recipe(agent: Any, wanted: str, env_id: str | None) -> tuple[str, dict[str, Any]]:
    """Returns the name and the settings of a recipe.

    Args:
        agent: The agent's class.
        wanted: A recipe's name, "none", or "auto" for the first recipe that lists the environment.
        env_id: The environment's id, or None if it has none.
    """
    known, name = recipes(agent), canonical(wanted)
    if name == "auto":
        name = next((key for key, recipe in known.items() if env_id and _lists(recipe, env_id)), "none")
    if name == "none":
        return name, {}
    if name not in known:
        raise SettingError(f"{agent.__name__.lower()} has no recipe {wanted!r}. {suggest(name, [*known, 'none'])}")
    return name, {key: value for key, value in known[name].items() if key != "envs"}


def _recipe_file(agent: Any) -> tuple[Any, Path | None]:
    """Returns the nearest class that sets `recipes` or has the name of one of rlkit's agents, and its file."""
    for cls in agent.__mro__:
        if vars(cls).get("recipes") is not None:
            return cls, Path(cls.recipes) if Path(cls.recipes).is_absolute() else _folder(cls) / cls.recipes
        if (bundled := resources.files("rlkit.agents.recipes") / f"{cls.__name__.lower()}.toml").is_file():
            return cls, Path(str(bundled))
    return agent, None


def _folder(cls: type) -> Path:
    """Returns the folder of the class's module, or the current one for a class that was typed into a notebook."""
    return Path(getattr(inspect.getmodule(cls), "__file__", "")).parent


def _overridden(agent: Any, base: Any) -> set[str]:
    """Returns the settings of `base` that its subclass lacks, or gives another default."""
    keys = hints(base.Settings).keys() - hints(agent.Settings).keys()
    for images, continuous in itertools.product((False, True), repeat=2):
        ours, theirs = (
            {field.name: field.default for field in dataclasses.fields(cls.Settings)} | cls.defaults(images, continuous)
            for cls in (agent, base)
        )
        keys |= {key for key, value in ours.items() if value != theirs.get(key)}
    return keys


def _lists(recipe: dict[str, Any], env_id: str) -> bool:
    """Says whether the recipe is for this environment."""
    names = (env_id, env_id.rpartition(":")[2])  # a factory goes by its whole name, and an id also without its module
    return any(
        _FAMILIES[env](env_id) if env in _FAMILIES else any(fnmatch.fnmatchcase(x, env) for x in names)
        for env in recipe["envs"]
    )
