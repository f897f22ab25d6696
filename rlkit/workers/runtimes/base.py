"""The interface of a runtime."""

from __future__ import annotations

import functools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from rlkit.errors import Error


class Job(Protocol):
    """What a worker runs: a callable that answers each request with one reply."""

    def __call__(self, request: Any) -> Any: ...

    def close(self) -> None: ...


class Lost(NamedTuple):
    """A worker's failure, which is received in place of its reply."""

    cause: str  # a phrase, such as "was killed by SIGKILL"
    traceback: str = ""
    killed: bool = False  # from outside, as by the kernel or a scheduler
    error: Exception | None = None  # one of rlkit's own, which another worker would only raise again

    @classmethod
    def by(cls, error: BaseException) -> Lost:
        """The failure for the exception that is being handled."""
        own = error if isinstance(error, Error) else None
        return cls(f"raised {type(error).__name__}: {error}", traceback.format_exc(), error=own)


class Runtime(ABC):
    """A set of numbered workers, each of which gets one request at a time."""

    def connect(self) -> None:  # noqa: B027
        """Connects before any `start`, and refuses if the workers cannot be placed."""

    @abstractmethod
    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        """Gives a job to worker `index`, in place of any that it had."""

    def publish(self, value: Any) -> Callable[[], Any]:
        """A handle to put in any number of requests. Called in a worker, it gives `value`."""
        return functools.partial(_itself, value)

    @abstractmethod
    def send(self, index: int, request: Any) -> None:
        """Sends a request without blocking."""

    @abstractmethod
    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """A worker's number with its reply or `Lost`; None if there is none within `timeout` seconds."""

    @abstractmethod
    def answered(self, index: int) -> bool:
        """Whether a reply of this worker is waiting to be received."""

    @abstractmethod
    def close(self) -> None:
        """Ends all workers."""


def _itself(value: Any) -> Any:
    return value
