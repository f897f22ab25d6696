"""Messages between two processes that take turns."""

from __future__ import annotations

import itertools
import os
import pickle
import socket
import struct
import tempfile
from typing import Any

import numpy as np

_LENGTH = struct.Struct("Q")
_ALIGNMENT = 64


class Channel:
    """A two-way channel. A message goes in shared memory, arrays out of band, and a socket carries only its length.

    So sending never waits for a reader. The memory has no name, and goes with the last process that holds it.
    """

    def __init__(self, socket_fd: int, memory_fd: int) -> None:
        self._socket, self._memory = socket.socket(fileno=socket_fd), memory_fd

    @classmethod
    def pair(cls) -> tuple[Channel, tuple[int, int]]:
        """One end, and the descriptors from which another process makes the other."""
        ours, theirs = socket.socketpair()
        if hasattr(os, "memfd_create"):
            memory = os.memfd_create("rlkit")
        else:
            with tempfile.TemporaryFile() as file:
                memory = os.dup(file.fileno())
        return cls(ours.detach(), memory), (theirs.detach(), os.dup(memory))

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        header = pickle.dumps((body, [len(view) for view in views]))
        for part, offset in zip([memoryview(header), *views], _offsets([len(header), *map(len, views)])):
            done = 0
            while done < len(part):
                done += os.pwrite(self._memory, part[done:], offset + done)
        self._socket.sendall(_LENGTH.pack(len(header)))

    def receive(self) -> Any:
        """Raises EOFError or ConnectionError if the other end is gone."""
        length = self._socket.recv(_LENGTH.size, socket.MSG_WAITALL)
        if len(length) < _LENGTH.size:
            raise EOFError
        header = self._read(_LENGTH.unpack(length)[0], 0)
        body, sizes = pickle.loads(header)
        offsets = _offsets([len(header), *sizes])[1:]
        return pickle.loads(body, buffers=[self._read(size, offset) for size, offset in zip(sizes, offsets)])

    def close(self) -> None:
        self._socket.close()
        os.close(self._memory)

    def _read(self, size: int, offset: int) -> memoryview:
        view, done = np.empty(size, np.uint8).data, 0
        while done < size:
            done += os.preadv(self._memory, [view[done:]], offset + done)
        return view


def _offsets(sizes: list[int]) -> list[int]:
    return [0, *itertools.accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
