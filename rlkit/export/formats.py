"""Writes a policy as ONNX, LiteRT or a SavedModel."""

from __future__ import annotations

import importlib.util
import os
import re
import tempfile
import uuid
from pathlib import Path
from typing import Any

from rlkit.config.fields import canonical
from rlkit.errors import Error, FileError, SettingError, install_hint, suggest
from rlkit.export.graph import Graph, check_policy
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import choices_of
from rlkit.system import backend, process
from rlkit.system.backend import tf
from rlkit.system.files import atomic_path, cannot_write, user_path, write_flushed
from rlkit.system.tensorflow_import import quiet_converters

ONNX_OPSET = 17
_BY_SUFFIX = {".onnx": "onnx", ".tflite": "litert", ".litert": "litert"}


def export_policy(policy: Policy, file: str | os.PathLike[str], format: str | None = None, mask: bool = False) -> Path:
    """Writes the deterministic policy for another runtime, and returns the path.

    Args:
        policy: The policy, such as `rlkit.load_policy(RUN)`.
        file: The file to make, or for "saved-model" the folder. It must not exist yet.
        format: "onnx", "litert" or "saved-model". A file that ends in `.onnx` or `.tflite` needs none.
        mask: Whether the model also takes an action mask.
    """
    check_policy(policy)
    path = user_path(file)
    format = _format(path, format)
    if mask and not choices_of(policy.model.action_encoder):
        raise SettingError("This policy has continuous actions, which take no mask. Leave mask out.")
    if format == "onnx":
        _check_onnx_is_installed()
    _check_new(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None
    with atomic_path(path, path.with_name(f".export-{uuid.uuid4().hex}")) as partial:
        _convert(policy, mask, format, partial)
        _check_new(path)  # converting takes a while
    return path


def _format(path: Path, wanted: str | None) -> str:
    implied = _BY_SUFFIX.get(path.suffix.lower())
    format = implied if wanted is None else canonical(str(wanted)).replace("_", "-")
    if format is None:
        raise SettingError(
            f"The name {path} does not show a format. End it in .onnx or .tflite, "
            f"or give the format: {', '.join(WRITERS)}."
        )
    if format not in WRITERS:
        raise SettingError(f"There is no format {wanted!r}. {suggest(format, WRITERS)}")
    if implied not in (None, format):
        raise SettingError(f"The name {path} says {implied}, but the format is {format}. Change one of them.")
    return format


def _check_onnx_is_installed() -> None:
    for package in ("onnx", "tf2onnx"):
        if importlib.util.find_spec(package) is None:
            raise Error(f"Exporting to ONNX needs the package {package}. {install_hint(package, 'onnx')}")


def _check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise FileError(f"{path} already exists, and is never overwritten. Remove it, or choose another name.")


def _convert(policy: Policy, mask: bool, format: str, path: Path) -> None:
    backend.load()
    with quiet_converters(), process.kept_random_state(), tf.device("CPU"):
        graph = Graph(policy)
        names = [name for name in graph.inputs if mask or name != "mask"]
        specs = []
        for name in names:
            shape, dtype = graph.inputs[name]
            is_too_wide = format == "litert" and dtype == "float64"  # which it cannot compute in
            specs.append(tf.TensorSpec((None, *shape), "float32" if is_too_wide else dtype, name))
        module = tf.Module()
        module.weights = [v.value for layer in graph.network.layers.values() for v in layer.variables]
        module.serve = tf.function(lambda *inputs: graph(dict(zip(names, inputs))), input_signature=specs)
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


WRITERS = {"onnx": _write_onnx, "litert": _write_litert, "saved-model": _write_saved_model}
