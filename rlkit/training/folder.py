"""The run folder: making it, opening it, and locking it against other processes."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import platform
import re
import shlex
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from rlkit import __version__
from rlkit.config import fields, registry
from rlkit.config.fields import parse_toml
from rlkit.config.files import read_config
from rlkit.errors import FileError, SettingError
from rlkit.migrations import config as config_migrations
from rlkit.migrations.run import FORMAT, migrate
from rlkit.system import limits
from rlkit.system.files import (
    LOCK_FILE,
    cannot_write,
    check_format,
    check_size,
    lock_folder,
    read_json,
    user_path,
    write_atomically,
)
from rlkit.system.process import process_is_ours
from rlkit.system.secrets import secrets_in
from rlkit.training.setup import Setup

_LOGS = ("metrics.jsonl", "episodes.jsonl", "events.out.*")
_FOLDERS = ("checkpoints", "snapshots", "embeddings")
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "numpy", "ale-py", "mujoco")


class RunFolder:
    """This is a run's folder. `path` is absolute, since an environment may change the working directory.

    A relative path is taken from `base`, by default the working directory.
    """

    def __init__(self, path: str | os.PathLike[str], base: Path | None = None) -> None:
        self._given = user_path(path)
        self.path = (base / self._given if base else self._given).absolute()
        self._checkpoint_noted = False

    @classmethod
    def default(cls, agent: str, setup: Setup, base: Path) -> RunFolder:
        """Returns a new name under `runs/` in `base`."""
        stem = f"{cls.stem(agent, setup)}-{time.strftime('%Y%m%d-%H%M%S')}"
        return cls(Path("runs", f"{stem}-{os.urandom(2).hex()}"), base)

    @staticmethod
    def stem(agent: str, setup: Setup) -> str:
        """Returns the agent and the environment, as part of a folder's name."""
        return agent + "-" + re.sub(r"[^\w.-]+", "-", setup.source.name.rpartition(":")[2])

    @property
    def shown(self) -> Path:
        """The path for the user: as it was given, as long as that still leads here."""
        with contextlib.suppress(OSError):  # the working directory is gone
            if self._given.absolute() == self.path:
                return self._given
        return self.path

    @property
    def opening_file(self) -> Path:
        """The file that holds the first steps of a run of `auto`, until there is a checkpoint."""
        return self.path / "opening.bin"

    def stop_notice(self, step: int) -> str:
        """Returns what the user is told when the run has stopped at this `step`."""
        return f"Stopped and saved at step {step:,}. Continue with `rlkit resume {self.quoted}`."

    @property
    def quoted(self) -> str:
        """The path as one word of a shell command."""
        path = str(self.shown)
        if path.startswith(("-", "~")):  # which would be read as a flag or a home folder
            path = os.path.join(os.curdir, path)
        return shlex.quote(path)

    def check_new(self) -> None:
        try:
            taken = self.path.exists() and (not self.path.is_dir() or any(self._contents()))
        except OSError as error:
            raise cannot_write(self.shown, error) from None
        if taken:
            remedy = ", or continue it with `rlkit resume`" if (self.path / "run.json").exists() else ""
            raise FileError(f"{self.shown} already exists, and is never overwritten. Choose another folder{remedy}.")
        home = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not home.is_dir() or not os.access(home, os.W_OK):
            raise FileError(f"Cannot make {self.shown}: {home} is no folder that you may write to. Choose another.")

    def _check_links(self) -> None:
        """Refuses what would lead a write out of the folder. Other files are replaced, and never written through."""
        entries = [entry for name in (LOCK_FILE, *_LOGS, *_FOLDERS) for entry in self._named(name)]
        while entries:
            status = (entry := entries.pop()).lstat()
            if stat.S_ISDIR(status.st_mode) and entry.relative_to(self.path).parts[0] in _FOLDERS:
                entries += entry.iterdir()
            elif not stat.S_ISREG(status.st_mode) or (
                entry.name == LOCK_FILE and status.st_nlink > 1 and status.st_size
            ):
                raise FileError(
                    f"{self.shown / entry.relative_to(self.path)} is a link or a special file, and rlkit writes only "
                    "inside a run's folder. Put a plain copy in its place, or copy the run with `cp -rL`."
                )

    def _named(self, pattern: str) -> list[Path]:
        """As `glob`, but with dangling links."""
        return [entry for entry in self.path.iterdir() if entry.match(pattern)]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder for writing. The operating system holds the lock, so it ends with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._check_links()
        except OSError as error:
            raise cannot_write(self.shown, error) from None
        with lock_folder(self.path, f"Another process is training in {self.shown}. Wait for it, or stop it."):
            yield

    def create(self, setup: Setup, device: str) -> None:
        """Writes `run.json`, which is enough to resume from, so a kill at no moment leaves the folder unusable."""
        self.check_new()
        self._begin(uuid.uuid4().hex, setup, device)

    def begin_again(self, setup: Setup, device: str) -> None:
        """Gives a run that has taken no step another setup."""
        (self.path / "config.toml").unlink()  # so that it never stands beside the description of another agent
        self._begin(self.description()["id"], setup, device)

    def _begin(self, run_id: str, setup: Setup, device: str) -> None:
        description = {
            "format": FORMAT,
            "id": run_id,
            "agent": setup.agent_name,
            **({"auto": setup.choice} if setup.choice else {}),
            "if_endless": setup.if_endless,
            "thins_evaluations": setup.thins_evaluations,
            **env_entries(setup),
            "objects": sorted(setup.objects.keys() - {"callback"}) + ([] if _has_a_name(setup) else ["agent"]),
            "checkpointed": False,
            "earlier_envs": [],
            "trackers": {},
            "device": device,
            "command": sys.argv if process_is_ours() else None,  # a host program's may hold anything
            "first_config": setup.config(),
            "origins": {key: source.name for key, source in setup.origins.items()},
            "versions": {"rlkit": __version__, "python": platform.python_version(), **_versions()},
        }
        self._write_description(description)
        self.write_config(setup.config())

    def settle(self, setup: Setup) -> None:
        """Records the settings that `auto` has come to, as those with which the run began."""
        description = self.description()
        chosen = {key: getattr(setup.agent, key) for key in description["if_endless"] or ()}
        self.write_config(setup.config())
        self.record(first_config=description["first_config"] | chosen, if_endless=None)

    def settle_budget(self, setup: Setup, offline_updates: int, steps: int) -> None:
        """Records the steps that a budget of time has come to, and their timeline, so that the run can be repeated."""
        assert setup.timeline is not None
        first_config = self.description()["first_config"]
        came_to: dict[str, Any] = {"time": "none", "steps": steps, "timeline": setup.timeline.plain()}
        came_to |= {"offline_updates": offline_updates} if setup.dataset else {}
        self.write_config(setup.config() | came_to)
        if first_config.get("time", "none") != "none":
            self.record(first_config=first_config | came_to, time=first_config["time"])

    def record(self, **facts: Any) -> None:
        """Adds entries to `run.json`, or replaces them."""
        self._write_description(self.description() | facts)

    def begin_stage(self, setup: Setup, step: int, new_env: bool) -> Path | None:
        """Records a change of protocol, and sets the best policy aside. Returns its new path, if there is one.

        Args:
            setup: The run as it goes on.
            step: The global step of the change.
            new_env: Whether the task to train on changes, and not only its evaluation.
        """
        description = self.description()
        earlier = [*description["earlier_envs"], {"env": description["env"], "until_step": step, "new_env": new_env}]
        kept = f"best-stage-{len(earlier)}.safetensors"
        try:
            (self.path / "best.safetensors").replace(self.path / kept)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise cannot_write(self.shown / kept, error) from None
        self._write_description(description | env_entries(setup) | {"earlier_envs": earlier})
        return self.shown / kept if (self.path / kept).exists() else None

    def stages_ended_since(self, step: int) -> list[dict[str, Any]]:
        """Returns the entries of `earlier_envs` whose change a checkpoint of this `step` does not know of."""
        return [stage for stage in self.description()["earlier_envs"] if stage["until_step"] >= step]

    def note_checkpoint(self) -> None:
        """Records that a checkpoint was completed, in the one file that no copy of a run can do without."""
        if not self._checkpoint_noted and not (description := self.description())["checkpointed"]:
            self._write_description(description | {"checkpointed": True})
        self.opening_file.unlink(missing_ok=True)
        self._checkpoint_noted = True

    def check_can_start_over(self) -> None:
        """Refuses to restart a run whose checkpoints are gone, which would wipe what it has learnt."""
        if self.description()["checkpointed"]:
            raise FileError(
                f"The checkpoints of {self.shown} are gone, and starting over would wipe its logs and its policy. "
                f"Put checkpoints/ back, or start a new run from its policy with init_from={str(self.shown)!r}."
            )

    def discard(self) -> None:
        """Undoes `create`, for a run that failed before its first step."""
        shutil.rmtree(self.path, ignore_errors=True)

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.path / "config.toml", to_toml(config).encode())

    def description(self) -> dict[str, Any]:
        """Returns the content of `run.json`."""
        try:
            description = read_json(self.path / "run.json")
            check_format(self.shown, "run", description["format"], FORMAT)
            description = migrate(description, has_saved_a_policy=(self.path / "last.safetensors").exists())
            _check_types(description)
        except (FileNotFoundError, NotADirectoryError):
            state = "holds no run" if self.path.exists() else "does not exist"
            raise FileError(f"{self.shown} {state}. Give the folder that training wrote.") from None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise FileError(f"{self.shown / 'run.json'} is damaged ({error!r}). Restore it from a copy.") from None
        return dict(description)

    def config(self, agent_settings: type | None = None) -> dict[str, Any]:
        """Returns the run's settings. Given the agent's `Settings` class, it fills in the `earlier` values of those."""
        if (file := self.path / "config.toml").exists():
            check_size(file, limits.MOST_RUN_CONFIG_BYTES)
            stored = read_config(file, limits.MOST_RUN_CONFIG_BYTES)
        else:
            stored = dict(self.description()["first_config"])
        if agent_settings is None:
            return config_migrations.migrate(stored, ())
        return fields.earlier_values(agent_settings) | config_migrations.migrate(stored, fields.hints(agent_settings))

    def cut_logs(self, sizes: Mapping[str, int]) -> None:
        """Truncates the logs to a checkpoint's sizes, so that no step is logged twice."""
        try:
            for file in [file for name in _LOGS for file in self._named(name)]:
                if file.name not in sizes:
                    file.unlink()
                    continue
                if file.stat().st_nlink > 1:  # as after `cp -al`; the other name keeps its content
                    (copy := self.path / ".log.partial").unlink(missing_ok=True)
                    shutil.copyfile(file, copy).replace(file)
                if file.stat().st_size > sizes[file.name]:
                    os.truncate(file, sizes[file.name])
        except OSError as error:
            raise cannot_write(self.shown, error) from None

    def _write_description(self, description: Mapping[str, Any]) -> None:
        write_atomically(self.path / "run.json", json.dumps(description, indent=2).encode())

    def _contents(self) -> Iterator[Path]:
        return (entry for entry in self.path.iterdir() if entry.name not in (LOCK_FILE, ".run.json.partial"))


