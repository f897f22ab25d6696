"""The one way in which rlkit starts processes: workers, and the jobs of `bench` and `tune`.

The parent makes a `ChildProcess`. The child's program calls `when_orphaned`, and `channel_to_parent` if it has one.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rlkit.system import machine
from rlkit.system.channel import Channel

# The environment variables through which a child finds its parent.
_PARENT_PID = "RLKIT_PARENT_PID"
_CHANNEL_FDS = "RLKIT_CHANNEL_FDS"
_SECONDS_BETWEEN_CHECKS = 0.2


class ChildProcess:
    """A new Python interpreter, in a session of its own so that Ctrl-C reaches only the parent.

    Unlike with `multiprocessing`, no copy of this process runs on and the user's script is not run again. So it is safe
    after TensorFlow has run, in a script without a main guard, and in a notebook.

    Args:
        arguments: The interpreter's arguments, such as `["-m", MODULE]`.
        variables: All of its environment variables.
        cores: The numbers of the cores to pin it to. By default it is not pinned.
        directory: Its working directory. By default it is this process's.
        log: A file to which its output is appended. By default it shares this process's output.
        with_channel: Whether to open `channel`, which needs Linux or macOS.
    """

    channel: Channel

    def __init__(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        *,
        cores: Sequence[int] = (),
        directory: Path | None = None,
        log: Path | None = None,
        with_channel: bool = False,
    ) -> None:
        environment = {**variables, _PARENT_PID: str(os.getpid())}
        self._has_channel = with_channel
        with contextlib.ExitStack() as handed_over:  # what only the child keeps open
            output = handed_over.enter_context(log.open("ab")) if log else None
            descriptors: Sequence[int] = ()
            if with_channel:
                self.channel, descriptors = Channel.pair()
                environment[_CHANNEL_FDS] = " ".join(map(str, descriptors))
                for descriptor in descriptors:
                    handed_over.callback(os.close, descriptor)
            self._popen = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=directory,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        if cores:
            machine.pin(self._popen.pid, cores)

    def exit_code(self) -> int | None:
        """Returns the exit code, or None while the child runs. If a signal ended it, the code is minus its number."""
        return self._popen.poll()

    def ask_to_stop(self) -> None:
        """Sends SIGTERM, and does not wait."""
        self._popen.terminate()

    def wait(self) -> int:
        """Waits until the child has ended, and returns its exit code."""
        return self._popen.wait()

    def kill(self, grace_seconds: float = 0.0) -> int:
        """Kills the child and the processes that it started, closes the channel, and returns the exit code.

        Args:
            grace_seconds: How long the child first gets to end by itself.
        """
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(max(grace_seconds, 0))
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):  # none is left
                os.killpg(self._popen.pid, signal.SIGKILL)
        else:
            self._popen.kill()
        if self._has_channel:
            self.channel.close()
        return self.wait()


def describe_exit(code: int) -> str:
    """Returns a phrase such as "exited with code 3" or "was ended by SIGKILL".

    Args:
        code: The exit code of a `ChildProcess`.
    """
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was ended by {signal.Signals(-code).name}"
    except ValueError:
        return f"was ended by signal {-code}"


def when_orphaned(action: Callable[[], None]) -> None:
    """Watches, in a child, for the end of its parent.

    Args:
        action: What to call then. It runs in a thread of its own, and so even if the main thread hangs.
    """
    parent = int(os.environ.pop(_PARENT_PID))  # not `getppid()`, since the parent may be gone already

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        action()

    threading.Thread(target=watch, daemon=True).start()


def channel_to_parent() -> Channel:
    """Returns, in a child, the other end of its `ChildProcess.channel`."""
    descriptors = [int(word) for word in os.environ.pop(_CHANNEL_FDS).split()]
    for descriptor in descriptors:  # the child's own children must not keep the channel open
        os.set_inheritable(descriptor, False)
    return Channel(*descriptors)
