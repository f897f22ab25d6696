"""Normalisation of observations and rewards by their running statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.spaces.observations import Arrays, Encoder, Leaf

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

NORMALIZED_LIMIT = 10.0  # normalised inputs are clipped to this many standard deviations

_PIXEL_SPAN = 6  # the most units between a channel's lowest and highest value, however sparse its changes are
_FIXED_PIXEL_GAIN = 255 / 32  # in revision 1, 32 grey levels count as one unit
_MEASURED_VALUES = 2**18  # of a rollout's images; neighbouring frames are alike, so some will do
_RETURN = "return"


class Moments(NamedTuple):
    """The running mean and variance of each element, and for an image the range of each channel."""

    samples: int
    mean: Any
    squares: Any  # the sum of squared distances from the mean; None for images in revision 1
    low: Any = np.inf
    high: Any = -np.inf

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        rows = rows.astype(np.float32 if rows.dtype == np.uint8 else np.float64)
        mean = rows.sum(0) / len(rows)
        rows -= mean
        return cls(len(rows), mean.astype(np.float64), np.square(rows, out=rows).sum(0).astype(np.float64))

    def merge(self, other: Moments) -> Moments:
        """Chan, Golub and LeVeque's update for two sets of samples."""
        samples, gap = self.samples + other.samples, other.mean - self.mean
        fraction = other.samples / samples
        if self.squares is None or other.squares is None:
            return Moments(samples, self.mean + gap * fraction, None)
        squares = self.squares + other.squares + gap**2 * (self.samples * fraction)
        extremes = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(samples, self.mean + gap * fraction, squares, *extremes)

    @property
    def variance(self) -> Any:
        return self.squares / self.samples


