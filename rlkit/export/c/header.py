"""This module writes the header of a policy in C, which documents its inputs, its outputs and its memory."""

from __future__ import annotations

import textwrap

from rlkit import __version__
from rlkit.export.c.interface import Entry, Interface, Member
from rlkit.networks.c_code import WIDTH, CCode, quoted
from rlkit.spaces.actions import BoxActions

# These bound what GCC makes for a Cortex-M4 with -Os or -O2. The tests compare them with its own figures.
_STACK_FOR_CALLS = 512
_CODE_PER_STATEMENT = 64
_CODE_PER_HELPER_CHARACTER = 0.5
_MOST_LISTED = 8  # bounds in a comment


def header(code: CCode, interface: Interface) -> str:
    """Returns the text of the header, once the `code` is complete."""
    guard = interface.macro("policy_h")
    paragraphs = [
        _introduction(interface),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _observation(interface),
        _mask(interface),
        _state(interface),
        _action(interface),
        _memory(code, interface),
        _comment("Writes the best action for one observation. Calls with different states may run at the same time.")
        + f"\n{interface.act_signature};",
    ]
    if interface.frames > 1:
        paragraphs.append(_frames(interface))
    return "\n\n".join([*paragraphs, "#ifdef __cplusplus\n}\n#endif", "#endif"]) + "\n"


def _comment(*paragraphs: str) -> str:
    """Returns a comment of wrapped paragraphs. One that begins with a space is kept as a line of its own."""
    lines = []
    for paragraph in filter(None, paragraphs):
        lines += [paragraph] if paragraph.startswith(" ") else textwrap.wrap(paragraph, WIDTH - 6)
    return "/* " + "\n * ".join(lines) + " */"


def _define(interface: Interface, name: str, value: int) -> str:
    return f"\n#define {interface.macro(name)} {value}"


def _introduction(interface: Interface) -> str:
    spec = interface.model.spec
    facts = {"Agent": spec.agent, "Environment": spec.env.get("id") or spec.env.get("name")}
    wrapping = spec.env.get("wrapping", {})
    applied = [name for name in ("wrappers", "previous_action_reward") if wrapping.get(name)]
    applied += [name for name in ("action_repeat", "shrink_frames") if wrapping.get(name, 1) != 1]
    facts |= {name: wrapping[name] for name in applied}
    return _comment(
        f"This policy was written by rlkit {__version__}. Compile {interface.stem}.c as C99 or C++, and link it with "
        "the math library. It uses no heap and no global state.",
        *(f"  {name}: {quoted(value)}" for name, value in facts.items() if value),
        "What wrappers did to the environment in training is yours to repeat." if applied else "",
    )


def _observation(interface: Interface) -> str:
    entries = interface.entries.values()
    text = _comment(
        "The observation is one flat array, with each entry in row-major order. Pass finite numbers in the "
        "environment's own units: the policy encodes and normalises them. A discrete value is one number.",
        "The numbers are doubles, since floats would blur some of them." if interface.number == "double" else "",
        *(f"  {_span(entry.offset, entry.size)} is {entry.label}: {_describe_entry(entry)}" for entry in entries),
    )
    text += _define(interface, "observation_size", interface.observation_size)
    if len(entries) > 1:
        text += "".join(_define(interface, f"offset_{entry.name}", entry.offset) for entry in entries)
    return text


def _mask(interface: Interface) -> str:
    if not interface.mask_size:
        return _comment("This policy takes no mask, so pass NULL.") + _define(interface, "mask_size", 0)
    parts = [member for member in interface.members.values() if member.part.is_discrete and member.size]
    by_default = "the observation's action_mask applies" if interface.model.mask_entry else "every action is legal"
    return _comment(
        "The mask has a flag for each value of each choice, in order, which is 0 if that value is illegal. A choice "
        f"with no legal value allows them all. If the mask is NULL, {by_default}.",
        *(f"  {_span(x.part.outputs.start, x.part.encoder.width)} is for {x.label}" for x in parts),
    ) + _define(interface, "mask_size", interface.mask_size)


def _state(interface: Interface) -> str:
    size = len(interface.state_columns)
    if size:
        text = "The state is the policy's memory, which each call advances. Set it to zeros when an episode starts."
    else:
        text = "This policy has no recurrent state, so pass NULL."
    return _comment(text) + _define(interface, "state_size", size)


