"""Sends a run's config and scalars to an experiment tracker, from a thread that the run never waits long for."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from rlkit.errors import SettingError, install_hint
from rlkit.system.process import environment
from rlkit.training.folder import RunFolder
from rlkit.training.tracker_clients import CLIENTS, Client, Destination, Line, Status
from rlkit.training.trust import sign_names

NAME_VARIABLE = "RLKIT_TRACKER_NAME"  # names the tracker's run, in place of the folder
SECONDS_TO_WAIT = 20.0  # for a tracker to start, and again for it to finish
_SECONDS_TO_WAIT_AFTER_A_SIGNAL = 5.0
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def check_tracker(name: str | None) -> None:
    if name and importlib.util.find_spec(name) is None:
        raise SettingError(f"tracker is {name}, which is not installed. {install_hint(name, name)}")


class Tracker:
    """A tracker is a context manager that opens a run of MLflow or W&B, or the one that this folder had before.

    One that refuses to start is an error. One that fails later is dropped with a warning, since the run's own logs
    have everything.

    Args:
        name: `mlflow` or `wandb`.
        folder: The run's folder, which remembers the destination.
        config: The run's settings.
        warn: Shows the user a line.
        is_stopping: Says whether a signal has asked the run to stop.
    """

    def __init__(
        self,
        name: str,
        folder: RunFolder,
        config: Mapping[str, Any],
        warn: Callable[[str], None],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._name, self._folder, self._config, self._warn, self._is_stopping = name, folder, config, warn, is_stopping
        self._known = folder.description()["trackers"]
        self._waiting: queue.SimpleQueue[Line | Status] = queue.SimpleQueue()  # a status comes last
        self._destination: Destination | None = None  # once the thread has opened the run
        self._error: Exception | None = None  # the first that the thread met
        self._is_recorded = self._is_dropped = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(environment({key: os.environ.get(key, x) for key, x in _NO_TELEMETRY.items()}))
            self._thread = threading.Thread(target=self._work, args=[CLIENTS[self._name]()], daemon=True)
            with contextlib.redirect_stdout(sys.stderr):  # the standard output is for the run's path
                self._thread.start()
                has_answered = self._wait_for(lambda: bool(self._destination or self._error))
            if not has_answered:
                self._warn(f"{self._name} does not answer. The run goes on, and its metrics are sent when it does.")
            elif not self._destination:
                raise SettingError(
                    f"Cannot start the {self._name} run ({type(self._error).__name__}: {self._error}). Check "
                    f"{self._name}'s environment variables and login, or set tracker to none."
                )
            self._take_news()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        status: Status = "FINISHED"
        if exception_type and issubclass(exception_type, Exception):
            status = "FAILED"
        elif exception_type or self._is_stopping():
            status = "KILLED"
        with self._stack, contextlib.redirect_stdout(sys.stderr):
            self._waiting.put(status)
            if not self._wait_for(lambda: not self._thread.is_alive()):
                self._warn(f"{self._name} does not answer, so it may lack the end of this run. metrics.jsonl has it.")
            self._take_news()

    def send(self, line: Line) -> None:
        """Hands over a line of metrics, and returns at once."""
        self._take_news()
        if not self._is_dropped:
            self._waiting.put(dict(line))

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        began = time.monotonic()
        while not condition():
            if time.monotonic() - began > (_SECONDS_TO_WAIT_AFTER_A_SIGNAL if self._is_stopping() else SECONDS_TO_WAIT):
                return False
            time.sleep(0.02)
        return True

    def _take_news(self) -> None:
        """Acts on what the thread has found, since only the run's own thread writes to its folder and its terminal."""
        if self._destination and not self._is_recorded:
            self._is_recorded = True
            self._folder.record(trackers=self._known | {self._name: self._destination})
            sign_names(self._folder)
        if (error := self._error) and not self._is_dropped:
            self._is_dropped = True
            self._warn(f"{self._name} failed ({type(error).__name__}: {error}). The run goes on, with its own logs.")

    def _work(self, client: Client) -> None:
        """Is the body of the thread."""
        title = os.environ.get(NAME_VARIABLE) or self._folder.path.name
        self._destination = self._attempt(client.open, title, self._config, self._known.get(self._name, {}))
        while self._destination:
            items = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            if self._error is None and (lines := [item for item in items if isinstance(item, dict)]):
                self._attempt(client.send, lines)
            if isinstance(items[-1], str):
                self._attempt(client.finish, items[-1])
                return

    def _attempt(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # each client has errors of its own
            self._error = self._error or error
            return None
