"""The interface of a runtime."""

from __future__ import annotations

import functools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from rlkit.errors import Error

Value = TypeVar("Value")


class Job(Protocol):
    """A job is what a worker runs: a callable that answers each request with one reply."""

    def __call__(self, request: Any) -> Any: ...

    def close(self) -> None: ...


class Lost(NamedTuple):
    """A worker's failure, which is received in place of its reply."""

    cause: str  # a phrase, such as "was ended by SIGKILL"
    traceback: str = ""
    killed: bool = False  # whether it was ended from outside, as by the kernel or a scheduler
    error: Exception | None = None  # one of rlkit's own errors, which another worker would only raise again

    @classmethod
    def by(cls, error: BaseException) -> Lost:
        """Returns the failure that an exception stands for.

        Args:
            error: The exception that is being handled.
        """
        own_error = error if isinstance(error, Error) else None
        return cls(f"raised {type(error).__name__}: {error}", traceback.format_exc(), error=own_error)


class Runtime(ABC):
    """A runtime is a set of numbered workers, each of which gets one request at a time."""

    def connect(self) -> None:  # noqa: B027
        """Connects before any `start`, and raises SettingError if the workers cannot be placed."""

    @abstractmethod
    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        """Starts a worker, in place of any that had its number.

        Args:
            index: The worker's number.
            make_job: The function that makes the job. It is called in the worker.
        """

    def publish(self, value: Value) -> Callable[[], Value]:
        """Returns a handle to put in any number of requests. Called in a worker, the handle returns the value.

        Args:
            value: Something large that several workers need, such as weights.
        """
        return functools.partial(_identity, value)

    @abstractmethod
    def send(self, index: int, request: object) -> None:
        """Sends a request without blocking.

        Args:
            index: The number of a worker that owes no reply.
            request: The argument of its job.
        """

    @abstractmethod
    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """Returns a worker's number with its reply or `Lost`, or None if no worker answers in time.

        Args:
            timeout: The most seconds to wait.
        """

    @abstractmethod
    def answered(self, index: int) -> bool:
        """Returns whether a worker's reply is waiting to be received.

        Args:
            index: The worker's number.
        """

    @abstractmethod
    def close(self) -> None:
        """Ends all workers."""


def _identity(value: Value) -> Value:
    return value
