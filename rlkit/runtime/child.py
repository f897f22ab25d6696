"""The program of a worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time

from rlkit.runtime.base import Lost
from rlkit.runtime.channel import Channel


def main(parent: int, channel: Channel, preload: list[str]) -> None:
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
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


def _follow(parent: int) -> None:
    """Ends this process and its children once the parent is gone, even if an environment hangs."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _parent, *_descriptors = map(int, sys.argv[1:4])
    for _descriptor in _descriptors:  # an environment's own children must not keep the channel open
        os.set_inheritable(_descriptor, False)
    main(_parent, Channel(*_descriptors), sys.argv[4:])
    sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # quicker than unloading TensorFlow, and leaves no child
