"""Terminal output that never raises, whether the stream is closed, full, missing or limited to ASCII."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO

from rlkit.errors import printable


class SafeStderr:
    """A text stream that writes to `sys.stderr` as it was when this was made, and drops what cannot be written."""

    def __init__(self) -> None:
        self._stream: TextIO | None = sys.stderr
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
            return self._stream is not None and self._stream.isatty()
        except (AttributeError, OSError, ValueError):
            return False


def say(text: str) -> None:
    """Writes a line to standard error, with its control characters escaped.

    Args:
        text: The line, without its newline.
    """
    SafeStderr().write(f"{printable(text)}\n")
