"""The observation encoder: turns observations of any space into the few arrays that a network reads.

`vector` holds all plain numbers and one-hot vectors, `index` the discrete values that go through an
embedding, and each image and each set has an entry of its own. Images are channels first. What only a critic reads
is a vector apart, which no torso reads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.masks import KEY as MASK
from rlkit.envs.masks import leaves_of
from rlkit.envs.team_inputs import AGENT_ID, GLOBAL_STATE, own_path
from rlkit.errors import SpaceError, suggest
from rlkit.spaces.leaves import Leaf, encode_leaf, entry_name
from rlkit.spaces.sets import ANY_ROWS, SetEncoder
from rlkit.spaces.settings import Reading

Arrays = dict[str, np.ndarray]
Space = dict[str, Any]  # as `rlkit.envs.spaces.describe` gives it
Part = tuple[tuple[Any, ...], Space]  # an array within an observation: the keys that lead to it, and its space
Origins = Mapping[str, Sequence[float]]  # as in the setting `obs_origin`

_LEAST_SIDE = 5  # of an image
CRITIC_INPUT = "global_state"
MOST_FOR_CRITIC = 2**16  # values in it
MOST_ONE_HOT = 64
MOST_EMBEDDED = 2**24  # indices reach the learner as float32, which is exact up to here


class Input(NamedTuple):
    """One array that networks read, without its batch axis."""

    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # brings an image's pixels to [0, 1]
    stackable: bool = True  # whether an image's channels run along the observation's first axis, as frames do

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_set(self) -> bool:
        """Whether it is a set, whose shape is (`ANY_ROWS`, width)."""
        return len(self.shape) == 2


class Encoder:
    """The observation encoder, which checks observations and turns them into the arrays that networks read.

    Args:
        space: The observation space.
        reading: The settings that say which entries are read, and how.
        for_critic: Whether to read `critic_keys` and a team's global state. Training needs them, and acting not.

    Attributes:
        leaves: Each array within an observation that is read.
        inputs: The arrays that the encoder gives, by name.
        left_out: The path of each entry that cannot be encoded, with the name of its space's class.
        notices: Sentences for the user about what is left out, and how images are read.
        vocabulary: The number of discrete values that go through the embedding.
    """

    def __init__(self, space: Space, reading: Reading | None = None, for_critic: bool = False) -> None:
        reading = reading or Reading()
        self.leaves: list[Leaf] = []
        self.inputs: dict[str, Input] = {}
        self.left_out: dict[tuple[Any, ...], str] = {}
        self.notices: list[str] = []
        self.vocabulary = 0
        of_policy, of_critic = _split(space, reading)
        for path, part in of_policy:
            if part["kind"] == "sequence" or entry_name(path) in reading.sets:
                self._add_set(path, part)
            else:
                self._add(path, part, reading.image_layout)
        if not self.leaves:
            raise SpaceError(
                "The observation has nothing that rlkit can encode. Wrap the environment so that it gives "
                "Box, Discrete, MultiDiscrete or MultiBinary values, alone or in a Dict or Tuple."
            )
        if self.vocabulary > MOST_EMBEDDED:
            raise SpaceError(
                f"The observation has {self.vocabulary} discrete values, and an embedding holds at most "
                f"{MOST_EMBEDDED}. Wrap the environment so that it gives their factors as MultiDiscrete."
            )
        if width := sum(leaf.width for leaf in self.leaves if leaf.input == "vector"):
            self.inputs["vector"] = Input((width,), "float32")
        if count := sum(math.prod(leaf.shape) for leaf in self.leaves if leaf.input == "index"):
            self.inputs["index"] = Input((count,), "int32")
        if for_critic and of_critic:
            self._add_for_critic(of_critic)
        if origins := reading.obs_origin:
            self.leaves = [_with_origin(leaf, origins.get(entry_name(leaf.path))) for leaf in self.leaves]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input as torsos read it, with images channels last."""
        return {
            name: (*spec.shape[1:], spec.shape[0]) if spec.is_image else spec.shape
            for name, spec in self.inputs.items()
            if name != CRITIC_INPUT
        }

    @property
    def normalized_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input's statistics. All rows of a set share theirs."""
        shapes = self.shapes
        return {name: x.shape[1:] if x.is_set else shapes.get(name, x.shape) for name, x in self.inputs.items()}

    @property
    def entries(self) -> tuple[str, ...]:
        """The entries of the environment's observation that are read, as `obs_keys` names them."""
        return tuple(entry_name(leaf.path) for leaf in self.leaves if leaf.path != (AGENT_ID,))

    @property
    def sets(self) -> list[str]:
        """The names of the inputs that are sets."""
        return [name for name, spec in self.inputs.items() if spec.is_set]

    @property
    def image_side(self) -> int:
        """The shortest side of any image, or 0 without images."""
        return min((min(spec.shape[1:]) for spec in self.inputs.values() if spec.is_image), default=0)

    def __call__(self, observations: Any) -> Arrays:
        """Returns a new array [N, *shape] for each of `inputs`, or raises a SpaceError.

        Args:
            observations: A list of N observations, or arrays [N, ...] that are nested as the space is.
        """
        if len(self.leaves) == 1:
            return {self.leaves[0].input: encode_leaf(self.leaves[0], observations)}
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self.inputs}
        for leaf in self.leaves:
            parts[leaf.input].append(encode_leaf(leaf, observations))
        return {name: np.concatenate(arrays, axis=1) for name, arrays in parts.items()}

    def _add_for_critic(self, parts: list[Part]) -> None:
        """Adds what only a critic reads as one flat vector, in which discrete values are one-hot."""
        setting = "global_state" if parts[-1][0][0] == GLOBAL_STATE else "critic_keys"
        for path, space in parts:
            if "shape" not in space:
                where = "state()" if path[0] == GLOBAL_STATE else entry_name(path)
                raise SpaceError(f"{setting} cannot encode the {space['name']} in {where}. Give it as numbers.")
            if 0 not in space["shape"]:
                offsets = _offsets(space) if "sizes" in space else None
                dtype = "float32" if offsets is None else "int64"
                self.leaves.append(Leaf(path, space, tuple(space["shape"]), CRITIC_INPUT, dtype, offsets=offsets))
        width = sum(leaf.width for leaf in self.leaves if leaf.input == CRITIC_INPUT)
        if not 1 <= width <= MOST_FOR_CRITIC:
            raise SpaceError(
                f"{setting} gives the critic a vector of 1 to {MOST_FOR_CRITIC:,} numbers, and this one has {width:,}. "
                f"Wrap the environment so that it gives such a vector, or leave {setting} out."
            )
        self.inputs[CRITIC_INPUT] = Input((width,), "float32")

    def _add_set(self, path: tuple[Any, ...], space: Space) -> None:
        name = f"set{len(self.sets) + 1}" if self.sets else "set"
        leaf = Leaf(path, space, (), name, "float32")
        rows = SetEncoder(space, leaf.label)
        self.inputs[name] = Input((ANY_ROWS, rows.width), "float32")
        self.leaves.append(replace(leaf, shape=(ANY_ROWS, rows.columns), rows=rows))
        self.notices.append(f"Reading {entry_name(path)} as a set of rows, which layers call {name}.")

    def _add(self, path: tuple[Any, ...], space: Space, layout: str) -> None:
        label = entry_name(path)
        if space["kind"] == "other":
            self.left_out[path] = space["name"]
            self.notices.append(f"Left out {label}: a {space['name']} space cannot be encoded.")
            return
        shape = tuple(space["shape"])
        if 0 in shape:
            self.notices.append(f"Left out {label}: it is empty.")
            return
        if "sizes" in space:
            self._add_discrete(path, space)
        elif found := _image_layout(space, layout):
            self._add_image(path, space, label, found, frames=shape[0] if layout == "stacked" else 1)
        else:
            self.leaves.append(Leaf(path, space, shape, "vector", "float32"))

    def _add_discrete(self, path: tuple[Any, ...], space: Space) -> None:
        """Adds discrete values as one-hot vectors, or as indices of the embedding if any has many."""
        name, offsets = "vector", _offsets(space)
        if max(space["sizes"]) > MOST_ONE_HOT:
            name, offsets = "index", offsets + self.vocabulary
            self.vocabulary += sum(space["sizes"])
        self.leaves.append(Leaf(path, space, tuple(space["shape"]), name, "int64", offsets=offsets))

    def _add_image(self, path: tuple[Any, ...], space: Space, label: str, layout: str, frames: int) -> None:
        shape = tuple(space["shape"])
        name = "image" if "image" not in self.inputs else f"image{len(self.inputs) - len(self.sets) + 1}"
        dtype = "uint8" if space["dtype"] in ("uint8", "bool") else "float32"
        height, width = shape[-3:-1] if layout == "hwc" else shape[-2:]
        channels = math.prod(shape) // (height * width)
        high = float(np.array(space["high"], float).max())
        scale = 1 / high if 1 < high < 2**16 else 1.0
        self.inputs[name] = Input((channels, height, width), dtype, scale, layout == "chw" or len(shape) == 4)
        self.leaves.append(Leaf(path, space, shape, name, dtype, layout, frames=frames))
        self.notices.append(
            f"Reading {label} {shape} as a {height}x{width} image with {channels} channels "
            f"({layout}); image_layout overrides this."
        )


