"""Keeps what a run folder names from being run or reached, unless this user made the run or trusts it.

A run has two signatures. One is for the folder itself, which survives a move and any edit of `config.toml`. The other
is for what the run names, which survives a copy but no edit, since a copy may have been through other hands.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.envs.stored_secrets import secrets_statement
from rlkit.envs.trust import code_named, env_statement, untrusted
from rlkit.errors import FileError
from rlkit.evaluation.protocol import Protocol
from rlkit.policy.file import find_policy, read_policy
from rlkit.system.files import user_path
from rlkit.system.secrets import without_secrets
from rlkit.system.signatures import is_signed, sign
from rlkit.training.folder import RunFolder

_REACHING = {"ray": "the Ray address", "tracker": "the tracker", "dataset": "the dataset", "against": "the opponent"}
_RUN_SETTINGS = ("eval_env", "env_kwargs", "wrappers", "train_wrappers", *_REACHING)


def trust(path: str | os.PathLike[str]) -> None:
    """Lets a run or a policy file from someone else run the code, and reach the addresses and files, that it names.

    It changes nothing at `path`. The signatures go to the user's config folder.

    Args:
        path: A run's folder, which includes the policies in it, or a policy file.
    """
    given = user_path(path)
    if (given / "run.json").exists():
        folder = RunFolder(given)
        statements = [_folder_statement(folder), *_present_statements(folder)]
        files = [*given.glob("*.safetensors"), *given.glob("snapshots/*.safetensors")]
    else:
        statements, files = [], [find_policy(given, last=False)]
    for file in files:
        statements += _env_statements(read_policy(file).spec.env)
    if not all(map(sign, statements)):
        raise FileError("Cannot store a signature in ~/.config/rlkit. Set XDG_CONFIG_HOME to a folder of your own.")


def sign_new_run(folder: RunFolder) -> None:
    """Signs a folder that this user has just made. Training goes on even if no signature can be stored."""
    sign(_folder_statement(folder))
    sign_names(folder)


def sign_names(folder: RunFolder) -> None:
    """Signs what a run names now, and so what the policies that it is about to write will name."""
    for statement in _present_statements(folder):
        sign(statement)


def check_trusted(folder: RunFolder, named_again: Collection[str], starts_anew: bool = False) -> None:
    """Refuses a run that names code, an address or a file, and is not signed.

    Args:
        folder: The run's folder.
        named_again: The settings, and `env`, that the user has given in place of the run's.
        starts_anew: Whether its settings go to a new run, which loads `init_from` again.
    """
    if is_signed(_folder_statement(folder)) or is_signed(_names_statement(folder)):
        return
    description = folder.description()
    stored = {key: value for key, value in _naming_settings(folder).items() if key not in named_again}
    init_from = stored.pop("init_from", "none")
    run = fields.build(RunSettings, stored, "A run")
    ids = [None if "env" in named_again else description["env"]["id"], run.eval_env]
    names = code_named(ids, run.env_kwargs, [*run.wrappers, *run.train_wrappers])
    names += [f"{phrase} {getattr(run, key)}" for key, phrase in _REACHING.items() if getattr(run, key)]
    if init_from != "none" and (starts_anew or not description["checkpointed"]):
        names.append(f"the weights {init_from}")
    if names:
        raise untrusted(folder.shown, names)


def check_config(file: Path, named_again: Collection[str]) -> None:
    """Refuses the `config.toml` of a run that `check_trusted` would refuse. Any other config is the user's own word."""
    if file.name == "config.toml" and file.with_name("run.json").exists():
        check_trusted(RunFolder(file.parent), {"env", *named_again}, starts_anew=True)


def _naming_settings(folder: RunFolder) -> dict[str, Any]:
    config = fields.canonical_keys(folder.config())
    return {key: config[key] for key in (*_RUN_SETTINGS, "init_from") if key in config}


def _present_statements(folder: RunFolder) -> list[list[Any]]:
    description = folder.description()
    as_in_policies = without_secrets(description["env"])
    return [_names_statement(folder), *_env_statements(as_in_policies), secrets_statement(description["secrets"])]


def _env_statements(record: dict[str, Any]) -> list[list[Any]]:
    """A policy can make the environment that it was trained on, and the one that it was evaluated on."""
    return [env_statement(record), env_statement(record | {"id": Protocol.read(record).eval_task.id})]


def _folder_statement(folder: RunFolder) -> list[Any]:
    """The run's id is part of it, since a deleted folder's inode is used again."""
    return ["folder", folder.description()["id"], folder.path.stat().st_ino]


def _names_statement(folder: RunFolder) -> list[Any]:
    description = folder.description()
    return ["run", description["id"], description["env"]["id"], description["trackers"], _naming_settings(folder)]