def to_toml(config: Mapping[str, Any]) -> str:
    """Returns the text of a `config.toml`. Refuses values that would not be the same when read back."""
    for key, value in config.items():
        if not _reads_back(value, tuples=key == "layers"):  # a layer takes a tuple and a list alike
            raise SettingError(
                f"{key} is {value!r:.80}, which a config file cannot hold as it is. Use numbers, text, lists in "
                "place of tuples, and tables with text for keys; for an environment that needs more, pass a "
                "callable that makes it with those arguments."
            )
    text = tomli_w.dumps(dict(config))
    try:
        if len(text.encode()) > limits.MOST_RUN_CONFIG_BYTES:
            raise ValueError(f"it is larger than {limits.in_units(limits.MOST_RUN_CONFIG_BYTES)}")
        parse_toml(text)
    except ValueError as error:
        raise SettingError(
            f"The run's config.toml could not be read back: {error}. Pass the environment its data through a "
            "file's name, or in a callable that makes it."
        ) from None
    return text


def env_entries(setup: Setup) -> dict[str, Any]:
    """Returns what `run.json` says of the environment: its record, and the secrets that policies leave out of that."""
    record = setup.env_record()
    return {"env": record, "secrets": secrets_in(record)}


def _check_types(description: dict[str, Any]) -> None:
    kinds = {"agent": str, "env": dict, "objects": list, "first_config": dict, "trackers": dict}
    for key, kind in (kinds | {"id": str, "secrets": dict, "checkpointed": bool}).items():
        if not isinstance(description[key], kind):
            raise TypeError(f"{key} is no {kind.__name__}")
    if not all(isinstance(name, str) for name in (description["env"]["id"] or "", *description["objects"])):
        raise TypeError("the names of env and objects are not text")
    if not all(isinstance(value, int | float) for value in (description["if_endless"] or {}).values()):
        raise TypeError("if_endless holds more than numbers")
    for stage in description["earlier_envs"]:
        if [type(stage[key]) for key in ("env", "until_step", "new_env")] != [dict, int, bool]:
            raise TypeError("earlier_envs is not as rlkit describes them")
    if not isinstance(description["env"]["wrapping"], dict):
        raise TypeError("env is not as rlkit describes one")


def _reads_back(value: Any, tuples: bool) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _reads_back(item, tuples) for key, item in value.items())
    if isinstance(value, list) or (tuples and isinstance(value, tuple)):
        return all(_reads_back(item, tuples) for item in value)
    return isinstance(value, int | float | str) and not isinstance(value, enum.Enum)


def _has_a_name(setup: Setup) -> bool:
    """Says whether the agent's name leads back to its class."""
    return setup.agent_name in registry.agent_names() and registry.find(setup.agent_name) is setup.agent_class


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
