"""This module writes the C that encodes and normalises an observation, as `Encoder` and `NumpyNetwork` do."""

from __future__ import annotations

import math

import numpy as np

from rlkit.export.c.interface import Entry, Interface
from rlkit.networks.c_code import CCode, CHelper, literal, shifted
from rlkit.spaces.moments import NORMALIZED_LIMIT

C_CLIP = CHelper(
    "clip",
    """
    static inline float clip(float x, float low, float high) {
        const float raised = x < low ? low : x;
        return raised > high ? high : raised;
    }
    """,
)
_C_INDEX = CHelper(
    "index_below",
    """
    /* Returns a discrete value as an index. One outside the space counts as the nearest one within it. */
    static inline int index_below(float value, int count) {
        if (value >= (float)(count - 1))
            return count - 1;
        return value > 0.0f ? (int)value : 0;
    }
    """,
)


def write_input(code: CCode, interface: Interface, name: str) -> str:
    """Adds the step that makes the network's input `name` from the observation, and returns its array."""
    model = interface.model
    entries = list(interface.entries.values())[: len(model.encoder.leaves)]
    shape = model.network.shapes[name]
    code.begin(name, f"The network's input {name}, of shape {shape}")
    array = code.array(math.prod(shape), "in")
    start = 0
    for entry in entries:
        if entry.leaf.input != name:
            continue
        if entry.leaf.layout:
            _write_image(code, interface, entry, array)
        elif entry.leaf.offsets is None:
            code.loop(entry.size, f"{array}[{shifted('i', start)}] = {_read(code, interface, entry, 'i')};")
        else:
            _write_discrete(code, interface, entry, array, start)
        start += entry.size if name == "index" else entry.leaf.width
    _write_normalisation(code, interface, name, array)
    return array


def write_set(code: CCode, interface: Interface, name: str) -> tuple[str, str]:
    """Adds the step that makes the set `name`. Returns the array of its rows, and that which says which are present."""
    entry, statistics = interface.set_entry(name), interface.model.statistics
    encoder, (rows, columns) = entry.leaf.rows, entry.leaf.shape
    assert encoder is not None
    code.begin(name, f"The network's input {name}, of {rows} rows")
    array, present = code.array(rows * encoder.width, "in"), code.array(rows, "present")

    def cell(column: str | int) -> str:
        return f"(float){element_of(interface, entry, f'member * {columns} + {column}')}"

    value = cell(code.element("sources", encoder.sources, "int32"))
    if not np.isnan(encoder.one_hot).all():
        is_one_hot = code.element("is_one_hot", ~np.isnan(encoder.one_hot), "int32")
        marked = code.element("marked", np.nan_to_num(encoder.one_hot), "float32")
        value = f"{is_one_hot} ? (float)({value} == {marked}) : {value}"
    target = f"{array}[member * {encoder.width} + i]"
    with code.each("member", rows):
        code.add(f"{present}[member] = {cell(columns - 1)} != 0.0f;")
        if encoder.table_rows is not None:
            code.loop(columns, f"{present}[member] = {present}[member] != 0.0f || {cell('i')} != 0.0f;")
        code.loop(encoder.width - 1, f"{target} = {present}[member] != 0.0f ? ({value}) : 0.0f;")
        code.add(f"{array}[member * {encoder.width} + {encoder.width - 1}] = {present}[member];")
        if f"{name}/shift" in statistics:
            shift, scale = (code.element(key, statistics[f"{name}/{key}"], "float32") for key in ("shift", "scale"))
            limit, clip = literal(NORMALIZED_LIMIT), code.use(C_CLIP)
            code.loop(encoder.width, f"{target} = {clip}(({target} - {shift}) * {scale}, -{limit}, {limit});")
    return array, present


def element_of(interface: Interface, entry: Entry, index: str) -> str:
    """Returns the expression for one number of an entry, as the caller passed it."""
    if len(interface.entries) == 1:
        return f"observation[{index}]"
    return f"observation[{interface.macro(f'offset_{entry.name}')} + {index}]"