def _action(interface: Interface) -> str:
    name = f"{interface.prefix}_action"
    if not interface.is_nested:
        (member,) = interface.members.values()
        text = _comment(f"The action is ready for the environment: {_describe_member(member)}.")
        return f"{text}{_define(interface, 'action_size', member.size)}\ntypedef {_type(member)} {name};"
    lines = [_comment("The action is one struct, whose members are ready for the environment.")]
    lines[0] += _define(interface, "action_size", 1)
    lines.append("typedef struct {")
    for member in interface.members.values():
        if member.size:
            length = f"[{member.size}]" if member.part.encoder.shape else ""
            lines.append(f"    {_type(member)} {member.name}{length}; /* {member.label}: {_describe_member(member)} */")
    return "\n".join([*lines, f"}} {name};"])


def _memory(code: CCode, interface: Interface) -> str:
    arrays = 4 * code.work_size + interface.mask_size * (
        bool(interface.model.mask_entry) + bool(interface.model.picking)
    )
    statements = len(code.statements) + (len(interface.entries) if interface.frames > 1 else 0)
    instructions = _CODE_PER_STATEMENT * statements + int(_CODE_PER_HELPER_CHARACTER * len(code.definitions()))
    return (
        _comment(
            f"The constants take {code.constant_bytes:,} bytes of flash, and a call's arrays {arrays:,} bytes of "
            "stack. These totals add room for the code and for calls, as GCC compiles them for a Cortex-M4 with -Os or "
            "-O2. They leave out what the C library's own functions take."
        )
        + _define(interface, "flash_bytes", code.constant_bytes + instructions)
        + _define(interface, "stack_bytes", arrays + _STACK_FOR_CALLS)
    )


def _frames(interface: Interface) -> str:
    entries = interface.entries.values()
    text = _comment(
        f"An observation holds the latest {interface.frames} frames, with the newest last. Keep one between steps, and "
        "pass each new frame to this function before acting. Set is_first for an episode's first frame.",
        *(f"  {_span(x.frame_offset, x.size // x.frames)} of a frame goes to {x.label}" for x in entries),
    )
    text += _define(interface, "frame_size", interface.frame_size)
    if len(entries) > 1:
        text += "".join(_define(interface, f"frame_offset_{entry.name}", entry.frame_offset) for entry in entries)
    return f"{text}\n{interface.push_signature};"


def _type(member: Member) -> str:
    return "int32_t" if member.part.is_discrete else "float"


def _span(start: int, size: int) -> str:
    return f"[{start}]" if size == 1 else f"[{start}..{start + size - 1}]"


def _describe_entry(entry: Entry) -> str:
    space = entry.leaf.space
    if encoder := entry.leaf.rows:
        rows, columns = entry.leaf.shape
        if encoder.table_rows is not None:
            return f"a set, as {rows} rows of {columns} numbers. A row of zeros is absent"
        parts = ", ".join(
            f"{part.size} of {quoted('/'.join(map(str, part.path)) or 'the row')}" for part in encoder.parts
        )
        return f"a set, as {rows} rows of {columns} numbers: {parts}, and then 1, or 0 if the row is absent"
    if "sizes" in space:
        return _describe_discrete(entry.leaf.shape, space["starts"], space["sizes"])
    if space["kind"] == "multi_binary":
        return _describe(entry.leaf.shape, "whole number", [0], [1])
    return _describe(entry.leaf.shape, "number", *([float(x) for x in space[side]] for side in ("low", "high")))


def _describe_member(member: Member) -> str:
    encoder = member.part.encoder
    if isinstance(encoder, BoxActions):
        noun = "number" if encoder.dtype.kind == "f" else "whole number"
        return _describe(encoder.shape, noun, encoder.low.tolist(), encoder.high.tolist())
    return _describe_discrete(encoder.shape, encoder.starts.tolist(), encoder.sizes)


def _describe_discrete(shape: tuple[int, ...], starts: list[int], sizes: list[int]) -> str:
    return _describe(shape, "whole number", list(starts), [start + size - 1 for start, size in zip(starts, sizes)])


def _describe(shape: tuple[int, ...], noun: str, low: list[float], high: list[float]) -> str:
    """Returns words such as "numbers of shape (2,), from 0 to (1, 5)"."""
    what = f"{noun}s of shape {shape}," if shape else f"a {noun}"
    return f"{what} from {_bound(low)} to {_bound(high)}"


def _bound(numbers: list[float]) -> str:
    words = [str(x) if isinstance(x, int) else f"{x:g}" for x in numbers]
    if len(set(words)) == 1:
        return words[0]
    return f"({', '.join(words[:_MOST_LISTED])}{', ...' if len(words) > _MOST_LISTED else ''})"
