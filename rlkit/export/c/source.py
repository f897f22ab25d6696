"""This module writes a policy's C source and header: the encoding, then each layer, then the action."""

from __future__ import annotations

import math
from typing import NamedTuple

from rlkit.errors import SettingError
from rlkit.export.c.actions import write_action
from rlkit.export.c.header import header
from rlkit.export.c.interface import Interface
from rlkit.export.c.observations import push_frame, write_input, write_set
from rlkit.networks.c_code import CCode, quoted, shifted
from rlkit.networks.description import PRESENT
from rlkit.networks.layers import C_ACTIVATIONS, GRU, Add, KerasModel, Layer, SetLayer, Weights
from rlkit.policy.model import ActingModel


class CPolicy(NamedTuple):
    """This is a policy in C: the text of its two files, and what they take and give."""

    source: str
    header: str
    interface: Interface


def to_c(model: ActingModel, stem: str) -> CPolicy:
    """Returns the `model` as C, for files named `stem`.c and `stem`.h."""
    interface = Interface(model, stem)
    if any(isinstance(layer, KerasModel) for layer in interface.layers):
        raise SettingError(
            "This policy has a Keras torso, which cannot be written as C. Train it with the setting layers in place "
            "of torso, or export it to a .tflite or .onnx file."
        )
    code = CCode()
    write_action(code, interface, _write_network(code, interface))
    return CPolicy(_source(code, interface), header(code, interface), interface)


def _write_network(code: CCode, interface: Interface) -> dict[str, str]:
    """Adds a step for each input and layer that the action needs. Returns the array of each output and set's flags."""
    model, network = interface.model, interface.model.network
    arrays: dict[str, str] = {}
    state_start = 0
    for layer in interface.layers:
        for name in layer.inputs:
            if name in network.sets and name not in arrays:
                arrays[name], arrays[name + PRESENT] = write_set(code, interface, name)
            elif name not in arrays:
                arrays[name] = write_input(code, interface, name)
        shape, size = network.input_shapes[layer.name], math.prod(network.shapes[layer.name])
        kind = layer.kind if layer.activation == "linear" else f"{layer.kind} and {layer.activation}"
        comment = f"{quoted(layer.name)}: {kind}, from {shape} to {network.shapes[layer.name]}"
        code.begin(_short_name(layer), comment + (" in each row" if layer.name in network.sets else ""))
        weights = {name: model.weights[f"{layer.name}/{name}"] for name in network.weights[layer.name]}
        inputs = [(arrays[name], math.prod(network.shapes[name])) for name in layer.inputs]
        if isinstance(layer, SetLayer):
            source = network.sets[layer.inputs[0]]
            rows = interface.set_entry(source).leaf.shape[0]
            y = layer.write_rows_c(code, weights, shape, inputs[0][0], arrays[source + PRESENT], rows)
            size *= rows if layer.gives_set else 1
        elif layer.name in network.sets:
            arrays[layer.name] = _write_by_row(code, interface, layer, weights, inputs)
            continue
        elif isinstance(layer, GRU):
            y = layer.write_c(code, weights, shape, _write_joined(code, layer, inputs), state_start)
            state_start += layer.units
        else:
            y = layer.write_c(code, weights, shape, _write_joined(code, layer, inputs))
        arrays[layer.name] = _write_activation(code, layer, y, size)
    flags = {name: array for name, array in arrays.items() if name.endswith(PRESENT)}
    return {name: arrays[network.outputs[name]] for name in interface.outputs} | flags


def _write_by_row(
    code: CCode, interface: Interface, layer: Layer, weights: Weights, inputs: list[tuple[str, int]]
) -> str:
    """Adds a layer that takes each row of a set by itself, with its activation, and returns the array of all rows."""
    network = interface.model.network
    rows, (size,) = interface.set_entry(network.sets[layer.name]).leaf.shape[0], network.shapes[layer.name]
    of_row = [
        (f"({array} + member * {width})" if name in network.sets else array, width)
        for name, (array, width) in zip(layer.inputs, inputs)
    ]
    result = code.array(rows * size, "rows")
    with code.each("member", rows):
        y = layer.write_c(code, weights, network.input_shapes[layer.name], _write_joined(code, layer, of_row))
        code.loop(size, f"{result}[member * {size} + i] = {_write_activation(code, layer, y, size)}[i];")
    return result


def _short_name(layer: Layer) -> str:
    """Returns the layer's path within its torso, or else the last part of its path."""
    return layer.name.rpartition("torso/" if "torso/" in layer.name else "/")[2]


def _write_joined(code: CCode, layer: Layer, inputs: list[tuple[str, int]]) -> str:
    """Returns the array that a layer reads: its one input, or the sum or concatenation of several arrays and sizes."""
    if len(inputs) == 1:
        return inputs[0][0]
    if isinstance(layer, Add):
        total = code.array(inputs[0][1], "sum")
        code.loop(inputs[0][1], f"{total}[i] = {' + '.join(f'{array}[i]' for array, _ in inputs)};")
        return total
    joined, start = code.array(sum(size for _, size in inputs), "joined"), 0
    for array, size in inputs:
        code.loop(size, f"{joined}[{shifted('i', start)}] = {array}[i];")
        start += size
    return joined


def _write_activation(code: CCode, layer: Layer, x: str, size: int) -> str:
    if layer.activation == "linear":
        return x
    y = x if code.is_new(x) else code.array(size)
    code.loop(size, f"{y}[i] = {code.use(C_ACTIVATIONS[layer.activation])}({x}[i]);")
    return y


def _source(code: CCode, interface: Interface) -> str:
    used = {"mask": interface.mask_size, "state": interface.state_columns}
    unused = "".join(f"    (void){name};\n" for name, size in used.items() if not size)
    paragraphs = [
        "/* This policy was written by rlkit. Its header says how to call it. */",
        f'#include "{interface.stem}.h"',
        "#include <math.h>",
        code.definitions(),
        *code.constants,
        f"{interface.act_signature} {{\n{unused}{code.body()}\n}}",
    ]
    if interface.frames > 1:
        paragraphs.append(push_frame(interface))
    return "\n\n".join(paragraphs) + "\n"
