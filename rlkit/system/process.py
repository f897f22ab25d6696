"""The state of the whole process: whether rlkit owns it, its environment variables, and Python's random generator.

A host program, which calls rlkit as a library, gets as few side effects as possible. The others are kept for a process
that rlkit owns: the command line, a worker, or a job of a suite or a study.
"""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Iterator, Mapping

from rlkit.system import streams

_ours_since: float | None = None


def own_process() -> None:
    """Declares that this process runs nothing but rlkit. From here on, no `print` can fail in it."""
    global _ours_since
    if _ours_since is None:
        _ours_since = time.monotonic()
        streams.drop_unwritable_output()


def process_is_ours() -> bool:
    """Returns whether `own_process` has been called."""
    return _ours_since is not None


def command_began() -> float:
    """Returns the monotonic time from which a budget counts: now, or if the process is rlkit's own, its start."""
    return time.monotonic() if _ours_since is None else _ours_since


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables, and restores them on leaving.

    Args:
        values: The new value of each variable.
    """
    with kept_environment(*values):
        os.environ.update(values)
        yield


@contextlib.contextmanager
def kept_environment(*names: str) -> Iterator[None]:
    """Restores environment variables on leaving, whatever has set them meanwhile.

    Args:
        *names: The variables to restore.
    """
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def kept_random_state(seed: int | None = None) -> Iterator[None]:
    """Restores Python's global random generator on leaving. Keras draws from it wherever a seed is missing.

    Args:
        seed: If given, the generator is seeded with it on entering.
    """
    before = random.getstate()
    if seed is not None:
        random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)
