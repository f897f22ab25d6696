"""The program of a local worker process. Its arguments name what to preload, as for `Processes.prepare`."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import signal
import sys

from rlkit.system.channel import Channel
from rlkit.system.children import channel_to_parent, when_orphaned
from rlkit.workers.runtimes.hosting import JobHost


def main() -> None:
    """Preloads, serves the parent until it closes the channel, and ends the process."""
    when_orphaned(_kill_process_group)
    channel = channel_to_parent()
    for name in sys.argv[1:]:
        with contextlib.suppress(Exception):  # the job will meet the same fault, and report it
            loaded = pkgutil.resolve_name(name)
            if callable(loaded):
                loaded()
    _serve(channel)
    sys.stdout.flush()
    _kill_process_group()  # which is quicker than unloading TensorFlow


def _serve(channel: Channel) -> None:
    host = None
    while True:
        try:
            factory, request = channel.receive()
        except (EOFError, ConnectionError):
            break
        if host is None:
            host = JobHost(factory)
        reply = host.answer(request)
        with contextlib.suppress(ConnectionError):
            channel.send(reply)
    if host is not None:
        host.close()


def _kill_process_group() -> None:
    """Kills this process, and those that its environments started."""
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
