"""The two files that summaries are appended to: TensorBoard's events and JSON Lines."""

from __future__ import annotations

import json
import math
import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlkit.errors import FileError
from rlkit.summary.protos import Event, RecordWriter, SessionLog, Summary

_METRICS = "metrics.jsonl"
_EVENTS = "events.out.tfevents"


class LogFiles:
    """This class appends to a new event file and to `metrics.jsonl`, and flushes each record as it is written.

    Args:
        folder: The folder of both files. It is made if necessary.
        tensorboard: Whether to write the event file.
    """

    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self._folder = folder
        self._closed = False
        # TensorBoard reads a folder's files in the order of their names, so a later file must sort later.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"{_EVENTS}.{seconds}.{nanoseconds:09d}{secrets.token_hex(3)}"
        with self.writing(), ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            self._metrics = stack.enter_context((folder / _METRICS).open("a+b"))
            self._events = stack.enter_context((folder / name).open("xb")) if tensorboard else None
            self._end_torn_line()
            self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
            self._open_files = stack.pop_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Guards a write: it refuses one after `close`, and turns an OSError into a FileError."""
        if self._closed:
            raise FileError(f"The summary writer of {self._folder} is closed. Open a new Writer.")
        try:
            yield
        except OSError as error:
            raise FileError(
                f"Cannot write summaries to {self._folder}: {error}. "
                "Choose a folder that is writable and has free space."
            ) from error

    def event(self, step: int, values: Sequence[Summary.Value]) -> None:
        """Appends one event that holds all of `values`, if there are any."""
        with self.writing():
            if values:
                self._write(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def session_start(self, step: int) -> None:
        """Appends the event on which TensorBoard discards what it has read from `step` on."""
        with self.writing():
            self._write(Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START)))

    def line(self, numbers: Mapping[str, float]) -> None:
        """Appends one line of strict JSON, in which a non-finite number is null."""
        strict = {key: number if math.isfinite(number) else None for key, number in numbers.items()}
        with self.writing():
            self._metrics.write(f"{json.dumps(strict)}\n".encode())
            self._metrics.flush()

    def flush(self) -> None:
        """Syncs both files to the disk. Closing has done so already."""
        if not self._closed:
            with self.writing():
                for file in filter(None, (self._events, self._metrics)):
                    file.flush()
                    os.fsync(file.fileno())

    def sizes(self) -> dict[str, int]:
        """Flushes, and returns the size in bytes of each log file in the folder, by name."""
        self.flush()
        paths = [self._folder / _METRICS, *sorted(self._folder.glob(f"{_EVENTS}.*"))]
        return {path.name: path.stat().st_size for path in paths if path.is_file()}

    def close(self) -> None:
        """Syncs and closes both files. Closing again does nothing."""
        if not self._closed:
            try:
                with self.writing(), self._open_files:
                    self.flush()
            finally:
                self._closed = True

    def _write(self, event: Event) -> None:
        if self._events:
            RecordWriter(self._events).write(event.SerializeToString())
            self._events.flush()

    def _end_torn_line(self) -> None:
        """Ends a half-written line that a killed process left, so that it does not corrupt the next one."""
        if self._metrics.seek(0, os.SEEK_END):
            self._metrics.seek(-1, os.SEEK_END)
            if self._metrics.read(1) != b"\n":
                self._metrics.write(b"\n")
