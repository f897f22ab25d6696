"""Imports TensorFlow and its model converters: quickly and silently if rlkit owns the process."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from rlkit.system import process
from rlkit.system.internals import tensorflow_has_run
from rlkit.system.streams import silenced_stderr

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Keras imports these if they are installed, for features of its own that training does not use.
_NOT_NEEDED = ("matplotlib", "pandas", "sklearn")


def import_tensorflow() -> None:
    """Imports TensorFlow and Keras, and sets up any GPUs. Setting TF_CPP_MIN_LOG_LEVEL keeps the logs."""
    variables = {"KERAS_BACKEND": "tensorflow"}
    # TensorFlow leaves oneDNN off on CPUs without AVX-512, although its convolutions are faster there too.
    if platform.machine() in ("x86_64", "AMD64") and "TF_ENABLE_ONEDNN_OPTS" not in os.environ:
        variables["TF_ENABLE_ONEDNN_OPTS"] = "1"
    with contextlib.ExitStack() as stack:
        if process.process_is_ours():
            stack.enter_context(_quick_imports())
            if _LOG_LEVEL not in os.environ:
                variables[_LOG_LEVEL] = "3"
                stack.enter_context(silenced_stderr())  # some notices come before the variable is read
        stack.enter_context(process.environment(variables))
        stack.enter_context(process.kept_random_state())
        config = importlib.import_module("tensorflow").config
        importlib.import_module("keras")
        if not tensorflow_has_run():  # otherwise the host has set them up
            set_up_gpus(config)


def set_up_gpus(config: Any) -> None:
    """Lets GPU memory grow on demand, and makes float32 exact, where TensorFlow would round it to TensorFloat-32.

    Args:
        config: The module `tf.config`.
    """
    for gpu in config.list_physical_devices("GPU"):
        config.experimental.enable_tensor_float_32_execution(False)
        with contextlib.suppress(ValueError):  # the host has given it a limit
            config.experimental.set_memory_growth(gpu, True)


def hide_gpus() -> None:
    """Keeps TensorFlow from opening any GPU, if rlkit owns the process. Call it before TensorFlow is imported."""
    if process.process_is_ours():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@contextlib.contextmanager
def quiet_converters() -> Iterator[None]:
    """Silences the LiteRT and ONNX converters, which log to every channel, if rlkit owns the process."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(process.kept_environment(_LOG_LEVEL))  # tf2onnx sets it, and children would inherit that
        if process.process_is_ours():
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            stack.enter_context(silenced_stderr())
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        yield


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Hides the packages that are not needed, and pauses the garbage collector, since importing makes no garbage."""
    hidden = [name for name in _NOT_NEEDED if name not in sys.modules]
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]  # Python's way to make an import fail
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # later collections skip what was imported
        gc.enable()
