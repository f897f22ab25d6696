"""Messages between two processes that take turns."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from multiprocessing.connection import Connection, Pipe
from typing import Any


class Channel:
    """One end of a two-way channel, on which each message must be received before the next is sent by either end.

    A message is pickled into shared memory, and the connection only announces it. A connection alone would block the
    sender of a large message until the other process reads it, which a hung one never does. The memory has no name, so
    it is freed with the last process that holds it.

    Args:
        connection_fd: The file descriptor of one end of a `multiprocessing.Pipe`.
        memory_fd: The file descriptor of the shared memory.
    """

    def __init__(self, connection_fd: int, memory_fd: int) -> None:
        self._connection = Connection(connection_fd)
        self._memory_fd = memory_fd

    @classmethod
    def pair(cls) -> tuple[Channel, tuple[int, int]]:
        """Returns one end, and the file descriptors from which another process makes the other end."""
        memory_fd = _anonymous_file()
        ours, theirs = Pipe()
        with ours, theirs:
            return cls(os.dup(ours.fileno()), memory_fd), (os.dup(theirs.fileno()), os.dup(memory_fd))

    def fileno(self) -> int:
        """Returns a file descriptor that is readable once a message has come, or the other end is gone."""
        return self._connection.fileno()

    def send(self, message: object) -> None:
        """Sends a message without waiting. Raises ConnectionError if the other end is gone.

        Args:
            message: Anything that can be pickled.
        """
        with open(self._memory_fd, "wb", io.DEFAULT_BUFFER_SIZE, closefd=False) as memory:
            memory.seek(0)
            pickle.dump(message, memory, protocol=5)  # which writes and reads large arrays with no further copy
        self._connection.send_bytes(b"")

    def receive(self) -> Any:
        """Waits for a message, and returns it. Raises EOFError or ConnectionError if the other end is gone."""
        self._connection.recv_bytes()
        with open(self._memory_fd, "rb", io.DEFAULT_BUFFER_SIZE, closefd=False) as memory:
            memory.seek(0)
            return pickle.load(memory)

    def close(self) -> None:
        """Closes this end, which the other end sees as EOFError. Closing again does nothing."""
        if not self._connection.closed:
            self._connection.close()
            os.close(self._memory_fd)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("rlkit")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
