"""Running statistics of observations and rewards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.spaces.observations import Arrays, Encoder

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

NORMALIZED_LIMIT = 10.0  # normalised inputs are clipped to this many standard deviations
_PIXEL_GAIN = 255 / 32  # centred pixels are mostly near 0, so 32 grey levels count as one unit
_RETURN = "return"


class Moments(NamedTuple):
    samples: int
    mean: Any
    squares: Any  # the sum of squared distances from the mean; None for images, which are only centred

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        rows = rows.astype(np.float64)
        mean = rows.sum(0) / len(rows)
        return cls(len(rows), mean, np.square(rows - mean).sum(0))

    def merge(self, other: Moments) -> Moments:
        """Chan, Golub and LeVeque's update for two sets of samples."""
        samples, gap = self.samples + other.samples, other.mean - self.mean
        share = other.samples / samples
        if self.squares is None:
            return Moments(samples, self.mean + gap * share, None)
        squares = self.squares + other.squares + gap**2 * (self.samples * share)
        return Moments(samples, self.mean + gap * share, squares)

    @property
    def scale(self) -> Any:
        return 1 / np.sqrt(self.squares / self.samples + 1e-8)


class Normalizer:
    """Standardises Box vectors, centres each pixel, and divides rewards by the deviation of the return.

    Measuring is apart from merging, so that a worker can measure and the learner can merge.
    """

    def __init__(self, encoder: Encoder, observations: bool, rewards: bool, clip: bool, gamma: float) -> None:
        self._inputs = {k: v for k, v in encoder.inputs.items() if observations and k != "index"}
        self._rewards, self._clip, self._gamma = rewards, clip, gamma
        leaves = [leaf for leaf in encoder.leaves if leaf.input == "vector"]
        self._boxes = np.array([leaf.space["kind"] == "box" for leaf in leaves for _ in range(leaf.width)])
        self._moments: dict[str, Moments] = {}
        self._returns: Arrays = {}  # the discounted return so far in each environment, by source
        self.reward_scale = 1.0

    def measure(self, rollout: Rollout) -> dict[str, Moments]:
        moments = {}
        for name, spec in self._inputs.items():
            rows = rollout.observations[name]
            if spec.is_image:  # neighbouring frames are alike, so one per environment will do
                moments[name] = Moments(rows.shape[1], rows[0].mean(0, dtype=np.float32), None)
            else:
                moments[name] = Moments.of(rows[:-1].reshape(-1, *spec.shape))
        if self._rewards:
            returns = self._discounted(rollout)
            if rollout.steps:
                moments[_RETURN] = Moments.of(returns.ravel() if rollout.valid is None else returns[rollout.valid])
        return moments

    def merge(self, moments: dict[str, Moments]) -> None:
        for name, new in moments.items():
            self._moments[name] = self._moments[name].merge(new) if name in self._moments else new
        if _RETURN in moments:
            self.reward_scale = float(self._moments[_RETURN].scale)

    def statistics(self) -> Arrays:
        """The shift and scale of each normalised input, as `Model.statistics` holds them."""
        result = {}
        for name, spec in self._inputs.items():
            mean = self._moments[name].mean if name in self._moments else np.zeros(spec.shape)
            if spec.is_image:
                shift, scale = mean.transpose(1, 2, 0), np.array([spec.scale * _PIXEL_GAIN])
            else:
                scale = self._moments[name].scale if name in self._moments else np.ones(spec.shape)
                shift, scale = mean * self._boxes, np.where(self._boxes, scale, 1.0)
            result[f"{name}/shift"] = shift.astype(np.float32, order="C")
            result[f"{name}/scale"] = scale.astype(np.float32)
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
            if f"{name}/shift" in statistics:
                shift, scale = statistics[f"{name}/shift"], statistics[f"{name}/scale"].astype(np.float64)
                if spec.is_image:
                    self._moments[name] = Moments(samples, shift.transpose(2, 0, 1).copy(), None)
                else:
                    squares = np.maximum(scale**-2 - 1e-8, 0) * samples
                    self._moments[name] = Moments(samples, shift.astype(np.float64), squares)

    def get_state(self) -> dict[str, Any]:
        return {
            "moments": {name: list(moments) for name, moments in self._moments.items()},
            "returns": self._returns,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments, self._returns = {}, state["returns"]
        self.merge({name: Moments(*moments) for name, moments in state["moments"].items()})

    def _discounted(self, rollout: Rollout) -> np.ndarray:
        returns = self.clip(rollout.rewards).astype(np.float64)
        carries = self._gamma * rollout.discounts * ~rollout.resets
        carried = self._returns.get(str(rollout.source), 0.0) if rollout.continues else 0.0
        for row, carry in zip(returns, carries):
            row += carried
            carried = row * carry
        self._returns[str(rollout.source)] = np.asarray(carried)
        return returns