class Normalizer:
    """Standardises Box observations, and divides rewards by the standard deviation of the discounted return.

    No constant enters an observation's scale, so what a network reads does not depend on the unit or the offset.
    Measuring is apart from merging, so that a worker can measure and the learner can merge.
    """

    def __init__(
        self,
        encoder: Encoder,
        observations: bool,
        rewards: bool,
        clip: bool,
        gamma: float,
        revision: int = 2,
        span: float | None = None,
    ) -> None:
        self._inputs = {k: v for k, v in encoder.inputs.items() if observations and k != "index"}
        self._rewards, self._clip, self._gamma, self.revision = rewards, clip, gamma, revision
        self._span = span  # the most units between a vector element's lowest and highest value
        self._boxes = {name: _box_columns(encoder, name) for name, spec in self._inputs.items() if not spec.is_image}
        self._images = {leaf.input: leaf for leaf in encoder.leaves if leaf.layout}
        self._one_unit = {name for name, leaf in self._images.items() if _has_one_unit(leaf)}
        self._moments: dict[str, Moments] = {}
        self._returns: Arrays = {}  # the discounted return so far in each environment, by source
        self.reward_scale = 1.0
        self._return_bound: float | None = None
        self._pooled: tuple[slice, ...] = ()

    def bound_returns(self, bound: float) -> None:
        """Scales rewards from now on, and further where a discounted return seen so far would exceed ± `bound`."""
        self._rewards, self._return_bound = True, bound

    def pool(self, these: slice, those: slice) -> None:
        """Gives two runs of the vector's columns the same statistics: those of both together."""
        self._pooled = (these, those)

    def measure(self, rollout: Rollout) -> dict[str, Moments]:
        moments = {}
        for name, spec in self._inputs.items():
            rows = rollout.observations[name][:-1]
            if not spec.is_image:
                rows = rows.reshape(-1, *spec.shape)
                if self._pooled and name == "vector":
                    these, those = self._pooled
                    swapped = rows.copy()
                    swapped[:, these], swapped[:, those] = rows[:, those], rows[:, these]
                    rows = np.concatenate([rows, swapped])
                moments[name] = Moments.of(rows)
                if self._span:
                    moments[name] = moments[name]._replace(
                        low=rows.min(0).astype(float), high=rows.max(0).astype(float)
                    )
            elif self.revision == 1:
                moments[name] = Moments(rows.shape[1], rows[0].mean(0, dtype=np.float32), None)
            else:
                some = rows[:: rows.size // _MEASURED_VALUES + 1].reshape(-1, *spec.shape)
                low, high = (x.reduce(rows.reshape(-1, *spec.shape)).astype(float) for x in (np.minimum, np.maximum))
                moments[name] = Moments.of(some)._replace(low=low.min((1, 2)), high=high.max((1, 2)))
        if self._rewards:
            returns = self._discounted(rollout)
            if rollout.steps:
                returns = returns.ravel() if rollout.valid is None else returns[rollout.valid]
                moments[_RETURN] = Moments.of(returns)._replace(low=returns.min(), high=returns.max())
        return moments

    def merge(self, moments: dict[str, Moments]) -> None:
        for name, new in moments.items():
            self._moments[name] = self._moments[name].merge(new) if name in self._moments else new
        if _RETURN in moments and self._return_bound:
            seen = self._moments[_RETURN]
            spread = max(np.sqrt(seen.variance), max(-seen.low, seen.high) / self._return_bound)
            self.reward_scale = float(1 / spread) if spread else 1.0
        elif _RETURN in moments:
            self.reward_scale = float(1 / np.sqrt(self._moments[_RETURN].variance + 1e-8))

    def statistics(self) -> Arrays:
        """The shift and scale of each normalised input, as `Model.statistics` holds them."""
        result = {}
        for name, spec in self._inputs.items():
            moments = self._moments.get(name)
            shift = np.zeros(spec.shape) if moments is None else moments.mean
            scale = np.full(spec.shape, spec.scale) if moments is None else self._scale(name, moments)
            if not spec.is_image:
                shift, scale = shift * self._boxes[name], np.where(self._boxes[name], scale, 1.0)
            elif self.revision == 1:
                shift, scale = shift.transpose(1, 2, 0), np.array([spec.scale * _FIXED_PIXEL_GAIN])
            else:
                shift, scale = shift.transpose(1, 2, 0), np.broadcast_to(scale, spec.shape).transpose(1, 2, 0)
            result[f"{name}/shift"] = shift.astype(np.float32, order="C")
            result[f"{name}/scale"] = scale.astype(np.float32, order="C")
        return result

    def clip(self, rewards: np.ndarray) -> np.ndarray:
        return np.sign(rewards) if self._clip else rewards

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        if not self._rewards:
            return rewards
        return np.minimum(np.maximum(rewards * self.reward_scale, -NORMALIZED_LIMIT), NORMALIZED_LIMIT)

    def adopt(self, statistics: Arrays, samples: int) -> None:
        """Starts from a trained policy's statistics, as if they came from so many samples."""
        for name, spec in self._inputs.items():
            shift, scale = (statistics[f"{name}/{part}"].astype(np.float64) for part in ("shift", "scale"))
            variance = np.broadcast_to(_inverse(scale) ** 2, shift.shape)
            if spec.is_image:
                shift, variance = shift.transpose(2, 0, 1), variance.transpose(2, 0, 1)
            self._moments[name] = Moments(samples, shift, variance * samples)

    def get_state(self) -> dict[str, Any]:
        moments = {
            name: [x.samples, *(y if y is None else np.asarray(y) for y in x[1:])] for name, x in self._moments.items()
        }
        return {"moments": moments, "returns": self._returns}

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments, self._returns = {}, state["returns"]
        self.merge({name: Moments(*moments) for name, moments in state["moments"].items()})

    def _scale(self, name: str, moments: Moments) -> Any:
        """1 over the standard deviation, and 0 for what has never varied."""
        if moments.squares is None:
            return self._inputs[name].scale
        if self.revision == 1:
            return 1 / np.sqrt(moments.variance + 1e-8)
        if self._span and name == "vector":
            return _inverse(np.maximum(np.sqrt(moments.variance), (moments.high - moments.low) / self._span))
        if name not in self._one_unit:
            return _inverse(np.sqrt(moments.variance))
        # The pixels of a channel share one scale, and so do its copies in a stack of frames.
        shape, frames = self._inputs[name].shape, self._images[name].frames
        low, high = (np.broadcast_to(x, shape[:1]).reshape(frames, -1) for x in (moments.low, moments.high))
        variance = moments.variance.mean((1, 2)).reshape(frames, -1).mean(0)
        spread = np.maximum(np.sqrt(variance), (high.max(0) - low.min(0)) / _PIXEL_SPAN)
        return np.tile(_inverse(spread), frames)[:, None, None]

    def _discounted(self, rollout: Rollout) -> np.ndarray:
        returns = self.clip(rollout.rewards).astype(np.float64)
        carries = self._gamma * rollout.discounts * ~rollout.resets
        carried = self._returns.get(str(rollout.source), 0.0) if rollout.continues else 0.0
        for row, carry in zip(returns, carries):
            row += carried
            carried = row * carry
        self._returns[str(rollout.source)] = np.asarray(carried)
        return returns


def _box_columns(encoder: Encoder, name: str) -> np.ndarray:
    """Which columns of a vector come from a Box, and so are normalised."""
    leaves = [leaf for leaf in encoder.leaves if leaf.input == name]
    return np.array([leaf.space["kind"] == "box" for leaf in leaves for _ in range(leaf.width)])


def _has_one_unit(leaf: Leaf) -> bool:
    """Whether all elements have the same finite bounds, as pixels and codes do and a table's columns do not."""
    bounds = np.array([*leaf.space["low"], *leaf.space["high"]], float)
    return len(bounds) == 2 and bool(np.abs(bounds).max() < (1e30 if "float" in leaf.space["dtype"] else 2**31 - 1))


def _inverse(x: np.ndarray) -> np.ndarray:
    return np.divide(1, x, out=np.zeros(x.shape), where=x > np.finfo(np.float32).tiny)
