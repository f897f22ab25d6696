"""TensorFlow and Keras, imported quietly and only when first used.

`tf` and `keras` stand in for the modules, so an agent's settings can be read without the seconds that
importing them takes.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import platform
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rlkit.errors import Error, SettingError, suggest
from rlkit.system.environ import environment, without_stderr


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

# Keras imports these if they are installed, for features of its own that training does not use.
_NOT_NEEDED = ("matplotlib", "pandas", "sklearn")
_process_is_ours = False


def own_process() -> None:
    """Says that this process runs nothing but rlkit, which allows short cuts that a library may not take."""
    global _process_is_ours
    _process_is_ours = True


def process_is_ours() -> bool:
    return _process_is_ours


@functools.cache
def load() -> None:
    """Imports both. Set TF_CPP_MIN_LOG_LEVEL to see what TensorFlow says while it starts."""
    quiet = contextlib.nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in os.environ else _quiet()
    # TensorFlow leaves oneDNN off on CPUs without AVX-512, where its convolutions are the faster ones too.
    wanted = platform.machine() in ("x86_64", "AMD64") and "TF_ENABLE_ONEDNN_OPTS" not in os.environ
    onednn = {"TF_ENABLE_ONEDNN_OPTS": "1"} if wanted else {}
    with quiet, environment(KERAS_BACKEND="tensorflow", **onednn), kept_random_state(), _quick_imports():
        tensorflow, loaded = importlib.import_module("tensorflow"), importlib.import_module("keras")
        for gpu in tensorflow.config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError, ValueError):  # the caller has already set it up
                tensorflow.config.experimental.set_memory_growth(gpu, True)
    if loaded.backend.backend() != "tensorflow":
        raise Error(
            f"Keras was imported with the {loaded.backend.backend()} backend, and rlkit needs TensorFlow's. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )


def limit_threads(count: int) -> None:
    """Sizes TensorFlow's thread pool, which is possible only until it first runs."""
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(count)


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
        parts = [tf.config.LogicalDeviceConfiguration()] * cpus
        cpu = tf.config.list_physical_devices("CPU")[0]
        with contextlib.suppress(RuntimeError):  # TensorFlow has already run
            if not tf.config.get_logical_device_configuration(cpu):
                tf.config.set_logical_device_configuration(cpu, parts)
    devices = [find_device(name) for name in names]
    if len(set(devices)) < len(devices):
        raise SettingError(f"devices names one device twice: {', '.join(names)}. Name each once, as in gpu:0 gpu:1.")
    return devices


@contextlib.contextmanager
def asynchronous() -> Iterator[None]:
    """Within this, this thread's calls into TensorFlow return at once, and reading a result waits for it."""
    before = tf.config.experimental.get_synchronous_execution()
    tf.config.experimental.set_synchronous_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.set_synchronous_execution(before)


@contextlib.contextmanager
def kept_random_state(seed: int | None = None) -> Iterator[None]:
    """Keras draws missing seeds from Python's global generator. This seeds it, and then puts it back."""
    before = random.getstate()
    if seed is not None:
        random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage, so collecting meanwhile, or later, only costs time."""
    hidden = [name for name in _NOT_NEEDED if _process_is_ours and name not in sys.modules]
    collecting = gc.isenabled()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if _process_is_ours:
            gc.freeze()
        if collecting:
            gc.enable()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Some notices come from C++ before any setting is read, so standard error itself is turned off."""
    with without_stderr(), environment(TF_CPP_MIN_LOG_LEVEL="3"):
        yield
