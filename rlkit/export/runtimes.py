"""This module runs what the converters wrote, each in the runtime that it is for, so that it can be checked."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.export.check import Exported, Mismatch, NoRuntime, check_export
from rlkit.policy.model import ActingModel
from rlkit.spaces.observations import Arrays
from rlkit.system import process
from rlkit.system.backend import tf
from rlkit.system.tensorflow_import import quiet_converters

Run = Callable[[Arrays], Arrays]  # from inputs [N, ...] to outputs [N, ...], by name
_SPARE_ARENA = 2**20  # bytes


def check_file(model: ActingModel, masked: bool, format: str, path: Path) -> None:
    """Checks the export at `path` against the `model`, as `check_export` does.

    Raises:
        NoRuntime: If the format's runtime is not installed.
        Mismatch: If that refuses the file, or acts differently.
    """
    with quiet_converters(), process.kept_random_state(), tf.device("CPU"):
        if format == "litert-micro" and importlib.util.find_spec("tflite_micro") is None:
            _check_in(lambda file: _row_by_row(open_litert(file)), model, masked, path)
            raise NoRuntime("the package tflite-micro is not installed. It gives the policy's actions in LiteRT")
        if format == "onnx" and importlib.util.find_spec("onnxruntime") is None:
            raise NoRuntime("the package onnxruntime is not installed")
        _check_in(RUNTIMES[format], model, masked, path)


def _check_in(open_file: Callable[[Path], Run], model: ActingModel, masked: bool, path: Path) -> None:
    def run(inputs: Arrays) -> Arrays:
        try:
            return open_file(path)(inputs)
        except Exception as error:  # the runtimes have no common kind of error
            raise Mismatch(f"its runtime cannot run it ({str(error)[:500].strip()})") from error

    check_export(model, Exported(run), masked)


def open_onnx(path: Path) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))


def open_saved_model(path: Path) -> Run:
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Arrays) -> Arrays:
        outputs = loaded.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    return run


def open_litert(path: Path) -> Run:
    runner = _interpreter(path).get_signature_runner()
    details = runner.get_input_details()
    return lambda inputs: runner(**{name: x.astype(details[name]["dtype"]) for name, x in inputs.items()})


def open_litert_micro(path: Path) -> Run:
    from tflite_micro.python.tflite_micro import runtime

    # TensorFlow Lite Micro knows inputs and outputs only by their places, and LiteRT knows their names.
    litert = _interpreter(path)
    signature = litert.get_signature_runner()
    inputs_at = _places(signature.get_input_details(), litert.get_input_details())
    outputs_at = _places(signature.get_output_details(), litert.get_output_details())
    arena = _SPARE_ARENA + 8 * sum(int(np.prod(tensor["shape"])) for tensor in litert.get_tensor_details())
    micro = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=arena)

    def run(row: Arrays) -> Arrays:
        for name, place in inputs_at.items():
            micro.set_input(row[name].astype(micro.get_input_details(place)["dtype"], order="C"), place)
        micro.invoke()
        return {name: micro.get_output(place).copy() for name, place in outputs_at.items()}

    return _row_by_row(run)


def _interpreter(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # it is deprecated, but the only one that TensorFlow brings
        return tf.lite.Interpreter(model_content=path.read_bytes())


def _places(named: dict[str, dict[str, Any]], ordered: list[dict[str, Any]]) -> dict[str, int]:
    indices = [tensor["index"] for tensor in ordered]
    return {name: indices.index(tensor["index"]) for name, tensor in named.items()}


def _row_by_row(run: Run) -> Run:
    """Lets a model with a batch of one take any number of rows."""

    def run_all(inputs: Arrays) -> Arrays:
        count = len(next(iter(inputs.values())))
        rows = [run({name: x[row : row + 1] for name, x in inputs.items()}) for row in range(count)]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    return run_all


RUNTIMES = {
    "onnx": open_onnx,
    "litert-micro": open_litert_micro,
    "litert": open_litert,
    "saved-model": open_saved_model,
}
