"""TensorFlow and Keras, imported only when first used.

`tf` and `keras` stand in for the modules, so an agent's settings can be read without the seconds that
importing them takes.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rlkit.errors import Error, SettingError, suggest
from rlkit.system.forks import check_not_forked
from rlkit.system.process import environment
from rlkit.system.process import kept_random_state as kept_random_state
from rlkit.system.process import own_process as own_process
from rlkit.system.tensorflow_import import import_tensorflow

_Result = TypeVar("_Result")
_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"


class _LazyModule:
    """A stand-in for a module, which loads TensorFlow and Keras when an attribute is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # tools such as pickle and inspect probe for these
            raise AttributeError(attribute)
        load()
        return getattr(sys.modules[self._name], attribute)

    def __reduce__(self) -> tuple[type[_LazyModule], tuple[str]]:
        return _LazyModule, (self._name,)


tf: Any = _LazyModule("tensorflow")
keras: Any = _LazyModule("keras")
Tensor = Any  # TensorFlow ships no types that mypy can follow
_this_thread = threading.local()  # under `asynchronous`, its `executor` is a second thread for `without_waiting`


def load() -> None:
    """Imports TensorFlow and Keras, and checks that this process can use them."""
    check_not_forked()
    _import_once()


@functools.cache
def _import_once() -> None:
    import_tensorflow()
    if (name := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise Error(
            f"Keras was imported with the {name} backend, and rlkit needs TensorFlow's. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )


def limit_threads(count: int) -> None:
    """Sizes TensorFlow's intra-op thread pool. It has no effect once TensorFlow has run.

    Args:
        count: The number of threads.
    """
    config = tf.config
    with contextlib.suppress(RuntimeError):
        config.threading.set_intra_op_parallelism_threads(count)


def find_device(name: str) -> str:
    """Returns the full name of a logical device, such as `/device:GPU:0`.

    Args:
        name: `auto`, `cpu`, `gpu`, or a numbered device such as `gpu:1`.
    """
    known = [device.name.removeprefix("/device:").lower() for device in tf.config.list_logical_devices()]
    wanted = name.lower().removeprefix("/").removeprefix("device:")
    if wanted == "auto":
        wanted = "gpu" if "gpu:0" in known else "cpu"
    if ":" not in wanted:
        wanted += ":0"
    if wanted not in known:
        raise SettingError(f"TensorFlow sees no device {name!r}. {suggest(wanted, known)}")
    return f"/device:{wanted.upper()}"


def find_devices(names: Sequence[str]) -> list[str]:
    """Returns the full names of several distinct logical devices.

    TensorFlow shows all cores as one CPU. If several CPUs are named before it has run, that one is split.

    Args:
        names: Names as for `find_device`. One entry may hold several, with commas between them.
    """
    names = [name.strip() for entry in names for name in entry.split(",")]
    cpus = [name for name in names if "cpu" in name.lower()]
    if len(cpus) > 1:
        _split_cpu(len(cpus))
    devices = [find_device(name) for name in names]
    if len(set(devices)) < len(devices):
        raise SettingError(f"devices names one device twice: {', '.join(names)}. Name each once, as in gpu:0 gpu:1.")
    return devices


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    with contextlib.suppress(RuntimeError):  # TensorFlow has already run
        if not tf.config.get_logical_device_configuration(cpu):
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
            # With any device split, TensorFlow ignores `set_memory_growth`. It reads this as it makes the devices.
            with environment({_GROWTH: os.environ.get(_GROWTH, "true")}):
                tf.config.list_logical_devices()


def gpu_capabilities() -> list[tuple[int, int]]:
    """Returns the compute capability of each GPU that TensorFlow can use, without starting any of them."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("compute_capability", (0, 0)) for each in details]


@contextlib.contextmanager
def asynchronous() -> Iterator[None]:
    """Makes eager execution asynchronous in this thread: calls return at once, and reading a result waits for it."""
    before = tf.config.experimental.get_synchronous_execution()
    tf.config.experimental.set_synchronous_execution(False)
    try:
        with ThreadPoolExecutor(1) as executor:  # its thread starts only if it is needed
            _this_thread.executor = executor
            yield
    finally:
        _this_thread.executor = None
        tf.experimental.async_clear_error()  # or a call that failed would fail every later one of this thread
        tf.config.experimental.set_synchronous_execution(before)


def without_waiting(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Calls a function at once. Under `asynchronous`, it would otherwise queue behind this thread's earlier calls.

    Args:
        function: A function that uses TensorFlow.
        *arguments: Its arguments.
    """
    executor = getattr(_this_thread, "executor", None)
    if executor is None:
        return function(*arguments)
    return executor.submit(function, *arguments).result()
