"""Normalisation of observations and rewards by their running statistics.

Measuring a rollout is apart from merging the result, so that a worker can measure and the learner can merge.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.spaces.forgetting import ForgettingMoments
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.moments import Moments
from rlkit.spaces.observations import Arrays, Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

_PIXEL_SPAN = 6  # the most units between a channel's lowest and highest value, however sparse its changes are
_MEASURED_VALUES = 2**18  # of a rollout's images; neighbouring frames are alike, so some will do
_NARROW = 32  # NumPy reduces fewer columns than this far faster if each lies in one piece
_RETURN = "return"


class ObservationNormalizer:
    """The observation normaliser standardises the inputs that come from Box spaces.

    No constant enters an input's scale, so what a network reads does not depend on the unit or the offset.

    Attributes:
        moments: The running moments of each normalised input.
        fixed_scales: The images whose scale does not follow their variance. Each has a `gain` on pixels in [0, 1],
            and the `limit` at which the result is clipped.
        loaded: The arguments of `keep`, if that was called.
    """

    def __init__(self, encoder: Encoder, settings: ObservationSettings) -> None:
        self.moments: dict[str, Moments] = {}
        self.fixed_scales: dict[str, dict[str, float]] = {}
        self.loaded: dict[str, Any] | None = None
        self._every_input = {name: spec for name, spec in encoder.inputs.items() if name != "index"}
        self._inputs = dict(self._every_input) if settings.normalize_obs else {}  # those that are measured
        self._span = settings.obs_span
        self._boxes = {name: _box_columns(encoder, name) for name, x in self._every_input.items() if not x.is_image}
        self._images = {leaf.input: leaf for leaf in encoder.leaves if leaf.layout}
        self._one_unit = {name for name, leaf in self._images.items() if _has_one_unit(leaf)}
        self._pooled: tuple[slice, slice] | None = None

    def pool(self, these: slice, those: slice) -> None:
        """Gives two runs of the vector's columns the same statistics: those of both together."""
        self._pooled = (these, those)

    def measure(self, rollout: Rollout) -> dict[str, Moments]:
        """Returns the moments of each normalised input in a rollout's valid steps."""
        moments, valid = {}, rollout.valid
        if not valid.any():
            return {}
        for name, spec in self._inputs.items():
            values = rollout.record[f"obs/{name}"]
            if not valid.all():
                values = values.reshape(-1, 1, *values.shape[2:]).compress(valid.ravel(), 0)
            if spec.is_set:
                values = values[values[..., -1] > 0]
            if values.size:
                moments[name] = _measure_image(values) if spec.is_image else self._measure_vector(name, values)
        return moments

    def statistics(self) -> Arrays:
        """Returns `NAME/shift` and `NAME/scale` for each normalised input, in the shape that networks read."""
        result = {}
        for name, spec in self._inputs.items():
            moments = self.moments.get(name)
            shape = spec.shape[1:] if spec.is_set else spec.shape
            shift = np.zeros(shape) if moments is None else moments.mean
            scale = np.full(shape, spec.scale) if moments is None else self._scale(name, moments)
            if spec.is_image:
                shift, scale = shift.transpose(1, 2, 0), np.broadcast_to(scale, spec.shape).transpose(1, 2, 0)
            else:
                shift, scale = shift * self._boxes[name], np.where(self._boxes[name], scale, 1.0)
            result[f"{name}/shift"] = shift.astype(np.float32, order="C")
            result[f"{name}/scale"] = scale.astype(np.float32, order="C")
            if name in self.fixed_scales:
                result[f"{name}/limit"] = np.array(self.fixed_scales[name]["limit"], np.float32)
        return self._with_loaded(result)

    def keep(self, statistics: Arrays, frozen: bool) -> None:
        """Goes by the `statistics` that loaded weights learnt with, whatever the settings say.

        Args:
            statistics: As `statistics` gives them. With none, every input stays raw.
            frozen: Whether those weights are frozen. If not, an element that they never saw vary is still measured.
        """
        self.loaded = {"statistics": statistics, "frozen": frozen}
        for name, spec in self._every_input.items():
            scale = statistics.get(f"{name}/scale")
            if scale is not None and not scale.all() and not frozen:
                self._inputs[name] = spec
            elif scale is not None or not statistics:
                self._inputs.pop(name, None)

    def _with_loaded(self, running: Arrays) -> Arrays:
        loaded = self.loaded["statistics"] if self.loaded else {}
        statistics = running | loaded
        for name in self.moments.keys() & self._inputs.keys():  # a worker may measure more than is used
            if (scale := loaded.get(f"{name}/scale")) is not None:
                for key in (f"{name}/shift", f"{name}/scale"):
                    statistics[key] = np.where(scale == 0, running[key], loaded[key])
        return statistics

    def _measure_vector(self, name: str, values: np.ndarray) -> Moments:
        rows = values.reshape(-1, values.shape[-1])
        if self._pooled and name == "vector":
            these, those = self._pooled
            swapped = rows.copy()
            swapped[:, these], swapped[:, those] = rows[:, those], rows[:, these]
            rows = np.concatenate([rows, swapped])
        if rows.shape[1] < _NARROW:
            rows = np.asfortranarray(rows)
        if self._span:
            return Moments.of(rows, rows.min(0).astype(float), rows.max(0).astype(float))
        return Moments.of(rows)

    def _scale(self, name: str, moments: Moments) -> Any:
        """Returns 1 over the standard deviation, and 0 for what has never varied."""
        if name in self.fixed_scales:
            return self._inputs[name].scale * self.fixed_scales[name]["gain"]
        if self._span and (name == "vector" or self._inputs[name].is_set):
            return _inverse(np.maximum(np.sqrt(moments.variance), (moments.high - moments.low) / self._span))
        if name not in self._one_unit:
            return _inverse(np.sqrt(moments.variance))
        # The pixels of a channel share one scale, and so do its copies in a stack of frames.
        channels, frames = self._inputs[name].shape[0], self._images[name].frames
        low, high = (np.broadcast_to(x, channels).reshape(frames, -1) for x in (moments.low, moments.high))
        variance = moments.variance.mean((1, 2)).reshape(frames, -1).mean(0)
        spread = np.maximum(np.sqrt(variance), (high.max(0) - low.min(0)) / _PIXEL_SPAN)
        return np.tile(_inverse(spread), frames)[:, None, None]


