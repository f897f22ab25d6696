"""Atomic writes, which leave either the old content or the new, and reads within limits."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from pathlib import Path
from typing import Any

from rlkit.errors import FileError, SettingError
from rlkit.system import limits


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a shell reads it: `~` and `~USER` are home folders, and `~run1`, with no such user, is a name."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise SettingError(f"Expected a path, but received {path!r:.80}.")
    return Path(os.path.expanduser(path))


def check_size(path: Path, most: int) -> None:
    """Refuses a file of more than `most` bytes, and a pipe or a device, whose reading might never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise FileError(f"{path} is not a regular file. Restore it from a copy.")
    if status.st_size > most:
        raise FileError(f"{path} is larger than the {limits.in_units(most)} allowed. Check that it is the right file.")


def read_json(path: Path, most: int = limits.MOST_JSON_BYTES) -> Any:
    """The content of a JSON file within the limits of size and depth. Raises OSError and ValueError as they come."""
    check_size(path, most)
    return parse_json(path.read_bytes())


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, but too deep a nesting is a ValueError."""
    with contextlib.suppress(RecursionError):
        if not limits.is_deeper(content := json.loads(text), limits.MOST_JSON_DEPTH):
            return content
    raise ValueError(f"it is nested more than {limits.MOST_JSON_DEPTH} deep")


def write_atomically(path: Path, data: bytes) -> None:
    """Writes, flushes and then renames. On failure `path` is as it was."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        write_flushed(partial, data)
        partial.replace(path)
        flush_folder(path.parent)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise cannot_write(path, error) from None


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuses, before any work, a file of another kind or one that cannot be written."""
    if path.suffix.lower() not in suffixes:
        raise SettingError(f"{path} does not show a format. End its name in {' or '.join(suffixes)}.")
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise FileError(f"Cannot write {path}. Name a file in a folder that exists and that you may write to.")


def check_format(path: Path, kind: str, found: int, newest: int) -> None:
    """Refuses what a later rlkit wrote."""
    if found > newest:
        raise FileError(f"{path} has {kind} format {found}, and this rlkit reads up to {newest}. Upgrade rlkit.")


def write_flushed(path: Path, data: bytes) -> None:
    """Writes a new file and syncs it. Whatever had that name is removed, so no link is ever written through."""
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    """Makes a rename in `folder` survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def cannot_write(path: Path, error: OSError) -> FileError:
    return FileError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
        "Check the free space and the permissions there."
    )