def _with_origin(leaf: Leaf, origin: Sequence[float] | None) -> Leaf:
    if origin is None:
        return leaf
    size, numbers = math.prod(leaf.shape), np.ravel(np.array(origin, object))
    are_finite = all(isinstance(number, int | float) and math.isfinite(number) for number in numbers)
    if leaf.dtype != "float32" or len(numbers) != size or not are_finite:
        need = f"must be {size} finite number(s)" if leaf.dtype == "float32" else "cannot apply to its whole numbers"
        raise SpaceError(f"obs_origin for {leaf.label} {need}. Fix it, or leave it out.")
    return replace(leaf, dtype="float64", origin=numbers.astype(np.float64).reshape(leaf.shape))


def _offsets(space: Space) -> np.ndarray:
    """Returns where each of a space's discrete values begins, if their ranges are laid end to end."""
    return np.cumsum([0, *space["sizes"][:-1]])


def _split(space: Space, reading: Reading) -> tuple[list[Part], list[Part]]:
    """Returns the arrays of an observation that the policy reads, and those that only a critic does."""
    every = list(leaves_of(space))
    own = [part for part in every if part[0][:1] != (GLOBAL_STATE,)]
    of_critic = _select(own, reading.critic_keys, "critic_keys")
    of_policy = _select(own, reading.obs_keys, "obs_keys") if reading.obs_keys else own
    read = [path for path, _ in of_policy] + [(AGENT_ID,)]
    unread = [path for path, _ in of_critic]
    if reading.pick_from:
        unread.append((MASK,))  # which would tell the network the order of the rows
    of_policy = [part for part in own if part[0] in read and part[0] not in unread]
    names = [entry_name(path) for path, _ in of_policy]
    if unknown := [key for key in reading.sets if key not in names]:
        raise SpaceError(f"sets names {unknown[0]!r}, which the policy does not read. {suggest(unknown[0], names)}")
    if of_critic and not of_policy:
        raise SpaceError("critic_keys leaves the policy nothing to read. Name only what it cannot have when it acts.")
    return of_policy, of_critic + [part for part in every if part[0][:1] == (GLOBAL_STATE,)]


