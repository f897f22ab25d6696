"""Holds back the signals that would end the process, so that a run can save first."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType

from rlkit.system.process import process_is_ours

_SIGHUP = getattr(signal, "SIGHUP", None)  # Windows has none
_Handler = Callable[[int, FrameType | None], object] | int | None


class StopSignals:
    """A context manager that turns SIGINT, SIGTERM and SIGHUP into a request to stop.

    On leaving, the signal goes to the host program's handler, if there is one, and is then raised as KeyboardInterrupt
    or SystemExit. A second SIGINT or SIGTERM does that at once. In a background thread, it does nothing.

    Attributes:
        received: The number of the first signal that came, or None.
        repeated: That of the second, or None.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.repeated: int | None = None
        self._interrupted = False  # whether SIGINT or SIGTERM came
        self._previous_handlers: dict[int, _Handler] = {}

    def __enter__(self) -> StopSignals:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, _SIGHUP):
                if number is not None and _may_handle(number):
                    self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            if signal.getsignal(number) == self._handle:  # otherwise the host has set another meanwhile
                signal.signal(number, handler)
        if self.repeated is not None and (exception_type is None or issubclass(exception_type, Exception)):
            raise _ending(self.repeated) from None  # the code that was cut short has swallowed or wrapped it
        if exception_type is None and self.received is not None:
            self._pass_on(self.received, None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number != _SIGHUP:  # a terminal that closes may send SIGHUP twice, which must not cut the save short
            if self._interrupted:
                self.repeated = number
                self._pass_on(number, frame)
            self._interrupted = True
        if self.received is None:
            self.received = number

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        handler = self._previous_handlers[number]
        if callable(handler):
            handler(number, frame)
        raise _ending(number)


def _ending(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def _may_handle(number: int) -> bool:
    handler = signal.getsignal(number)
    if number == _SIGHUP:  # nohup ignores it, and servers give it another meaning
        return handler == signal.SIG_DFL
    # A shell script starts its background jobs with SIGINT ignored. None is a handler in C, which cannot be restored.
    return process_is_ours() or handler not in (signal.SIG_IGN, None)