def push_frame(interface: Interface) -> str:
    """Returns the definition of the function that stacks frames, as the setting `frame_stack` does."""
    number = interface.number
    calls = [
        f"    push({shifted('frame', entry.frame_offset)}, {entry.size // entry.frames}, {entry.frames}, is_first, "
        f"{shifted('observation', entry.offset)});\n"
        for entry in interface.entries.values()
    ]
    return f"""\
/* Moves each frame of a stack one place back, and puts the new one last. An episode's first frame fills the stack. */
static void push(const {number} *frame, int size, int frames, int is_first, {number} *stack) {{
    for (int place = 0; place < frames; place++, stack += size) {{
        const {number} *const next = is_first || place == frames - 1 ? frame : stack + size;
        for (int i = 0; i < size; i++)
            stack[i] = next[i];
    }}
}}

{interface.push_signature} {{
{"".join(calls)}}}"""


def _read(code: CCode, interface: Interface, entry: Entry, index: str) -> str:
    """Returns the expression for one number of an entry as a float, less its origin or its first discrete value."""
    zero = entry.leaf.space.get("starts", entry.leaf.origin)
    value = element_of(interface, entry, index)
    if zero is not None:
        dtype = "float32" if interface.number == "float" else "float64"
        value = shifted(value, code.element("origin", zero, dtype, index), "-")
    return value if interface.number == "float" else f"(float)({value})"


def _write_image(code: CCode, interface: Interface, entry: Entry, array: str) -> None:
    """Copies an image so that its channels come last. Its planes are its frames, or its channels if those are first."""
    leaf = entry.leaf
    if leaf.layout == "hwc":
        pixels, depth = math.prod(leaf.shape[-3:-1]), leaf.shape[-1]
    else:
        pixels, depth = math.prod(leaf.shape[-2:]), 1
    planes = entry.size // (pixels * depth)
    if planes == 1:
        counts, source, target = {"i": entry.size}, "i", "i"
    elif depth == 1:
        counts = {"pixel": pixels, "plane": planes}
        source, target = f"plane * {pixels} + pixel", f"pixel * {planes} + plane"
    else:
        counts = {"pixel": pixels, "plane": planes, "i": depth}
        source, target = f"(plane * {pixels} + pixel) * {depth} + i", f"(pixel * {planes} + plane) * {depth} + i"
    code.loop(counts, f"{array}[{target}] = {_read(code, interface, entry, source)};")


def _write_discrete(code: CCode, interface: Interface, entry: Entry, array: str, start: int) -> None:
    """Writes discrete values from the column `start` on: as rows of the embedding, or as one-hot vectors."""
    leaf = entry.leaf
    assert leaf.offsets is not None
    sizes = code.element("sizes", leaf.space["sizes"], "int32")
    index = f"{code.use(_C_INDEX)}({_read(code, interface, entry, 'i')}, {sizes})"
    if leaf.input == "index":
        row = shifted(index, code.element("rows", leaf.offsets, "int32"))
        code.loop(entry.size, f"{array}[{shifted('i', start)}] = (float)({row});")
    else:
        column = shifted(index, code.element("columns", start + leaf.offsets, "int32"))
        code.loop(leaf.width, f"{array}[{shifted('i', start)}] = 0.0f;")
        code.loop(entry.size, f"{array}[{column}] = 1.0f;")


def _write_normalisation(code: CCode, interface: Interface, name: str, array: str) -> None:
    model = interface.model
    statistics, shape = model.statistics, model.network.shapes[name]
    if f"{name}/shift" not in statistics:
        if model.inputs[name].scale != 1:
            code.loop(math.prod(shape), f"{array}[i] *= {literal(model.inputs[name].scale)};")
        return
    shift, scale = (_per_element(code, key, statistics[f"{name}/{key}"], shape) for key in ("shift", "scale"))
    limit = literal(float(statistics.get(f"{name}/limit", NORMALIZED_LIMIT)))
    standardised = f"({array}[i] - {shift}) * {scale}"
    code.loop(math.prod(shape), f"{array}[i] = {code.use(C_CLIP)}({standardised}, -{limit}, {limit});")


def _per_element(code: CCode, role: str, values: np.ndarray, shape: tuple[int, ...]) -> str:
    """Returns the expression for a statistic of element `i`. What all pixels of a channel share is stored once."""
    pixels = np.broadcast_to(values, shape).reshape(-1, shape[-1])
    if len(pixels) > 1 and (pixels == pixels[0]).all():
        return code.element(role, pixels[0], "float32", f"i % {shape[-1]}")
    return code.element(role, pixels, "float32")
