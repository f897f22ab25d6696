"""Terminal output that never raises, whether the stream is closed, full, missing or limited to ASCII."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from typing import Any

from rlkit.errors import printable


class SafeStderr:
    """A text stream that writes to the present `sys.stderr`, and drops what cannot be written."""

    def __init__(self) -> None:
        self._stream: Any = sys.stderr
        self._is_original = sys.stderr is sys.__stderr__
        self.encoding: str = getattr(self._stream, "encoding", None) or "utf-8"

    def write(self, text: str) -> int:
        if (stream := self._stream) is not None:
            with contextlib.suppress(OSError, ValueError):
                data = text.encode(self.encoding, "backslashreplace")
                if self._is_original and os.name == "posix":
                    # Text that is stuck in Python's buffer would turn the exit code into 120.
                    stream.flush()
                    os.write(stream.fileno(), data)
                else:
                    stream.write(data.decode(self.encoding))
                    stream.flush()
        return len(text)

    def flush(self) -> None:
        """Does nothing, since `write` keeps no buffer."""

    def isatty(self) -> bool:
        try:
            return bool(self._stream.isatty())
        except (AttributeError, OSError, ValueError):
            return False


class LossyFile(io.FileIO):
    """A raw file that drops what it cannot write, and keeps the reason in `error`."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)  # None from a full, non-blocking pipe
        except OSError as error:
            self.error = error
            return len(data)


def say(text: str) -> None:
    """Writes a line to standard error, with its control characters escaped."""
    SafeStderr().write(f"{printable(text)}\n")
