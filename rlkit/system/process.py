"""Every side effect that rlkit has on the whole process. docs/embedding.md lists them.

A host program, which calls rlkit as a library, gets as few as possible. The rest are for a process that rlkit
owns: the command line, a worker, or a trial of a suite.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import logging
import os
import platform
import random
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from rlkit.errors import Error
from rlkit.system.terminal import LossyFile

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Keras imports these if they are installed, for features of its own that training does not use.
_NOT_NEEDED = ("matplotlib", "pandas", "sklearn")
_SIGHUP = getattr(signal, "SIGHUP", None)

_is_ours = False
_forked_from_tensorflow = False
_stdout: LossyFile | None = None


def own_process() -> None:
    """Declares that this process runs nothing but rlkit. From here on, no `print` can fail in it."""
    global _is_ours, _stdout
    if _is_ours:
        return
    _is_ours = True
    # A closed standard descriptor would go to the next file that is opened, and stray output with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    _stdout = _make_lossy("stdout", 1)
    _make_lossy("stderr", 2)


def process_is_ours() -> bool:
    return _is_ours


def stdout_error() -> OSError | None:
    """Why some of the standard output of a process that rlkit owns was lost, if any was."""
    if _stdout is None:
        return None
    sys.stdout.flush()
    return _stdout.error


def _make_lossy(name: str, descriptor: int) -> LossyFile | None:
    old = getattr(sys, name)
    if old is not getattr(sys, f"__{name}__") or (old is not None and os.name != "posix" and old.isatty()):
        return None  # the caller's own stream, or a Windows console, which is no file
    raw = LossyFile(descriptor, "w", closefd=False)
    encoding, by_line = (old.encoding, old.line_buffering or old.write_through) if old else ("utf-8", False)
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=by_line))
    return raw


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables, and then restores them."""
    with _restored(*values):
        os.environ.update(values)
        yield


@contextlib.contextmanager
def _restored(*names: str) -> Iterator[None]:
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
    """Seeds Python's global generator, from which Keras draws missing seeds, and then restores it."""
    before = random.getstate()
    if seed is not None:
        random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


# TensorFlow.


def import_tensorflow() -> None:
    """Imports TensorFlow and Keras: silently if rlkit owns the process, unless TF_CPP_MIN_LOG_LEVEL is set."""
    variables = {"KERAS_BACKEND": "tensorflow"}
    # TensorFlow leaves oneDNN off on CPUs without AVX-512, where its convolutions are the faster ones too.
    if platform.machine() in ("x86_64", "AMD64") and "TF_ENABLE_ONEDNN_OPTS" not in os.environ:
        variables["TF_ENABLE_ONEDNN_OPTS"] = "1"
    with contextlib.ExitStack() as stack:
        if _is_ours:
            stack.enter_context(_quick_imports())
            if _LOG_LEVEL not in os.environ:
                variables[_LOG_LEVEL] = "3"
                stack.enter_context(_without_stderr())  # some notices come before the variable is read
        stack.enter_context(environment(variables))
        stack.enter_context(kept_random_state())
        config = importlib.import_module("tensorflow").config
        importlib.import_module("keras")
        for gpu in config.list_physical_devices("GPU"):
            with contextlib.suppress(RuntimeError, ValueError):  # the host has already set it up
                config.experimental.set_memory_growth(gpu, True)


def hide_gpus() -> None:
    """Keeps TensorFlow from opening any GPU, if rlkit owns the process. It must come before the import."""
    if _is_ours:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def size_thread_pool(config: Any, threads: int) -> None:
    """Sizes TensorFlow's intra-op thread pool through `tf.config`, which is possible only until it first runs."""
    with contextlib.suppress(RuntimeError):
        config.threading.set_intra_op_parallelism_threads(threads)


def split_cpu(config: Any, count: int) -> None:
    """Divides the CPU into logical devices through `tf.config`, which is possible only until TensorFlow first runs."""
    cpu = config.list_physical_devices("CPU")[0]
    with contextlib.suppress(RuntimeError):
        if not config.get_logical_device_configuration(cpu):
            config.set_logical_device_configuration(cpu, [config.LogicalDeviceConfiguration()] * count)


@contextlib.contextmanager
def converting() -> Iterator[None]:
    """For the model converters, which log to every channel. They are silenced only in a process that rlkit owns."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_restored(_LOG_LEVEL))  # tf2onnx sets it, and child processes would inherit that
        if _is_ours:
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            stack.enter_context(_without_stderr())
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        yield


def check_not_forked() -> None:
    """Refuses to go on in the fork of a process in which TensorFlow had run, since it would wait for ever."""
    if _forked_from_tensorflow:
        raise Error(
            "This process was forked after TensorFlow had run, and TensorFlow's threads do not survive a fork. "
            'Start it with the spawn method, as in multiprocessing.get_context("spawn").Pool().'
        )


def _note_fork() -> None:
    global _forked_from_tensorflow
    # TensorFlow has no public way to ask this, and merely having imported it does no harm.
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    _forked_from_tensorflow = getattr(context, "_initialized", False)


if os.name == "posix":
    os.register_at_fork(after_in_child=_note_fork)


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage, so collecting meanwhile, or later, only costs time."""
    hidden = [name for name in _NOT_NEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Redirects the file descriptor itself, which silences C++ too."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


# What lasts as long as a run. A run in a background thread does neither, since the host is at work beside it.


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class OneBlasThread:
    """Limits BLAS to one thread, since its idle threads would spin on the learner's cores."""

    def __enter__(self) -> OneBlasThread:
        from threadpoolctl import ThreadpoolController

        self._blas = ThreadpoolController().select(user_api="blas" if _in_main_thread() else [])
        self._limit = self._blas.limit(limits=1)
        return self

    def __exit__(self, *_: object) -> None:
        self._limit.restore_original_limits()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Gives the host its threads back for a while, as for its callback."""
        self._limit.restore_original_limits()
        try:
            yield
        finally:
            self._limit = self._blas.limit(limits=1)


class StopSignals:
    """Turns SIGINT, SIGTERM and SIGHUP into a request to stop, which `received` shows.

    On leaving, the signal goes to the host's handler, if there is one, and is then raised as KeyboardInterrupt or
    SystemExit. A second SIGINT or SIGTERM does that at once.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._asked = False  # whether SIGINT or SIGTERM came; a terminal that closes may send SIGHUP twice
        self._before: dict[int, Any] = {}

    def __enter__(self) -> StopSignals:
        numbers = filter(None, (signal.SIGINT, signal.SIGTERM, _SIGHUP)) if _in_main_thread() else ()
        self._before = {number: signal.signal(number, self._note) for number in numbers if _may_handle(number)}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._before.items():
            if signal.getsignal(number) == self._note:  # otherwise the host has set another meanwhile
                signal.signal(number, handler)
        if kind is None and self.received is not None:
            self._pass_on(self.received, None)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number != _SIGHUP:
            if self._asked:
                self._pass_on(number, frame)
            self._asked = True
        self.received = self.received or number

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        if callable(handler := self._before[number]):
            handler(number, frame)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _may_handle(number: int) -> bool:
    handler = signal.getsignal(number)
    if number == _SIGHUP:  # which nohup ignores, and to which servers give another meaning
        return handler == signal.SIG_DFL
    # A shell script starts its background jobs with SIGINT ignored. None is a handler in C, which cannot be restored.
    return _is_ours or handler not in (signal.SIG_IGN, None)
