"""File operations: atomic writes, locked output folders, and reads within limits."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.errors import FileError, SettingError
from rlkit.system import limits

LOCK_FILE = ".lock"


def user_path(path: str | os.PathLike[str]) -> Path:
    """Reads a path as a shell does: `~` and `~USER` are home folders, and `~run1`, with no such user, is a name."""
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
    """Reads a JSON file of at most `most` bytes and limited depth. OSError and ValueError are left to the caller."""
    check_size(path, most)
    return parse_json(path.read_bytes())


def parse_json(text: str | bytes) -> Any:
    """Parses text as `json.loads` does, but raises ValueError if it is nested too deeply."""
    with contextlib.suppress(RecursionError):
        if not limits.is_deeper(content := json.loads(text), limits.MOST_JSON_DEPTH):
            return content
    raise ValueError(f"it is nested more than {limits.MOST_JSON_DEPTH} deep")


@contextlib.contextmanager
def atomic_path(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path at which to make a file or a folder, and renames that to `path` when the block ends.

    The file or folder is synced to the disk before the rename. Write the files inside a folder with `write_flushed`.
    If the block raises, the temporary path is removed and `path` stays as it was.

    Args:
        path: The final path. A file there is replaced. A folder with content is not, so move it away in the block.
        partial: The temporary path, in the same folder. The default is `.NAME.partial`. Whatever a killed process
            left there is removed first.

    Raises:
        FileError: In place of any OSError, also one from the block.
    """
    partial = partial or path.with_name(f".{path.name}.partial")
    try:
        _remove(partial)
        yield partial
        if partial.is_dir():
            flush_folder(partial)
        else:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(path)
        flush_folder(path.parent)
    except BaseException as error:
        with contextlib.suppress(OSError):
            _remove(partial)
        if isinstance(error, OSError):
            raise cannot_write(path, error) from None
        raise


def write_atomically(path: Path, data: bytes) -> None:
    """Writes `data` to the file `path`, which holds either its old content or the new at every moment."""
    with atomic_path(path) as partial, partial.open("xb") as file:
        file.write(data)


def claim_folder(folder: Path, marker: str, purpose: str) -> None:
    """Makes a command's output folder, and refuses one that already holds something else.

    Args:
        folder: The folder. It may be missing or empty, or come from an earlier call of the same command.
        marker: The name of the file that shows that the folder belongs to this command.
        purpose: What such a folder holds, for the error message, such as "a study".
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = {entry.name for entry in folder.iterdir()} - {LOCK_FILE}
    except OSError as error:
        raise cannot_write(folder, error) from None
    if names and marker not in names:
        raise FileError(f"{folder} holds something other than {purpose}. Choose another with --out.")


@contextlib.contextmanager
def lock_folder(folder: Path, if_busy: str | None = None) -> Iterator[None]:
    """Locks a folder against other processes. The operating system holds the lock, so it ends with the process.

    Args:
        folder: A folder that exists. The lock is its file `LOCK_FILE`.
        if_busy: The message of the FileError to raise if the folder is locked already. None waits for the lock.
    """
    import filelock  # the light install, which only runs policies, lacks it

    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=if_busy is None)
    except filelock.Timeout:
        raise FileError(if_busy) from None
    except OSError as error:
        raise cannot_write(folder, error) from None
    try:
        yield
    finally:
        lock.release()


def check_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuses an output file that has none of the `suffixes` or cannot be written, so that no work is wasted."""
    if path.suffix.lower() not in suffixes:
        raise SettingError(f"{path} does not show a format. End its name in {' or '.join(suffixes)}.")
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise FileError(f"Cannot write {path}. Name a file in a folder that exists and that you may write to.")


def check_format(path: Path, kind: str, found: int, newest: int) -> None:
    """Refuses a file that a later version of rlkit wrote.

    Args:
        path: The file.
        kind: What the file holds, for the error message, such as "policy".
        found: The file's format number.
        newest: The newest format number that this version reads.
    """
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
    """Returns the error to raise when writing to `path` has failed with `error`."""
    return FileError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
        "Check the free space and the permissions there."
    )


def _remove(path: Path) -> None:
    """Removes a file or a folder, if there is one. A link is removed and never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
