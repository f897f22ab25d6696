"""Writing files so that a crash leaves either the old content or the new."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rlkit.errors import FileError, SettingError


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
    with path.open("wb") as file:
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
        f"Cannot write {path}: {error.strerror or error}. What was saved before is whole. "
        "Check the free space and the permissions there."
    )