def _select(parts: list[Part], keys: Sequence[str], setting: str) -> list[Part]:
    """Returns the parts that the `keys` of a `setting` name, nested ones as `outer/inner`."""

    def prefixes(path: tuple[Any, ...]) -> set[str]:
        path = () if path == (AGENT_ID,) else own_path(path)
        return {"/".join(map(str, path[: depth + 1])) for depth in range(len(path))}

    valid = sorted(set().union(*(prefixes(path) for path, _ in parts)))
    for key in keys:
        if key not in valid:
            remedy = suggest(key, valid) if valid else f"It is not a Dict or Tuple, so leave {setting} out."
            raise SpaceError(f"The observation has no key {key!r}. {remedy}")
    return [part for part in parts if prefixes(part[0]) & set(keys)]


def _image_layout(space: Space, wanted: str) -> str | None:
    """Returns the order of an image's axes, or None if the space is not read as an image."""
    shape = space["shape"]
    if space["kind"] != "box" or not 2 <= len(shape) <= 4 or wanted == "flat":
        return None
    if wanted == "stacked":  # the first axis counts frames, and only what follows is guessed
        if len(shape) < 4:
            return "chw" if len(shape) == 3 and min(shape[1:]) >= _LEAST_SIDE else None
        wanted = "auto"
    if len(shape) == 2:
        pixels = space["low"] == [0] and space["high"] in ([1], [255]) and min(shape) >= 16
        return "hw" if pixels or wanted != "auto" else None
    if wanted != "auto":
        return wanted
    first, middle, last = shape[-3:]
    channels_last = first == middle or (middle != last and last <= first)
    if min(middle, first if channels_last else last) < _LEAST_SIDE:
        return None
    return "hwc" if channels_last else "chw"
