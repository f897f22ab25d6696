"""Translates between an environment's actions and the codes that networks work with.

A discrete code counts from 0. A continuous code spans [-1, 1] wherever the dimension has bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.masks import leaves_of
from rlkit.errors import SpaceError
from rlkit.spaces.observations import Space

ILLEGAL = -1e9  # the score of a masked action; finite, so that products with a probability of 0 are 0
_HUGE = 1e30  # bounds beyond this, such as float32's largest, mean no bound
_HUGE_INTEGER = 2.0**53  # likewise for whole numbers, which floats hold exactly up to here


class DiscreteActions:
    """Discrete, MultiDiscrete and MultiBinary actions: one choice, or several at once."""

    def __init__(self, space: Space) -> None:
        self.shape, self.dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self.binary = space["kind"] == "multi_binary"
        self.sizes: list[int] = [2] * math.prod(self.shape) if self.binary else space["sizes"]
        self.starts = np.array([0] * len(self.sizes) if self.binary else space["starts"])
        self.width = sum(self.sizes)  # of a network's output, and of a mask
        ends = np.cumsum(self.sizes).tolist()
        self.groups = [slice(end - size, end) for end, size in zip(ends, self.sizes)]
        self._plain = self.shape == () and self.dtype == np.int64 and not self.starts.any()

    def best(self, scores: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Codes [batch, choices] of the legal actions with the highest scores [batch, width]."""
        if masks is not None:
            scores = np.where(masks, scores, -np.inf)
        if len(self.groups) == 1:
            return scores.argmax(1, keepdims=True)
        return np.stack([scores[:, group].argmax(1) for group in self.groups], axis=1)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        if self._plain:
            return codes[:, 0]
        return (codes + self.starts).astype(self.dtype).reshape(len(codes), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        code = _flat(action, len(self.sizes)) - self.starts
        if (code != code.round()).any() or (code < 0).any() or (code >= self.sizes).any():
            raise SpaceError(f"The action {action!r} is outside the action space.")
        return code.astype(np.int64)

    def masks(self, masks: Sequence[Any] | np.ndarray | None) -> np.ndarray | None:
        """Booleans [batch, width] from masks as Gymnasium writes them. None, or no legal action, allows all."""
        if masks is None:
            return None
        legal = np.ones((len(masks), self.width), bool)
        for row, mask in zip(legal, masks):
            if mask is not None:
                row[:] = self._mask(mask)
        for group in self.groups:
            legal[~legal[:, group].any(1), group] = True
        return legal

    def _mask(self, mask: Any) -> np.ndarray:
        flat = _joined(mask)
        forces = self.binary and len(flat) == len(self.sizes)  # 0 and 1 force that value, and 2 leaves it free
        if not forces and len(flat) != self.width:
            raise SpaceError(f"action mask must have {self.width} entries, but has {len(flat)}")
        if flat.dtype.kind not in "bu" and not _are_flags(flat):
            raise SpaceError(
                f"action mask must be 1 for a legal action and 0 for another, not a term to add to scores, "
                f"but is {mask!r:.80}"
            )
        return np.stack([flat != 1, flat != 0], axis=1).ravel() if forces else flat != 0


class BoxActions:
    """Box actions of any shape."""

    def __init__(self, space: Space) -> None:
        self.shape, self.dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self.width = math.prod(self.shape)
        self.low = np.broadcast_to(np.array(space["low"], np.float64), self.width)
        self.high = np.broadcast_to(np.array(space["high"], np.float64), self.width)
        huge = _HUGE if self.dtype.kind == "f" else _HUGE_INTEGER
        has_low, has_high = self.low > -huge, self.high < huge
        self.bounded = has_low & has_high
        # Without both bounds, codes in [-1, 1] span two units: beside the one bound, or else around 0.
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        high = np.where(has_high, self.high, low + 2)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def decode(self, codes: np.ndarray) -> np.ndarray:
        actions = np.minimum(np.maximum(codes * self.radius + self.centre, self.low), self.high)
        if self.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(self.dtype).reshape(len(codes), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        radius = np.where(self.radius > 0, self.radius, 1)
        return ((_flat(action, self.width) - self.centre) / radius).astype(np.float32)

    def masks(self, masks: Any) -> None:
        """Masks do not apply to continuous actions."""


class Part(NamedTuple):
    """One space within a Dict or Tuple."""

    path: tuple[Any, ...]
    codec: Any  # DiscreteActions or BoxActions
    columns: slice  # of the code
    outputs: slice  # of `logits` and of a mask, or of `mean` and `log_std`

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.codec, DiscreteActions)


class NestedActions:
    """Dict and Tuple actions, nested to any depth.

    A code is float32: first every discrete choice, then every continuous dimension, each in the order of the keys.
    `choices` has all discrete parts as one MultiDiscrete, or is None. `dimensions` counts the continuous ones.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        codecs = {
            path: (BoxActions if part["kind"] == "box" else DiscreteActions)(part) for path, part in leaves_of(space)
        }
        sizes = [size for codec in codecs.values() if isinstance(codec, DiscreteActions) for size in codec.sizes]
        joined = {"kind": "multi_discrete", "shape": [len(sizes)], "dtype": "int64", "starts": [0] * len(sizes)}
        self.choices = DiscreteActions(joined | {"sizes": sizes}) if sizes else None
        self.parts: list[Part] = []
        choice = logit = dimension = 0
        for path, codec in codecs.items():
            if isinstance(codec, DiscreteActions):
                columns, outputs = slice(choice, choice + len(codec.sizes)), slice(logit, logit + codec.width)
                choice, logit = columns.stop, outputs.stop
            else:
                outputs = slice(dimension, dimension + codec.width)
                columns, dimension = slice(len(sizes) + outputs.start, len(sizes) + outputs.stop), outputs.stop
            self.parts.append(Part(path, codec, columns, outputs))
        self.dimensions, self.width = dimension, choice + dimension
        self._discrete = [part for part in self.parts if part.is_discrete]

    @property
    def output_widths(self) -> dict[str, int]:
        """Of the outputs that `Joint` reads."""
        logits = self.choices.width if self.choices else 0
        widths = {"logits": logits, "mean": self.dimensions, "log_std": self.dimensions}
        return {name: width for name, width in (widths | {"shift": logits * self.dimensions}).items() if width}

    def decode(self, codes: np.ndarray) -> list[Any]:
        """One member of the space for each row."""
        return [_nest(self._space, iter(row)) for row in zip(*self._arrays(codes))]

    def decode_batch(self, codes: np.ndarray) -> Any:
        """Arrays with a row for each action, nested as the space is. Gymnasium's vector environments take these."""
        return _nest(self._space, iter(self._arrays(codes)))

    def encode(self, action: Any) -> np.ndarray:
        code = np.empty(self.width, np.float32)
        for part in self.parts:
            value = action
            try:
                for key in part.path:
                    value = value[key]
            except (LookupError, TypeError):
                raise SpaceError(f"The action {action!r:.80} lacks its part {part.name}.") from None
            code[part.columns] = part.codec.encode(value)
        return code

    def masks(self, masks: Any) -> np.ndarray | None:
        """Booleans [batch, logits], from masks that are nested as the space is, or joined into one array each."""
        if masks is None or self.choices is None:
            return None
        if isinstance(masks, Mapping):
            raise SpaceError("masks of a batch must be a list, with one mask for each observation")
        return self.choices.masks([self._flags(mask) for mask in masks])

    def _arrays(self, codes: np.ndarray) -> list[np.ndarray]:
        columns = ((part, codes[:, part.columns]) for part in self.parts)
        return [part.codec.decode(x.astype(np.int64) if part.is_discrete else x) for part, x in columns]

    def _flags(self, mask: Any) -> Any:
        """One flag for each logit. A part that the mask leaves out, or gives as None, allows everything."""
        is_flat = isinstance(mask, np.ndarray) or (isinstance(mask, Sequence) and all(map(np.isscalar, mask)))
        if mask is None or is_flat:
            return mask
        given, flags = dict(_unnest(self._space, mask, ())), []
        for part in self._discrete:
            try:
                flags.append(part.codec.masks([given.get(part.path)])[0])
            except SpaceError as error:
                raise SpaceError(f"{error}, in the part {part.name}") from None
        return np.concatenate(flags)


ActionEncoder = DiscreteActions | BoxActions | NestedActions


def action_encoder_for(space: Space) -> ActionEncoder:
    if "spaces" in space:
        return NestedActions(space)
    return BoxActions(space) if space["kind"] == "box" else DiscreteActions(space)


def choices_of(codec: ActionEncoder) -> DiscreteActions | None:
    """The discrete choices within an action, to which masks apply."""
    return codec.choices if isinstance(codec, NestedActions) else codec if isinstance(codec, DiscreteActions) else None


def _nest(space: Space, values: Iterator[Any]) -> Any:
    if "spaces" not in space:
        return next(values)
    parts = [_nest(part, values) for part in space["spaces"]]
    return dict(zip(space["keys"], parts)) if space["kind"] == "dict" else tuple(parts)


def _unnest(space: Space, mask: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if mask is None or "spaces" not in space:
        yield path, mask
        return
    keys = space["keys"]
    if space["kind"] == "tuple" and isinstance(mask, Sequence) and len(mask) == len(keys):
        mask = dict(enumerate(mask))
    if not isinstance(mask, Mapping) or not mask.keys() <= set(keys):
        raise SpaceError(f"action mask must be nested as the action is, with the keys {keys}, but has {mask!r:.80}")
    for key, part in zip(keys, space["spaces"]):
        yield from _unnest(part, mask.get(key), (*path, key))


def _joined(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask:
        return np.concatenate([_joined(part) for part in mask])
    return np.asarray(mask).ravel()


def _are_flags(flat: np.ndarray) -> bool:
    """Whether all are finite and not negative. `argmin` finds a NaN too, and is far quicker than `min`."""
    try:
        return bool(flat.item(flat.argmin()) >= 0 and (flat.dtype.kind == "i" or flat.item(flat.argmax()) < math.inf))
    except TypeError:
        return False


def _flat(action: Any, size: int) -> np.ndarray:
    flat = np.asarray(action, np.float64).ravel()
    if len(flat) != size or not np.isfinite(flat).all():
        raise SpaceError(f"An action must be {size} finite number(s), but received {action!r:.80}.")
    return flat
