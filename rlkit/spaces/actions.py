"""Action encoders, which translate between an environment's actions and the encoded actions that networks use.

An encoded discrete action counts from 0. An encoded continuous action spans [-1, 1] wherever its dimension has bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.masks import MaskParser, leaves_of
from rlkit.errors import SpaceError
from rlkit.spaces.observations import Space

ILLEGAL = -1e9  # the score of a masked action; finite, so that products with a probability of 0 are 0
_HUGE = 1e30  # bounds beyond this, such as float32's largest, mean no bound
_HUGE_INTEGER = 2.0**53  # likewise for whole numbers, which floats hold exactly up to here

Masks = Sequence[Any] | np.ndarray  # one for each row, in a form that `MaskParser.parse` takes


class DiscreteActions:
    """The encoder of Discrete, MultiDiscrete and MultiBinary actions, which make one choice or several at once.

    Args:
        space: The action space.

    Attributes:
        sizes: The number of values of each choice.
        starts: [choices], the environment's number for each choice's first value.
        width: The sum of the sizes, which is the width of a network's output and of a mask.
        groups: Each choice's columns in these.
    """

    def __init__(self, space: Space) -> None:
        self.shape = tuple(space["shape"])
        self.dtype = np.dtype(space["dtype"])
        self.binary = space["kind"] == "multi_binary"
        self.sizes: list[int] = [2] * math.prod(self.shape) if self.binary else space["sizes"]
        self.starts = np.array([0] * len(self.sizes) if self.binary else space["starts"])
        self.width = sum(self.sizes)
        ends = np.cumsum(self.sizes).tolist()
        self.groups = [slice(end - size, end) for end, size in zip(ends, self.sizes)]
        self._decodes_as_is = self.shape == () and self.dtype == np.int64 and not self.starts.any()
        self._mask_parser = MaskParser(space)

    def best(self, scores: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Returns the legal encoded actions [N, choices] with the highest scores.

        Args:
            scores: [N, width].
            masks: [N, width] bool, or None if all actions are legal.
        """
        if masks is not None:
            scores = np.where(masks, scores, -np.inf)
        if len(self.groups) == 1:
            return scores.argmax(1, keepdims=True)
        return np.stack([scores[:, group].argmax(1) for group in self.groups], axis=1)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Returns the members of the space [N, *shape] for encoded actions [N, choices]."""
        if self._decodes_as_is:
            return encoded[:, 0]
        return (encoded + self.starts).astype(self.dtype).reshape(len(encoded), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        """Returns the encoded action [choices], as int64, for one member of the space."""
        encoded = _flat(action, len(self.sizes)) - self.starts
        if (encoded != encoded.round()).any() or (encoded < 0).any() or (encoded >= self.sizes).any():
            raise SpaceError(f"The action {action!r} is outside the action space.")
        return encoded.astype(np.int64)

    def masks(self, masks: Masks | None, must_act: bool = False) -> np.ndarray | None:
        """Returns [N, width] bool, true for what is legal.

        Args:
            masks: N masks as Gymnasium writes them, of which any may be None; or None, which is returned.
            must_act: Whether their episodes go on, so that a choice with no legal value is a SpaceError. Otherwise
                such a choice allows every value.
        """
        if masks is None:
            return None
        return _free_blocked_choices(self._mask_parser.parse_batch(masks), self.groups, must_act)


class BoxActions:
    """The encoder of Box actions of any shape.

    Args:
        space: The action space.

    Attributes:
        width: The number of dimensions.
        bounded: [width] bool, true for a dimension with both bounds.
        centre: [width], the action that is encoded as 0.
        radius: [width], how far from it the action is that is encoded as 1.
    """

    def __init__(self, space: Space) -> None:
        self.shape = tuple(space["shape"])
        self.dtype = np.dtype(space["dtype"])
        self.width = math.prod(self.shape)
        self.low = np.broadcast_to(np.array(space["low"], np.float64), self.width)
        self.high = np.broadcast_to(np.array(space["high"], np.float64), self.width)
        huge = _HUGE if self.dtype.kind == "f" else _HUGE_INTEGER
        has_low, has_high = self.low > -huge, self.high < huge
        self.bounded = has_low & has_high
        # Without both bounds, [-1, 1] spans two units: beside the one bound, or else around 0.
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        high = np.where(has_high, self.high, low + 2)
        self.centre = (high + low) / 2
        self.radius = (high - low) / 2

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Returns the members of the space [N, *shape] for encoded actions [N, width], clipped to the bounds."""
        actions = np.minimum(np.maximum(encoded * self.radius + self.centre, self.low), self.high)
        if self.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(self.dtype).reshape(len(encoded), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        """Returns the encoded action [width], as float32, for one member of the space."""
        radius = np.where(self.radius > 0, self.radius, 1)
        return ((_flat(action, self.width) - self.centre) / radius).astype(np.float32)

    def masks(self, masks: Masks | None, must_act: bool = False) -> None:
        """Returns None, since masks do not apply to continuous actions."""


class Part(NamedTuple):
    """One space within a Dict or Tuple action space."""

    path: tuple[Any, ...]
    encoder: Any  # DiscreteActions if `is_discrete`, and otherwise BoxActions
    columns: slice  # of the encoded action
    outputs: slice  # of `logits` and of a mask, or of `mean` and `log_std`

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.encoder, DiscreteActions)