class Normalizer:
    """An agent's normaliser has a part for `observations` and a part for `rewards`.

    An experience source gives the rewards that are to be learnt from as `scale(clip(rewards))`. One that `forgets`
    goes by `ForgettingMoments`.
    """

    def __init__(self, observations: ObservationNormalizer, rewards: RewardNormalizer, forgets: bool = False) -> None:
        self.observations, self.rewards = observations, rewards
        self._forgetting = ForgettingMoments() if forgets else None
        self.clip, self.scale, self.bound_returns = rewards.clip, rewards.scale, rewards.bound_returns

    def measure(self, rollout: Rollout) -> dict[str, Moments]:
        """Returns the moments of a rollout's observations and returns, for `merge`."""
        moments = self.observations.measure(rollout)
        if (of_returns := self.rewards.measure(rollout)) is not None:
            moments[_RETURN] = of_returns
        return moments

    def merge(self, moments: dict[str, Moments]) -> None:
        """Takes in what `measure` gave, here or in a worker."""
        seen = self._moments()
        for name, new in moments.items():
            if self._forgetting:
                self._go_by(name, self._forgetting.add(name, new))
            else:
                self._go_by(name, seen[name].merge(new) if name in seen else new)

    def get_state(self) -> dict[str, Any]:
        forgetting = self._forgetting
        return {
            "moments": _to_state(self._moments()),
            "forgetting": forgetting and [_to_state(forgetting.overall), _to_state(forgetting.recent)],
            "fixed_scales": self.observations.fixed_scales,
            "returns": self.rewards.returns,
            "episodes": self.rewards.value_range.get_state(),
            "loaded": {"observations": self.observations.loaded, "rewards": self.rewards.loaded},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.observations.moments, self.observations.fixed_scales = {}, state["fixed_scales"]
        self.rewards.moments, self.rewards.returns = None, state["returns"]
        self.rewards.value_range.set_state(state["episodes"])
        if loaded := state["loaded"]["observations"]:
            self.observations.keep(**loaded)
        if loaded := state["loaded"]["rewards"]:
            self.rewards.keep(**loaded)
        for name, moments in _from_state(state["moments"]).items():
            self._go_by(name, moments)
        if self._forgetting:
            stored = state["forgetting"] or [state["moments"]] * 2  # the user may have turned it on since
            self._forgetting.overall, self._forgetting.recent = map(_from_state, stored)

    def _moments(self) -> dict[str, Moments]:
        return self.observations.moments | ({_RETURN: self.rewards.moments} if self.rewards.moments else {})

    def _go_by(self, name: str, moments: Moments) -> None:
        if name == _RETURN:
            self.rewards.go_by(moments)
        else:
            self.observations.moments[name] = moments


def _to_state(moments: dict[str, Moments]) -> dict[str, list[Any]]:
    return {name: [x.samples, *map(np.asarray, x[1:])] for name, x in moments.items()}


def _from_state(state: dict[str, list[Any]]) -> dict[str, Moments]:
    return {name: Moments(*values) for name, values in state.items()}


def _measure_image(values: np.ndarray) -> Moments:
    """Returns each pixel's moments and each channel's range, from images [T, N, channels, height, width]."""
    shape = values.shape[2:]
    every = values.reshape(-1, *shape)
    some = values[:: values.size // _MEASURED_VALUES + 1].reshape(-1, *shape)
    return Moments.of(some, every.min(0).astype(float).min((1, 2)), every.max(0).astype(float).max((1, 2)))


def _box_columns(encoder: Encoder, name: str) -> np.ndarray:
    """Returns which columns of a vector come from a Box, and so are normalised."""
    leaves = [leaf for leaf in encoder.leaves if leaf.input == name]
    if leaves[0].rows:
        return leaves[0].rows.is_box
    return np.array([leaf.space["kind"] == "box" for leaf in leaves for _ in range(leaf.width)])


def _has_one_unit(leaf: Leaf) -> bool:
    """Says whether all elements have the same finite bounds, as pixels and codes do and a table's columns do not."""
    bounds = np.array([*leaf.space["low"], *leaf.space["high"]], float)
    return len(bounds) == 2 and bool(np.abs(bounds).max() < (1e30 if "float" in leaf.space["dtype"] else 2**31 - 1))


def _inverse(x: np.ndarray) -> np.ndarray:
    return np.divide(1, x, out=np.zeros(x.shape), where=x > np.finfo(np.float32).tiny)
