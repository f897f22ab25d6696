"""Signatures record what this user has made or trusted, as Jupyter's do for notebooks.

A signature is the HMAC of a statement under the user's key. It is kept as the name of an empty file beside that key,
so signing changes no run and no policy, and nothing that someone else sends can bring a signature along.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlkit.errors import FileError
from rlkit.system.files import lock_folder, write_atomically

_KEY_BYTES = 32


def sign(statement: object) -> bool:
    """Signs a statement, which is anything that JSON can hold. Returns whether the signature could be stored."""
    for folder in _folders():
        with contextlib.suppress(OSError, FileError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _check_private(folder)
            with lock_folder(folder):
                if not (folder / "key").exists():
                    write_atomically(folder / "key", os.urandom(_KEY_BYTES))
            _signature(folder, statement).touch()
            return True
    return False


def is_signed(statement: object) -> bool:
    """Returns whether this user has signed the statement."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            _check_private(folder)
            if _signature(folder, statement).exists():
                return True
    return False


def _folders() -> Iterator[Path]:
    """Yields the user's config folder, and then a temporary one, which serves where the home is read-only."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    if config.is_absolute():  # it is not for a user without a home
        yield config / "rlkit" / "trust"
    if os.name == "posix":
        yield Path(tempfile.gettempdir(), f"rlkit-trust-{os.getuid()}")


def _check_private(folder: Path) -> None:
    status = folder.lstat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"Another user could have signed in {folder}.")


def _signature(folder: Path, statement: object) -> Path:
    message = json.dumps(statement, sort_keys=True, default=str).encode()
    return folder / hmac.digest((folder / "key").read_bytes(), message, "sha256").hex()
