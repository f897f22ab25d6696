"""Runs jobs in this process. Their exceptions reach the caller as they are."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from rlkit.workers.runtimes.base import Job, Runtime


class InProcess(Runtime):
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._requests: deque[tuple[int, Any]] = deque()

    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        if index in self._jobs:
            self._jobs.pop(index).close()
            self._requests = deque(entry for entry in self._requests if entry[0] != index)
        self._jobs[index] = make_job()

    def send(self, index: int, request: Any) -> None:
        self._requests.append((index, request))

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        if not self._requests:
            return None
        index, request = self._requests.popleft()
        try:
            return index, self._jobs[index](request)
        except SystemExit as error:  # which would end a run without a word, and perhaps with success
            raise RuntimeError(f"The environment called exit({error.code!r}).") from error

    def answered(self, index: int) -> bool:
        return any(asked == index for asked, _ in self._requests)

    def close(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].close()
