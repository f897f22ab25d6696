"""Changes to standard output and standard error, for a process that rlkit owns."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any


class _LossyFile(io.FileIO):
    """A raw file that drops what it cannot write, and keeps the reason in `error`."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)  # a full, non-blocking pipe gives None
        except OSError as error:
            self.error = error
            return len(data)


_stdout: _LossyFile | None = None


def drop_unwritable_output() -> None:
    """Replaces `sys.stdout` and `sys.stderr` by streams that never raise, even if they are closed or full."""
    global _stdout
    # A closed standard descriptor would go to the next file that is opened, and stray output with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    _stdout = _make_lossy("stdout", 1)
    _make_lossy("stderr", 2)


def stdout_error() -> OSError | None:
    """Returns the reason why some standard output was dropped, or None if none was."""
    if _stdout is None:
        return None
    sys.stdout.flush()
    return _stdout.error


@contextlib.contextmanager
def silenced_stderr() -> Iterator[None]:
    """Discards standard error. It redirects the file descriptor itself, which silences C++ too."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _make_lossy(name: str, descriptor: int) -> _LossyFile | None:
    """Replaces `sys.<name>`, and returns the new stream's raw file. Returns None if it must leave the stream alone."""
    old = getattr(sys, name)
    if old is not getattr(sys, f"__{name}__"):  # the caller has set a stream of its own
        return None
    if old is None:
        encoding, by_line = "utf-8", False
    elif os.name != "posix" and old.isatty():  # a Windows console is not a file
        return None
    else:
        encoding, by_line = old.encoding, old.line_buffering or old.write_through
    raw = _LossyFile(descriptor, "w", closefd=False)
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=by_line))
    return raw