class NestedActions:
    """The encoder of Dict and Tuple actions, nested to any depth.

    An encoded action is float32: first every discrete choice, then every continuous dimension, each in key order.

    Args:
        space: The action space.

    Attributes:
        parts: The spaces within it, in key order.
        choices: All discrete parts as one MultiDiscrete, or None if there are none.
        dimensions: The number of continuous dimensions.
        width: The number of choices and dimensions together.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._mask_parser = MaskParser(space)
        encoders = {path: _leaf_encoder(part) for path, part in leaves_of(space)}
        sizes = [size for each in encoders.values() if isinstance(each, DiscreteActions) for size in each.sizes]
        joined = {"kind": "multi_discrete", "shape": [len(sizes)], "dtype": "int64", "starts": [0] * len(sizes)}
        self.choices = DiscreteActions(joined | {"sizes": sizes}) if sizes else None
        self.parts: list[Part] = []
        choice = logit = dimension = 0
        for path, encoder in encoders.items():
            if isinstance(encoder, DiscreteActions):
                columns = slice(choice, choice + len(encoder.sizes))
                outputs = slice(logit, logit + encoder.width)
                choice, logit = columns.stop, outputs.stop
            else:
                outputs = slice(dimension, dimension + encoder.width)
                columns = slice(len(sizes) + outputs.start, len(sizes) + outputs.stop)
                dimension = outputs.stop
            self.parts.append(Part(path, encoder, columns, outputs))
        self.dimensions = dimension
        self.width = choice + dimension

    @property
    def output_widths(self) -> dict[str, int]:
        """The width of each network output that the `Joint` head reads."""
        logits, dimensions = self._mask_parser.width, self.dimensions
        widths = {"logits": logits, "mean": dimensions, "log_std": dimensions, "shift": logits * dimensions}
        return {name: width for name, width in widths.items() if width}

    def decode(self, encoded: np.ndarray) -> list[Any]:
        """Returns a list of N members of the space for encoded actions [N, width]."""
        return [_nest(self._space, iter(row)) for row in zip(*self._decode_parts(encoded))]

    def decode_batch(self, encoded: np.ndarray) -> Any:
        """Returns arrays [N, ...], nested as the space is, for encoded actions [N, width]."""
        return _nest(self._space, iter(self._decode_parts(encoded)))

    def encode(self, action: Any) -> np.ndarray:
        """Returns the encoded action [width] for one member of the space."""
        encoded = np.empty(self.width, np.float32)
        for part in self.parts:
            value = action
            try:
                for key in part.path:
                    value = value[key]
            except (LookupError, TypeError):
                raise SpaceError(f"The action {action!r:.80} lacks its part {part.name}.") from None
            encoded[part.columns] = part.encoder.encode(value)
        return encoded

    def masks(self, masks: Masks | None, must_act: bool = False) -> np.ndarray | None:
        """Returns [N, logits] bool as `DiscreteActions.masks` does, or None if no part is discrete.

        Args:
            masks: N masks, each nested as the space is or joined into one array; or None, which is returned.
            must_act: Whether their episodes go on.
        """
        if masks is None or self.choices is None:
            return None
        if isinstance(masks, Mapping):
            raise SpaceError("masks of a batch must be a list, with one mask for each observation")
        return _free_blocked_choices(self._mask_parser.parse_batch(masks), self.choices.groups, must_act)

    def _decode_parts(self, encoded: np.ndarray) -> list[np.ndarray]:
        arrays = []
        for part in self.parts:
            columns = encoded[:, part.columns]
            arrays.append(part.encoder.decode(columns.astype(np.int64) if part.is_discrete else columns))
        return arrays


ActionEncoder = DiscreteActions | BoxActions | NestedActions


def action_encoder_for(space: Space) -> ActionEncoder:
    """Returns the encoder for an action space, which is as `rlkit.envs.spaces.describe` gives it."""
    return NestedActions(space) if "spaces" in space else _leaf_encoder(space)


def choices_of(encoder: ActionEncoder) -> DiscreteActions | None:
    """Returns the discrete choices within an action, to which masks apply, or None if it has none."""
    if isinstance(encoder, NestedActions):
        return encoder.choices
    return encoder if isinstance(encoder, DiscreteActions) else None


def _leaf_encoder(space: Space) -> DiscreteActions | BoxActions:
    return BoxActions(space) if space["kind"] == "box" else DiscreteActions(space)


def _free_blocked_choices(legal: np.ndarray, groups: list[slice], must_act: bool) -> np.ndarray:
    """Allows, in place, every value of a choice that has no legal one, or refuses that choice if it must be made."""
    for number, group in enumerate(groups):
        has_legal = legal[:, group].any(1)
        if has_legal.all():
            continue
        if must_act:
            what = "action" if len(groups) == 1 else f"value of choice {number}"
            raise SpaceError(f"action mask allows no {what}. End the episode there, or allow one that does nothing")
        legal[~has_legal, group] = True
    return legal


def _nest(space: Space, values: Iterator[Any]) -> Any:
    """Takes one value for each leaf of the space, and nests them as it is."""
    if "spaces" not in space:
        return next(values)
    parts = [_nest(part, values) for part in space["spaces"]]
    return dict(zip(space["keys"], parts)) if space["kind"] == "dict" else tuple(parts)


def _flat(action: Any, size: int) -> np.ndarray:
    flat = np.asarray(action, np.float64).ravel()
    if len(flat) != size or not np.isfinite(flat).all():
        raise SpaceError(f"An action must be {size} finite number(s), but received {action!r:.80}.")
    return flat
