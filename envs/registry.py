"""Finds environments and wrappers by the names that people type."""

from __future__ import annotations

import ast
import contextlib
import copy
import dataclasses
import difflib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlkit.envs.calls import raised_in, refused_arguments
from rlkit.envs.team_registry import find_team, team_ids
from rlkit.errors import EnvError, install_hint, nearest, suggest

_FOR_GYMNASIUM = ("max_episode_steps", "disable_env_checker")  # `gymnasium.make` keeps these keywords for itself
OPENSPIEL = "openspiel:"
_OWN_NAMESPACES = {"Probe": "rlkit.envs.probes", "Applied": "rlkit.envs.applied"}  # and what registers each


def find_env(text: str) -> EnvSpec | Callable[..., Any]:
    """Finds an environment, in a form that another process can make.

    Args:
        text: `Id` or `module:Id`, which give a spec, or `module:factory`, which gives that callable. An id in
            PettingZoo's registry gives a callable too.
    """
    if text.startswith(OPENSPIEL):
        return _openspiel_game(text.removeprefix(OPENSPIEL))
    module, _, name = text.rpartition(":")
    home = _import(module, text) if module else None
    if (own := _OWN_NAMESPACES.get(name.partition("/")[0])) and registered_spec(name) is None:
        _import(own, text)
    if home and name not in gym.registry and hasattr(home, name):
        if not callable(getattr(home, name)) or module.partition(".")[0] in sys.stdlib_module_names:
            raise EnvError(f"{text!r} makes no environment. Name a class or a function of yours that does.")
        return getattr(home, name)
    if (registered := registered_spec(name)) is None:
        if team := find_team(name):
            return team
        raise EnvError(f"There is no environment {name!r}. {_advice(name, home)}")
    spec = dataclasses.replace(registered, order_enforce=False, disable_env_checker=True)
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec.entry_point = getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2])
    return spec


def _openspiel_game(name: str) -> Callable[..., Any]:
    if not all(map(importlib.util.find_spec, ("pyspiel", "pettingzoo"))):
        raise EnvError(f"{OPENSPIEL}{name} needs OpenSpiel. {install_hint('open_spiel pettingzoo', 'openspiel')}")
    return functools.partial(importlib.import_module("rlkit.envs.openspiel").OpenSpielGame, name)


def registered_spec(name: str) -> EnvSpec | None:
    """Returns the spec of an id. As in `gymnasium.make`, an id without a version means the latest."""
    if name in gym.registry:
        return gym.registry[name]
    versions = (spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}")
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _advice(name: str, home: ModuleType | None) -> str:
    ids = [*gym.registry, *team_ids()]
    names = [*ids, *(key for key in dir(home) if home and key[0] != "_")]
    versions = [known for known in ids if known.rpartition("-v")[0] == name.split("-v")[0]]
    # Only a near miss: an id that is merely similar is more likely one of a package that is not imported.
    close = versions or [
        known
        for known in nearest(name, names)
        if difflib.SequenceMatcher(None, name.lower(), known.lower()).ratio() > 0.75
    ]
    guess = f"Did you mean {' or '.join(close)}? " if close else ""
    if home:
        return f"{guess}{home.__name__} neither registers that id nor has a class or function of that name."
    return (
        f"{guess}If a package or a file of yours registers it, write module:Id, as in my_package:{name}. "
        "`rlkit list envs` shows the known ids."
    )


def is_mujoco(env_id: str) -> bool:
    """Returns whether the id names one of Gymnasium's own MuJoCo tasks."""
    specs = (spec for spec in gym.registry.values() if env_id.rpartition(":")[2] in (spec.id, spec.name))
    return any(str(spec.entry_point).startswith("gymnasium.envs.mujoco") for spec in specs)


