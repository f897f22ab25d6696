"""This module converts a policy's TensorFlow graph to ONNX, LiteRT or a SavedModel."""

from __future__ import annotations

import importlib.util
import re
import tempfile
from pathlib import Path
from typing import Any

from rlkit.errors import Error, install_hint
from rlkit.export.graph import Graph
from rlkit.policy.policy import Policy
from rlkit.system import backend, process
from rlkit.system.backend import tf
from rlkit.system.files import write_flushed
from rlkit.system.tensorflow_import import quiet_converters

ONNX_OPSET = 17
# What a format takes in place of the types that its runtime cannot compute in.
_NARROWED = {
    "litert": {"float64": "float32"},
    "litert-micro": {"float64": "float32", "uint8": "float32", "int64": "int32"},
}


def check_installed(format: str) -> None:
    """Refuses a `format` whose converter is not installed."""
    if format == "onnx":
        for package in ("onnx", "tf2onnx"):
            if importlib.util.find_spec(package) is None:
                raise Error(f"Exporting to ONNX needs the package {package}. {install_hint(package, 'onnx')}")


def convert(policy: Policy, mask: bool, format: str, path: Path) -> None:
    """Writes the `policy` to `path` in the `format`. With `mask`, the model also takes an action mask."""
    backend.load()
    with quiet_converters(), process.kept_random_state(), tf.device("CPU"):
        narrowed = _NARROWED.get(format, {})
        graph = Graph(policy, integer=narrowed.get("int64", "int64"), fixed_rows=format.startswith("litert"))
        batch = 1 if format == "litert-micro" else None
        names = [name for name in graph.inputs if mask or name != "mask"]
        specs = []
        for name in names:
            shape, dtype = graph.inputs[name]
            specs.append(tf.TensorSpec((batch, *shape), narrowed.get(dtype, dtype), name))
        module = tf.Module()
        module.weights = [v.value for layer in graph.network.layers.values() for v in layer.variables]
        module.serve = tf.function(
            lambda *inputs: graph(dict(zip(names, inputs))), input_signature=specs, autograph=False
        )
        try:
            WRITERS[format](module, path)
        except (Error, OSError):
            raise
        except Exception as error:  # the converters have no common kind of error
            raise Error(
                f"Cannot export this policy as {format}: {_cause(error)}. "
                "If it has a Keras torso, replace the layer that does this, or choose another format."
            ) from error


def _cause(error: Exception) -> str:
    """Returns the operations that a converter lacks, or else the start of its error, which quotes the whole graph."""
    found = re.findall(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)", str(error))
    missing = sorted({"".join(groups) for groups in found})
    return f"the format lacks the operation {', '.join(missing)}" if missing else str(error)[:500].strip(" \n.")


def _write_saved_model(module: Any, path: Path) -> None:
    tf.saved_model.save(module, str(path), signatures=module.serve)


def _write_litert(module: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as saved:
        _write_saved_model(module, Path(saved))
        converter = tf.lite.TFLiteConverter.from_saved_model(saved)
        converter.experimental_enable_resource_variables = False  # weights become constants
        write_flushed(path, converter.convert())


def _write_onnx(module: Any, path: Path) -> None:
    import onnx
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(module.serve, module.serve.input_signature, opset=ONNX_OPSET)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.checker.check_model(model)  # tf2onnx only logs an operation that it cannot convert
    write_flushed(path, model.SerializeToString())


WRITERS = {
    "onnx": _write_onnx,
    "litert-micro": _write_litert,
    "litert": _write_litert,
    "saved-model": _write_saved_model,
}
