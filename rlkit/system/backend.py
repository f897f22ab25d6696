"""TensorFlow and Keras, imported only when first used.

`tf` and `keras` stand in for the modules, so an agent's settings can be read without the seconds that
importing them takes.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rlkit.errors import Error, SettingError, suggest
from rlkit.system import process
from rlkit.system.process import kept_random_state as kept_random_state
from rlkit.system.process import own_process as own_process


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        load()
        return getattr(sys.modules[self._name], attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Module, (self._name,)


tf: Any = _Module("tensorflow")
keras: Any = _Module("keras")
Tensor = Any
_aside = threading.local()


def load() -> None:
    """Imports TensorFlow and Keras, and checks that this process can use them."""
    process.check_not_forked()
    _load()


@functools.cache
def _load() -> None:
    process.import_tensorflow()
    if (name := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise Error(
            f"Keras was imported with the {name} backend, and rlkit needs TensorFlow's. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )


def limit_threads(count: int) -> None:
    """Sizes TensorFlow's thread pool, which is possible only until it first runs."""
    process.size_thread_pool(tf.config, count)


def find_device(name: str) -> str:
    """The logical device for `auto`, `cpu`, `gpu` or a name such as `gpu:1`."""
    known = [device.name.removeprefix("/device:").lower() for device in tf.config.list_logical_devices()]
    wanted = name.lower().removeprefix("/").removeprefix("device:")
    if wanted == "auto":
        wanted = "gpu" if "gpu:0" in known else "cpu"
    wanted = wanted if ":" in wanted else f"{wanted}:0"
    if wanted not in known:
        raise SettingError(f"TensorFlow sees no device {name!r}. {suggest(wanted, known)}")
    return f"/device:{wanted.upper()}"


def find_devices(names: Sequence[str]) -> list[str]:
    """Distinct logical devices. TensorFlow shows one CPU, so that is divided if several are named in time."""
    names = [name.strip() for word in names for name in word.split(",")]
    if (cpus := sum("cpu" in name.lower() for name in names)) > 1:
        process.split_cpu(tf.config, cpus)
    devices = [find_device(name) for name in names]
    if len(set(devices)) < len(devices):
        raise SettingError(f"devices names one device twice: {', '.join(names)}. Name each once, as in gpu:0 gpu:1.")
    return devices


@contextlib.contextmanager
def asynchronous() -> Iterator[None]:
    """Asynchronous eager execution for this thread: calls return at once, and reading a result waits for it."""
    before = tf.config.experimental.get_synchronous_execution()
    tf.config.experimental.set_synchronous_execution(False)
    try:
        with ThreadPoolExecutor(1) as _aside.thread:  # which starts only if it is needed
            yield
    finally:
        _aside.thread = None
        tf.config.experimental.set_synchronous_execution(before)


def without_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` at once, where under `asynchronous` it would queue behind all of this thread's earlier calls."""
    thread = getattr(_aside, "thread", None)
    return thread.submit(function, *arguments).result() if thread else function(*arguments)
