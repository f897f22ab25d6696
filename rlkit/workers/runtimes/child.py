"""The program of a worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import pkgutil
import signal
import sys

from rlkit.workers.runtimes.base import Lost
from rlkit.workers.runtimes.channel import Channel
from rlkit.workers.runtimes.launching import when_orphaned


def main(parent: int, channel: Channel, preload: list[str]) -> None:
    when_orphaned(parent, lambda: os.killpg(0, signal.SIGKILL))  # its children too, even if an environment hangs
    for name in preload:
        with contextlib.suppress(Exception):  # the job will meet the same fault, and report it
            if callable(loaded := pkgutil.resolve_name(name)):
                loaded()
    job = None
    while True:
        try:
            factory, request = channel.receive()
        except (EOFError, ConnectionError):
            break
        try:
            job = job or pickle.loads(factory)()
            reply = job(request)
        except BaseException as error:
            reply = Lost.by(error)
        with contextlib.suppress(ConnectionError):
            channel.send(reply)
    if job is not None:
        job.close()


if __name__ == "__main__":
    _parent, *_descriptors = map(int, sys.argv[1:4])
    for _descriptor in _descriptors:  # an environment's own children must not keep the channel open
        os.set_inheritable(_descriptor, False)
    main(_parent, Channel(*_descriptors), sys.argv[4:])
    sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # quicker than unloading TensorFlow, and leaves no child
