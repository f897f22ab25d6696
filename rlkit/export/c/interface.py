"""This module decides the names, types and sizes of what a policy in C takes and gives."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rlkit.envs.team_inputs import AGENT_ID, own_path
from rlkit.errors import SpaceError
from rlkit.export.names import action_parts, observation_leaves
from rlkit.networks.c_code import identifier, quoted
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import NestedActions, Part, choices_of
from rlkit.spaces.leaves import Leaf

_EXACT_IN_FLOAT = 2**24
# These are the keywords of C and C++, and the lower-case names that compilers or their headers define.
_RESERVED = """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char16_t char32_t char8_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false far float for friend goto i386 if
    imaginary inline int int32_t linux long math_errhandling mips mutable namespace near new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed sizeof static static_assert static_cast stderr stdin stdout struct sun switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using vector virtual void volatile
    wchar_t while xor xor_eq
"""


class Entry(NamedTuple):
    """An entry is one array of the observation, and its place in the flat array that C takes."""

    leaf: Leaf
    name: str  # in macros
    offset: int
    frames: int  # how many it stacks
    frame_offset: int  # its place in a single frame

    @property
    def size(self) -> int:
        return math.prod(self.leaf.shape)

    @property
    def label(self) -> str:
        """What comments call it."""
        if self.leaf.path == (AGENT_ID,):
            return "the agent's place in possible_agents"
        return "observation" + "".join(f"[{quoted(key)}]" for key in own_path(self.leaf.path))


class Member(NamedTuple):
    """A member is one part of the action, with its name in the struct of a Dict or Tuple action."""

    part: Part
    name: str

    @property
    def size(self) -> int:
        return math.prod(self.part.encoder.shape)

    @property
    def label(self) -> str:
        """What comments call it."""
        return "action" + "".join(f"[{quoted(key)}]" for key in self.part.path)


class Interface:
    """This is the interface of a policy in C.

    Args:
        model: The policy's model.
        stem: The name of the files, without a suffix.

    Attributes:
        prefix: What every public name begins with.
        entries: The arrays of the observation, by their names in other exports.
        number: The C type of the observation's numbers.
        frames: How many frames the setting `frame_stack` puts in an observation.
        members: The parts of the action, by their names in other exports.
        outputs: The network's outputs that the best action depends on.
        layers: The layers that those depend on.
        state_columns: The columns of the policy's recurrent state that belong to those layers.
    """

    def __init__(self, model: ActingModel, stem: str) -> None:
        self.model, self.stem = model, stem
        self.prefix = identifier(stem, (), "policy")

        leaves = observation_leaves(model)
        self.frames = _frames(model, list(leaves.values()))
        self.entries: dict[str, Entry] = {}
        self.observation_size = self.frame_size = 0
        for key, leaf in leaves.items():
            name = identifier(key.removeprefix("observation_"), [x.name for x in self.entries.values()], "entry")
            frames = 1 if leaf.path == (AGENT_ID,) else self.frames
            self.entries[key] = entry = Entry(leaf, name, self.observation_size, frames, self.frame_size)
            self.observation_size += entry.size
            self.frame_size += entry.size // frames
        self.number = "double" if any(map(_needs_double, leaves.values())) else "float"

        self.is_nested = isinstance(model.action_encoder, NestedActions)
        self.members: dict[str, Member] = {}
        for key, part in action_parts(model.action_encoder).items():
            _check_fits(part)
            taken = [*_RESERVED.split(), *(member.name for member in self.members.values())]
            self.members[key] = Member(part, identifier(part.name, taken, "part"))
        choices = choices_of(model.action_encoder)
        self.mask_size = choices.width if choices else 0

        network = model.network
        self.outputs = [name for name in model.head.needs if name != "log_std"]
        self.layers = network.needed(self.outputs, whole_state=False)
        kept = [network.states[layer.name] for layer in self.layers if layer.name in network.states]
        self.state_columns = [column for columns in kept for column in range(columns.start, columns.stop)]

    @property
    def act_signature(self) -> str:
        parameters = (
            f"const {self.number} *observation, const uint8_t *mask, float *state, {self.prefix}_action *action"
        )
        return f"void {self.prefix}_act({parameters})"

    @property
    def push_signature(self) -> str:
        parameters = f"const {self.number} *frame, int is_first, {self.number} *observation"
        return f"void {self.prefix}_push_frame({parameters})"

    def set_entry(self, name: str) -> Entry:
        """Returns the entry from which the set with this input `name` is made."""
        return next(entry for entry in self.entries.values() if entry.leaf.input == name)

    def macro(self, name: str) -> str:
        """Returns the name of one of the header's macros."""
        return f"{self.prefix}_{name}".upper()


def _frames(model: ActingModel, leaves: list[Leaf]) -> int:
    """Returns the count of `frame_stack`. It is 1 for an Atari game, whose stack is part of its preprocessing."""
    frames = model.spec.env.get("wrapping", {}).get("frame_stack")
    if not isinstance(frames, int) or "atari" in model.spec.env:
        return 1
    return frames if all(leaf.shape[:1] == (frames,) for leaf in leaves if leaf.path != (AGENT_ID,)) else 1


def _needs_double(leaf: Leaf) -> bool:
    """Returns whether a float would blur the leaf's values."""
    if "sizes" in leaf.space:
        return _largest(leaf.space["starts"], leaf.space["sizes"]) > _EXACT_IN_FLOAT
    return leaf.origin is not None


def _check_fits(part: Part) -> None:
    if part.is_discrete and _largest(part.encoder.starts.tolist(), part.encoder.sizes) > np.iinfo(np.int32).max:
        raise SpaceError("This policy's actions do not fit C's int32_t. Export it as ONNX, or count actions from 0.")


def _largest(starts: list[int], sizes: list[int]) -> int:
    """Returns the largest magnitude among discrete values."""
    return max(max(abs(start), abs(start + size - 1)) for start, size in zip(starts, sizes))
