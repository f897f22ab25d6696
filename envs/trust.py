"""Keeps a stored record of an environment from running code, unless this user made it or trusts it."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlkit.envs.registry import OPENSPIEL, registered_spec
from rlkit.envs.team_registry import find_team
from rlkit.envs.vector_pool import PREFIX
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import FileError, printable
from rlkit.system.signatures import is_signed

# Ids need no trust if their code is in these packages, and neither does `module:name` with one of these modules.
_KNOWN_PACKAGES = ("gymnasium.envs.", "ale_py.", "pettingzoo.", "rlkit.envs.")
_KNOWN_MODULES = re.compile(r"|ale_py|rlkit\.envs\.(team_)?probes|pettingzoo\.(atari|butterfly|classic|sisl)\.\w+_v\d+")
_KNOWN_WRAPPERS = set(gym.wrappers.__all__) - {"RecordVideo"}  # which writes where its arguments say
_PLAIN_WORDS = re.compile(r"[\w -]*")


def env_statement(record: Mapping[str, Any]) -> list[Any]:
    """Returns what is signed for a record that `EnvSource.describe` gave: all in it that can name code."""
    wrapping = Wrapping.from_description(dict(record))
    return ["environment", record.get("id"), wrapping.kwargs, wrapping.wrappers]


def check_trusted(record: Mapping[str, Any], origin: Path, named_again: bool) -> None:
    """Refuses a record that names code and is not signed.

    Args:
        record: What `EnvSource.describe` gave.
        origin: The file that holds it.
        named_again: Whether the user has named an environment, so that the record's id is not used.
    """
    wrapping = Wrapping.from_description(dict(record))
    names = code_named([None if named_again else record.get("id")], wrapping.kwargs, wrapping.wrappers)
    if names and not is_signed(env_statement(record)):
        raise untrusted(origin, names)


def code_named(ids: Iterable[str | None], kwargs: Any, wrappers: Iterable[str]) -> list[str]:
    """Returns a phrase for each of these that may run code other than Gymnasium's, rlkit's or that of its extras.

    Args:
        ids: Environments, as they are typed. None is skipped.
        kwargs: Their keyword arguments.
        wrappers: Their wrappers, as they are typed.
    """
    names = [f"the environment {text}" for text in ids if text is not None and not _is_known_env(str(text))]
    names += [f"the wrapper {text}" for text in wrappers if not _is_known_wrapper(str(text))]
    return names + [f"the argument {text!r}" for text in _texts(kwargs) if not _is_plain_word(text)]


def untrusted(origin: Path, names: Sequence[str]) -> FileError:
    """Returns the error for a run or a policy file that has these `names` and no signature."""
    return FileError(
        f"{origin} names {printable(', '.join(names))}, and is not signed as yours, so nothing of it was run. "
        f"If you made it or trust whoever did, run `rlkit trust {shlex.quote(str(origin))}`, or call rlkit.trust. "
        "An environment or a Ray address also runs if you name it again, with --env or --ray."
    )


def _is_known_env(text: str) -> bool:
    if text.startswith(PREFIX):  # the rest is only looked up among EnvPool's tasks
        return True
    if text.startswith(OPENSPIEL):  # a game's parameters may name a file
        return bool(_PLAIN_WORDS.fullmatch(text.removeprefix(OPENSPIEL)))
    module, _, name = text.rpartition(":")
    if not _KNOWN_MODULES.fullmatch(module):
        return False
    spec: Any = registered_spec(name)
    if spec is None and (team := find_team(name)):
        spec = team.spec
    return spec is None or str(spec.entry_point).startswith(_KNOWN_PACKAGES)


def _is_known_wrapper(text: str) -> bool:
    return text.partition("(")[0].strip().removeprefix("gymnasium.wrappers:") in _KNOWN_WRAPPERS


def _is_plain_word(text: str) -> bool:
    """Returns whether an environment could take the text for no module, path, address or expression."""
    if not _PLAIN_WORDS.fullmatch(text) or os.path.exists(text) or os.path.exists(f"{text}.py"):
        return False
    return not text or (text not in sys.modules and importlib.util.find_spec(text) is None)  # which imports nothing


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _texts(item)]
    return [value] if isinstance(value, str) else []
