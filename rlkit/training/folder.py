"""The run folder: making it, opening it, and keeping other processes out of it."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from rlkit import __version__
from rlkit.config import registry
from rlkit.config.files import read_config
from rlkit.errors import FileError, SettingError
from rlkit.system.files import cannot_write, check_format, write_atomically
from rlkit.training.setup import Setup

FORMAT = 1
_LOCK = ".lock"
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "numpy", "ale-py", "mujoco")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._checkpoint_noted = False

    @classmethod
    def default(cls, setup: Setup) -> RunFolder:
        """A new name under `runs/`."""
        env = re.sub(r"[^\w.-]+", "-", setup.source.name.rpartition(":")[2])
        stem = f"{setup.agent_name}-{env}-{time.strftime('%Y%m%d-%H%M%S')}"
        return cls(Path("runs", f"{stem}-{os.urandom(2).hex()}"))

    def check_new(self) -> None:
        try:
            taken = self.path.exists() and (not self.path.is_dir() or any(self._contents()))
        except OSError as error:
            raise cannot_write(self.path, error) from None
        if taken:
            remedy = ", or continue it with `rlkit resume`" if (self.path / "run.json").exists() else ""
            raise FileError(f"{self.path} already exists, and is never overwritten. Choose another folder{remedy}.")
        home = next(folder for folder in (self.path.absolute(), *self.path.absolute().parents) if folder.exists())
        if not home.is_dir() or not os.access(home, os.W_OK):
            raise FileError(f"Cannot make {self.path}: {home} is no folder that you may write to. Choose another.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it ends with the process."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise FileError(f"Another process is training in {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise cannot_write(self.path, error) from None
        try:
            yield
        finally:
            lock.release()

    def create(self, setup: Setup) -> None:
        """`run.json` alone is enough to resume from, so there is no moment at which a kill spoils the folder."""
        self.check_new()
        description = {
            "format": FORMAT,
            "agent": setup.agent_name,
            "env": setup.source.describe(),
            "objects": sorted(setup.objects.keys() - {"callback"}) + ([] if _has_a_name(setup) else ["agent"]),
            "checkpointed": False,
            "command": sys.argv,
            "first_config": setup.config(),
            "versions": {"rlkit": __version__, "python": platform.python_version(), **_versions()},
        }
        self._write_description(description)
        self.write_config(setup.config())

    def note_checkpoint(self) -> None:
        """Records that a checkpoint was completed, in the one file that no copy of a run can do without."""
        if not self._checkpoint_noted and not (description := self.description()).get("checkpointed"):
            self._write_description(description | {"checkpointed": True})
        self._checkpoint_noted = True

    def check_can_start_over(self) -> None:
        """For a run without a checkpoint. If it once had one, starting over would wipe what it has learnt."""
        if self.description().get("checkpointed", (self.path / "last.safetensors").exists()):
            raise FileError(
                f"The checkpoints of {self.path} are gone, and starting over would wipe its logs and its policy. "
                f"Put checkpoints/ back, or start a new run from its policy with init_from={str(self.path)!r}."
            )

    def discard(self) -> None:
        """Takes back `create`, for a run that failed before its first step."""
        shutil.rmtree(self.path, ignore_errors=True)

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.path / "config.toml", to_toml(config).encode())

    def description(self) -> dict[str, Any]:
        file = self.path / "run.json"
        try:
            description = json.loads(file.read_bytes())
            check_format(self.path, "run", description["format"], FORMAT)
            _ = description["agent"], description["env"]["id"], description["objects"], description["first_config"]
        except (FileNotFoundError, NotADirectoryError):
            state = "holds no run" if self.path.exists() else "does not exist"
            raise FileError(f"{self.path} {state}. Give the folder that training wrote.") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise FileError(f"{file} is damaged ({error!r}). Restore it from a copy.") from None
        return dict(description)

    def config(self) -> dict[str, Any]:
        file = self.path / "config.toml"
        return read_config(file) if file.exists() else dict(self.description()["first_config"])

    def cut_logs(self, sizes: Mapping[str, int]) -> None:
        """Takes the logs back to a checkpoint's sizes, so that no step is logged twice."""
        for file in [
            *self.path.glob("events.out.*"),
            self.path / "metrics.jsonl",
            self.path / "episodes.jsonl",
        ]:
            if file.name not in sizes:
                file.unlink(missing_ok=True)
            elif file.exists() and file.stat().st_size > sizes[file.name]:
                os.truncate(file, sizes[file.name])

    def _write_description(self, description: Mapping[str, Any]) -> None:
        write_atomically(self.path / "run.json", json.dumps(description, indent=2).encode())

    def _contents(self) -> Iterator[Path]:
        return (entry for entry in self.path.iterdir() if entry.name not in (_LOCK, ".run.json.partial"))


def to_toml(config: Mapping[str, Any]) -> str:
    """Refuses values that would not be the same when read back."""
    for key, value in config.items():
        if not _reads_back(value, tuples=key == "layers"):  # a layer takes a tuple and a list alike
            raise SettingError(
                f"{key} is {value!r:.80}, which a config file cannot hold as it is. Use numbers, text, lists in "
                "place of tuples, and tables with text for keys; for an environment that needs more, pass a "
                "callable that makes it with those arguments."
            )
    return tomli_w.dumps(dict(config))


def _reads_back(value: Any, tuples: bool) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _reads_back(item, tuples) for key, item in value.items())
    if isinstance(value, list) or (tuples and isinstance(value, tuple)):
        return all(_reads_back(item, tuples) for item in value)
    return isinstance(value, int | float | str) and not isinstance(value, enum.Enum)


def _has_a_name(setup: Setup) -> bool:
    """Whether the agent's name leads back to its class."""
    return setup.agent_name in registry.agent_names() and registry.find(setup.agent_name) is setup.agent_class


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
