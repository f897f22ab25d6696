"""Clipping and scaling of rewards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.spaces.moments import NORMALIZED_LIMIT, Moments
from rlkit.spaces.observations import Arrays
from rlkit.spaces.settings import RewardSettings
from rlkit.spaces.value_range import ValueRange

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

_LOADED_SAMPLES = 10_000  # how much the reward scale of loaded weights counts for


class RewardNormalizer:
    """The reward normaliser clips rewards to their sign, and divides them by the deviation of the discounted return.

    Attributes:
        moments: The running moments of the discounted return, or None before the first rollout. Under
            `bound_returns`, their range holds the values too.
        value_range: What finds those values.
        returns: For each worker, the discounted return so far in each of its environments.
        factor: What rewards are now multiplied by.
        loaded: The arguments of `keep`, if that was called.
    """

    def __init__(self, settings: RewardSettings) -> None:
        self.moments: Moments | None = None
        self.returns: Arrays = {}
        self.value_range = ValueRange(settings.gamma)
        self.factor = 1.0
        self.loaded: dict[str, Any] | None = None
        self._scales, self._clips, self._gamma = settings.normalize_reward, settings.clip_reward, settings.gamma
        self._bound: float | None = None

    def bound_returns(self, bound: float) -> None:
        """Scales rewards from now on, and further where a value, bootstrapped or not, would exceed ± `bound`."""
        self._scales, self._bound = True, bound

    def keep(self, factor: float, frozen: bool) -> None:
        """Starts from the `factor` that loaded values learnt with, whatever the settings say.

        It adapts slowly if rewards were and are normalised, unless those values are `frozen`. A bound always holds.
        """
        self.loaded, self.factor = {"factor": factor, "frozen": frozen}, factor
        if not self._bound and (frozen or factor == 1):
            self._scales = False

    def clip(self, rewards: np.ndarray) -> np.ndarray:
        """Returns the signs of the rewards under `clip_reward`, and otherwise the rewards."""
        return np.sign(rewards) if self._clips else rewards

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        """Returns clipped rewards, or sums of them, in the units that are learnt in."""
        if self.factor == 1:
            return rewards
        return np.minimum(np.maximum(rewards * self.factor, -NORMALIZED_LIMIT), NORMALIZED_LIMIT)

    def measure(self, rollout: Rollout) -> Moments | None:
        """Returns the moments of the discounted returns in a rollout, or None if there is nothing to measure."""
        if not self._scales:
            return None
        returns = self._discounted_returns(rollout)[rollout.record["valid"]]
        values = self.value_range.measure(rollout, self.clip(rollout.record["reward"])) if self._bound else ()
        extremes = np.append(returns, values)
        return Moments.of(returns, extremes.min(), extremes.max()) if returns.size else None

    def make_room(self, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """Widens the range of values for transitions that no episode had, as if each were repeated for ever."""
        if self._bound and (seen := self.moments):
            values = rewards / np.where(discounts < 1, 1 - discounts, 1)
            self.moments = seen._replace(
                low=min(seen.low, float(values.min())), high=max(seen.high, float(values.max()))
            )
            self._rescale(self.moments)

    def go_by(self, moments: Moments) -> None:
        """Takes the running `moments` of what `measure` gave, and brings the factor up to date."""
        self.moments = moments
        if self._scales:
            self._rescale(moments)

    def _rescale(self, seen: Moments) -> None:
        if self._bound:
            spread = max(np.sqrt(seen.variance), max(-seen.low, seen.high) / self._bound)
            spread = max(spread, 1 / self.loaded["factor"]) if self.loaded else spread
            self.factor = float(1 / spread) if spread else 1.0
        elif self.loaded:
            squares = seen.squares + _LOADED_SAMPLES / self.loaded["factor"] ** 2
            self.factor = float(np.sqrt((seen.samples + _LOADED_SAMPLES) / squares))
        else:
            self.factor = float(1 / np.sqrt(seen.variance + 1e-8))

    def _discounted_returns(self, rollout: Rollout) -> np.ndarray:
        """Returns the discounted sum [T, N] of each episode's rewards up to each step."""
        record, worker = rollout.record, str(rollout.worker)
        returns = self.clip(record["reward"]).astype(np.float64)
        carries = np.float32(self._gamma) * ~(record["is_terminal"] | record["is_last"])
        carried = 0.0 if record["is_first"][0].all() else self.returns.get(worker, 0.0)
        for row, carry in zip(returns, carries):
            row += carried
            carried = row * carry
        self.returns[worker] = np.asarray(carried)
        return returns