def load_creator(spec: EnvSpec) -> Any:
    """Returns the class or function that a spec names. This imports its module."""
    with _naming_missing_packages(spec):
        return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def make_from_spec(spec: EnvSpec, kwargs: dict[str, Any], proven: bool = False) -> gym.Env[Any, Any]:
    """Calls `gymnasium.make`, and turns its errors into ones that name the remedy.

    Args:
        spec: The environment.
        kwargs: The keyword arguments of `gymnasium.make`.
        proven: Whether these have worked before, so that an error does not blame them.
    """
    try:
        with _naming_missing_packages(spec), _quiet_compiler(spec):
            return gym.make(spec, **kwargs)
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        if proven:
            raise
        given = {key: value for key, value in kwargs.items() if key not in _FOR_GYMNASIUM}
        by_gymnasium = raised_in(error)[0] == gym.make.__module__
        # It raises a creator's TypeError again with a longer message, in older versions without naming the cause.
        cause = error.__context__ if by_gymnasium else error
        if by_gymnasium and "environment creator" not in str(error):  # its own check of what was made
            raise EnvError(f"Cannot make {spec.id}: {error}") from None
        creator, arguments = load_creator(spec), spec.kwargs | given
        refused = isinstance(error, TypeError) and refused_arguments(creator, arguments)
        others = {key: value for key, value in arguments.items() if key != "render_mode"}
        if refused and not refused_arguments(creator, others):
            raise EnvError(
                f"{spec.id} cannot be shown. Give it the argument render_mode, metadata['render_modes'] and render()."
            ) from None
        if not refused and not given:
            raise  # a fault in the environment's own code, which its traceback shows best
        raise EnvError(f"Cannot make {spec.id}: {type(cause).__name__}: {cause}. Check env_kwargs.") from error


@contextlib.contextmanager
def _naming_missing_packages(spec: EnvSpec) -> Iterator[None]:
    try:
        yield
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        for extra in ("mujoco", "box2d"):
            if f"envs.{extra}" in str(spec.entry_point):
                hint = install_hint(f"gymnasium[{extra}]", extra)
                raise EnvError(f"{spec.id} needs {extra}, which is missing. {hint}") from None
        raise EnvError(f"Cannot make {spec.id}: {error}") from error
    except gym.error.Error as error:
        raise EnvError(f"Cannot make {spec.id}: {error}") from error


@contextlib.contextmanager
def _quiet_compiler(spec: EnvSpec) -> Iterator[None]:
    """Silences MuJoCo's warnings about Gymnasium's own models, which go to the terminal and to a log file."""
    if not str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        yield
        return
    mujoco = importlib.import_module("mujoco")
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def find_wrapper(text: str) -> Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]:
    """Returns a function that applies a wrapper.

    Args:
        text: `Name` for one of Gymnasium's, or `module:Name`. Either may end in `(key=value, ...)`.
    """
    target, bracket, arguments = text.strip().partition("(")
    module, _, name = target.strip().rpartition(":")
    home = _import(module, text) if module else gym.wrappers
    if not hasattr(home, name):
        raise EnvError(f"There is no wrapper {target!r}. {suggest(name, (n for n in dir(home) if n[0] != '_'))}")
    try:
        call = ast.parse(f"wrapper({arguments if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError
        positional = [ast.literal_eval(argument) for argument in call.args]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise EnvError(
            f"Cannot read the wrapper {text!r}. Write its arguments as plain values, "
            "as in 'TimeLimit(max_episode_steps=200)'."
        ) from None
    return functools.partial(_wrap, getattr(home, name), positional, named, text)


def _wrap(wrapper: Any, positional: list[Any], named: dict[str, Any], text: str, env: Any) -> Any:
    try:
        return wrapper(env, *copy.deepcopy(positional), **copy.deepcopy(named))
    except (TypeError, ValueError, AssertionError, gym.error.Error) as error:
        raise EnvError(f"Cannot apply the wrapper {text!r}: {error}. Check its arguments.") from error


def _import(module: str, wanted: str) -> ModuleType:
    """Imports a module. Under a `ProcessGuard`, it may lie in the current folder."""
    if module.endswith(".py") and os.path.isfile(module):
        raise EnvError(f"{wanted!r} names a file. Name the module, without .py, and work in the folder that holds it.")
    try:
        return importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise EnvError(
            f"Cannot import {module!r} for {wanted!r}: {error}. Install it, or work in the folder that holds it."
        ) from None
