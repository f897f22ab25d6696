"""Detects that this process is a fork of one in which TensorFlow had run. Importing the module starts the watch."""

from __future__ import annotations

import os

from rlkit.errors import Error
from rlkit.system.internals import tensorflow_has_run

_forked_from_tensorflow = False


def check_not_forked() -> None:
    """Raises an error in the fork of a process in which TensorFlow had run, where it would wait for ever."""
    if _forked_from_tensorflow:
        raise Error(
            "This process was forked after TensorFlow had run, and TensorFlow's threads do not survive a fork. "
            'Start it with the spawn method, as in multiprocessing.get_context("spawn").Pool().'
        )


def _after_fork() -> None:
    global _forked_from_tensorflow
    _forked_from_tensorflow = tensorflow_has_run()


if os.name == "posix":
    os.register_at_fork(after_in_child=_after_fork)
