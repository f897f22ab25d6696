"""The settings that say how observations and rewards reach the networks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import setting
from rlkit.config.groups import Group

AtTimeLimit = Literal["bootstrap", "terminate", "auto"]


@dataclass(frozen=True)
class SetSettings(Group):
    """Observations that are sets."""

    sets: tuple[str, ...] = setting(
        (), "Padded tables whose rows are a set, and absent where all zero. A Sequence is always a set."
    )
    pick_from: str | None = setting(None, "The set whose row the Discrete action picks.")
    pick_by: Literal["index", "legal"] = setting(
        "index", "Whether row k is action k, or the k-th action that the environment's mask allows."
    )
    extra_actions: int | None = setting(
        None, "How many last actions pick no row. By default, those beyond a table's rows; for a Sequence, 0.", low=0
    )


@dataclass(frozen=True)
class Reading(SetSettings):
    """How an observation is read."""

    obs_keys: tuple[str, ...] = setting((), "The entries of a Dict observation to use. By default, all.")
    critic_keys: tuple[str, ...] = setting(
        (), "Entries of a Dict observation that only the critic reads: an asymmetric actor-critic."
    )
    image_layout: Literal["auto", "hwc", "chw", "stacked", "flat"] = setting(
        "auto", "Where an image's channels are; stacked has frames first; flat reads it as a vector."
    )
    obs_origin: dict[str, Any] = setting(
        {}, "By entry, what normalize_obs has found to subtract before the cast to float32.", listed=False
    )


@dataclass(frozen=True)
class ObservationSettings(Reading):
    """The normalisation of observations."""

    normalize_obs: bool = setting(False, "Standardise observations by their running mean and standard deviation.")
    obs_span: float | None = setting(
        6.0,
        "With normalize_obs, divide each input by at least its range / this, which tames a rare spike.",
        above=0,
    )
    forget_statistics: bool = setting(
        False, "Keep the scales of observations and rewards near those of recent steps, after a wild start."
    )


@dataclass(frozen=True)
class RewardSettings(Group):
    """Rewards."""

    gamma: float = setting(0.99, "The discount factor γ.", low=0, high=1)
    normalize_reward: bool = setting(False, "Divide rewards by the running standard deviation of the return.")
    clip_reward: bool = setting(False, "Reward clipping: learn from the sign of each reward.")
    at_time_limit: AtTimeLimit = setting(
        "bootstrap",
        "Whether a truncation bootstraps, or terminates. auto terminates if the observation tells the time.",
    )
