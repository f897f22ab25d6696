"""Finding environments and wrappers by the names that people type."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rlkit.errors import EnvError, install_hint, nearest, suggest


def find_spec(env_id: str) -> EnvSpec:
    """The registered spec of `Id` or `module:Id`, in a form that another process can make."""
    module, _, name = env_id.rpartition(":")
    if module:
        _import(module, env_id)
    if name not in gym.registry:
        versions = [known for known in gym.registry if known.rpartition("-v")[0] == name.split("-v")[0]]
        close = versions or nearest(name, gym.registry)
        remedy = (
            f"Did you mean {' or '.join(close)}?"
            if close
            else "`rlkit list envs` shows the known ones; for your own, write module:Id."
        )
        raise EnvError(f"There is no environment {name!r}. {remedy}")
    spec = dataclasses.replace(gym.registry[name], order_enforce=False, disable_env_checker=True)
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec.entry_point = getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2])
    return spec


def is_mujoco(env_id: str) -> bool:
    """Whether the id names one of Gymnasium's own MuJoCo tasks."""
    specs = (spec for spec in gym.registry.values() if env_id.rpartition(":")[2] in (spec.id, spec.name))
    return any(str(spec.entry_point).startswith("gymnasium.envs.mujoco") for spec in specs)


def make_from_spec(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    try:
        with _quiet_compiler(spec):
            return gym.make(spec, **kwargs)
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        for extra in ("mujoco", "box2d"):
            if f"envs.{extra}" in str(spec.entry_point):
                hint = install_hint(f"gymnasium[{extra}]", extra)
                raise EnvError(f"{spec.id} needs {extra}, which is missing. {hint}") from None
        raise EnvError(f"Cannot make {spec.id}: {error}") from error
    except gym.error.Error as error:
        raise EnvError(f"Cannot make {spec.id}: {error}") from error
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        cause = str(error).partition(" was raised from")[0]
        if "gymnasium.Env" in cause:
            raise EnvError(f"Cannot make {spec.id}: {cause}") from None
        if "render_mode" in kwargs and "render_mode" in cause:
            raise EnvError(
                f"{spec.id} cannot be shown. Give it the argument render_mode, metadata['render_modes'] and render()."
            ) from None
        if "argument" not in cause and not kwargs.keys() - {"max_episode_steps"}:
            raise  # a fault in the environment's own code, which its traceback shows best
        raise EnvError(f"Cannot make {spec.id}: {type(error).__name__}: {cause}. Check env_kwargs.") from error


@contextlib.contextmanager
def _quiet_compiler(spec: EnvSpec) -> Iterator[None]:
    """MuJoCo warns about Gymnasium's own models, on the terminal and in a log file in the current folder."""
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
    """The wrapper for `Name`, one of Gymnasium's, or `module:Name`; either may end in `(key=value, ...)`."""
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
        return wrapper(env, *positional, **named)
    except (TypeError, ValueError, AssertionError, gym.error.Error) as error:
        raise EnvError(f"Cannot apply the wrapper {text!r}: {error}. Check its arguments.") from error


def _import(module: str, wanted: str) -> ModuleType:
    """Imports a module, which may lie in the current folder."""
    if module.endswith(".py") and os.path.isfile(module):
        raise EnvError(f"{wanted!r} names a file. Name the module, without .py, and work in the folder that holds it.")
    try:
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError:
            if os.getcwd() in sys.path:
                raise
            sys.path.append(os.getcwd())
            return importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise EnvError(
            f"Cannot import {module!r} for {wanted!r}: {error}. Install it, or work in the folder that holds it."
        ) from None
