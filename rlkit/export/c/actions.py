"""This module writes the C that turns a network's outputs into the best action, as the heads and encoders do."""

from __future__ import annotations

import numpy as np

from rlkit.envs.masks import KEY as MASK_KEY
from rlkit.export.c.interface import Interface, Member
from rlkit.export.c.observations import C_CLIP, element_of
from rlkit.networks.c_code import CCode, CHelper, shifted
from rlkit.networks.description import PRESENT
from rlkit.networks.layers import C_ACTIVATIONS
from rlkit.spaces.actions import BoxActions, NestedActions

_C_BEST_OPTION = CHelper(
    "best_option",
    """
    /* Returns the legal option with the highest score, counted from `first`. If none is legal, then all are. */
    static int32_t best_option(const float *scores, const uint8_t *mask, int first, int count) {
        int best = first, best_legal = -1;
        for (int i = first; i < first + count; i++) {
            if (scores[i] > scores[best])
                best = i;
            if (mask && mask[i] && (best_legal < 0 || scores[i] > scores[best_legal]))
                best_legal = i;
        }
        return (best_legal < 0 ? best : best_legal) - first;
    }
    """,
)


def write_action(code: CCode, interface: Interface, outputs: dict[str, str]) -> None:
    """Adds the steps that fill in `action`. `outputs` has the array of each of the interface's outputs."""
    members = [member for member in interface.members.values() if member.size]
    choices = [member for member in members if member.part.is_discrete]
    if interface.model.mask_entry:
        _write_observed_mask(code, interface)
    if picking := interface.model.picking:
        _write_present_rows(code, interface, outputs[picking.leaf.input + PRESENT], picking.slots)
    for member in choices:
        code.begin(member.name if interface.is_nested else "action", f"The best legal {member.label}")
        _write_choice(code, interface, member, outputs[interface.outputs[0]])
    encoded = outputs.get("mean", outputs[interface.outputs[0]])
    if "shift" in outputs:
        encoded = _write_shifted_mean(code, interface, choices, outputs)
    for member in members:
        if not member.part.is_discrete:
            code.begin(member.name if interface.is_nested else "action", f"The {member.label}, in its space's units")
            _write_box(code, interface, member, encoded)


def _target(interface: Interface, member: Member) -> str:
    """Returns the expression for element `i` of one part of the action."""
    if not interface.is_nested:
        return "action[i]"
    return f"action->{member.name}[i]" if member.part.encoder.shape else f"action->{member.name}"


def _first_options(code: CCode, member: Member) -> str:
    """Returns the expression for the column of choice `i`'s first option, in the scores and in the mask."""
    firsts = [member.part.outputs.start + group.start for group in member.part.encoder.groups]
    return code.element("firsts", firsts, "int32")


def _write_observed_mask(code: CCode, interface: Interface) -> None:
    assert interface.model.mask_entry is not None
    code.begin("mask", "Without a mask, the observation's own applies, if it holds only zeros and ones")
    code.add(f"uint8_t observed[{interface.mask_size}];")
    code.add("int is_mask = 1;")
    start = 0
    entries = {entry.leaf.path: entry for entry in interface.entries.values() if entry.leaf.path[0] == MASK_KEY}
    for entry in (entries[path] for path in interface.model.mask_entry.paths if path in entries):
        size = entry.size // entry.leaf.shape[0] if interface.model.mask_entry.stacked else entry.size
        flag = element_of(interface, entry, shifted("i", entry.size - size))  # in the newest frame
        code.loop(size, f"observed[{shifted('i', start)}] = {flag} == 1;")
        code.loop(size, f"is_mask = is_mask && ({flag} == 0 || {flag} == 1);")
        start += size
    code.add("if (!mask && is_mask)\n    mask = observed;")


def _write_present_rows(code: CCode, interface: Interface, present: str, slots: int) -> None:
    size, is_there = interface.mask_size, f"(i >= {slots} || {present}[i % {slots}] != 0.0f)"
    code.begin("picks", "An absent row cannot be picked. If the mask allows nothing else, it is ignored")
    code.add(f"uint8_t pickable[{size}];")
    code.add("int any_allowed = 0;")
    code.loop(size, f"any_allowed = any_allowed || (mask && mask[i] && {is_there});")
    code.loop(size, f"pickable[i] = {is_there} && (!any_allowed || mask[i]);")
    code.add("mask = pickable;")


def _write_choice(code: CCode, interface: Interface, member: Member, scores: str) -> None:
    encoder = member.part.encoder
    first, count = _first_options(code, member), code.element("sizes", encoder.sizes, "int32")
    best = f"{code.use(_C_BEST_OPTION)}({scores}, mask, {first}, {count})"
    value = shifted(best, code.element("starts", encoder.starts, "int32"))
    code.loop(member.size, f"{_target(interface, member)} = {value};")


def _write_shifted_mean(code: CCode, interface: Interface, choices: list[Member], outputs: dict[str, str]) -> str:
    encoder = interface.model.action_encoder
    assert isinstance(encoder, NestedActions)
    code.begin("shifted", "Each chosen option shifts the continuous parts")
    size = encoder.dimensions
    mean = code.array(size, "mean")
    code.loop(size, f"{mean}[i] = {outputs['mean']}[i];")
    for member in choices:
        chosen = shifted(_target(interface, member), code.element("starts", member.part.encoder.starts, "int32"), "-")
        option = shifted(chosen, _first_options(code, member))
        code.loop({"i": member.size, "j": size}, f"{mean}[j] += {outputs['shift']}[({option}) * {size} + j];")
    return mean


def _write_box(code: CCode, interface: Interface, member: Member, encoded: str) -> None:
    encoder = member.part.encoder
    value = f"{encoded}[{shifted('i', member.part.outputs.start)}]"
    if interface.model.head.kind == "squashed":
        value = f"{code.use(C_ACTIVATIONS['tanh'])}({value})"
    value = f"{value} * {code.element('radius', encoder.radius, 'float32')}"
    value = shifted(value, code.element("centre", encoder.centre, "float32"))
    low, high = _float_bounds(encoder)
    value = (
        f"{code.use(C_CLIP)}({value}, {code.element('low', low, 'float32')}, {code.element('high', high, 'float32')})"
    )
    if encoder.dtype.kind != "f":
        value = f"rintf({value})"
    code.loop(member.size, f"{_target(interface, member)} = {value};")


def _float_bounds(encoder: BoxActions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bounds as finite floats, rounded inwards so that a clipped action is within the space."""
    largest = np.finfo(np.float32).max
    low, high = (np.clip(x, -largest, largest).astype(np.float32) for x in (encoder.low, encoder.high))
    inner_low, inner_high = np.nextafter(low, high), np.nextafter(high, low)
    return np.where(low < encoder.low, inner_low, low), np.where(high > encoder.high, inner_high, high)
