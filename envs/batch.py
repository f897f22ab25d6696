"""The one interface through which rlkit steps several environments at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

Seeding = Literal["auto", "episode", "once", "never"]  # which resets get a seed
ONE_COPY = (
    "If only one copy of this environment can exist at a time, train with num_envs=1, workers=1 and eval_every=0, "
    "and evaluate with num_envs=1. See docs/real-devices.md."
)


class End(NamedTuple):
    """Something that ended in one environment during a step.

    `terminated` and `truncated` end an episode; with both flags set, the kind is `terminated`.
    `life` is a lost life in a game that goes on. `reset` marks a step that a vector environment
    spent on resetting, or for which an agent of a team was absent, which is no transition at all.
    """

    env: int
    kind: Literal["terminated", "truncated", "life", "reset"]
    observation: Any = None  # the true last observation of an episode
    mask: Any = None  # the action mask that goes with it
    info: dict[str, Any] | None = None  # the info of an episode's last step


class TeamEpisode(NamedTuple):
    """An episode of a multi-agent environment, which ends when its last agent leaves."""

    env: int  # the copy, and not a row
    score: float  # the mean return of the agents that took part
    length: int  # in steps of the environment
    infos: list[dict[str, Any]]  # of each agent's last step


class Step(NamedTuple):
    """What to act on next, and what the last actions led to. Valid until the next step."""

    observations: Sequence[Any] | np.ndarray  # one each; a new episode's first where one ended
    rewards: Sequence[Any] | np.ndarray  # raw: never clipped or scaled
    masks: Sequence[Any] | None  # the action mask of each, where the environment has masks
    ends: list[End]
    team_episodes: list[TeamEpisode] | None = None  # only for teams, whose `ends` are those of single agents


class EnvBatch(ABC):
    """Environments that step together and start their next episodes by themselves."""

    name: str
    num_envs: int
    observation_space: gym.Space[Any]  # of one environment
    action_space: gym.Space[Any]
    gives_global_state = False  # whether observations hold a team's

    @abstractmethod
    def reset(self) -> Step:
        """Starts a new episode in every environment."""

    @abstractmethod
    def step(self, actions: Sequence[Any] | np.ndarray) -> Step:
        """Takes one action, a member of the action space, in each environment."""

    @abstractmethod
    def close(self) -> None:
        """Releases the environments that this batch made."""

    def get_state(self) -> dict[str, Any]:
        """Plain data and arrays from which `rebuild` can return to this moment."""
        return {}

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        """Returns to the moment of `get_state`, or gives None if that cannot be done."""
        return None


def derive_seed(*keys: int) -> int:
    """A seed below 2**31 that is independent of the seed for any other sequence of keys."""
    # The length is a key too, since SeedSequence ignores trailing zeros.
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 1)
