"""The interface behind which each kind of environment is made."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import gymnasium as gym

from rlkit.envs import inspection
from rlkit.envs.batch import EnvBatch
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

Wrapper = Callable[[Any], Any]


@dataclass(frozen=True)
class CopyOptions:
    """Everything that is done to each copy of an environment."""

    wrapping: Wrapping
    wrappers: tuple[Wrapper, ...] = ()  # those that `wrapping.wrappers` names
    train_wrappers: tuple[Wrapper, ...] = ()
    for_training: bool = False
    cap: int | None = None  # the agent's steps after which an episode is truncated
    has_other_copies: bool = False  # whether another batch of the same environment runs at the same time
    cap_is_fallback: bool = False  # whether it applies only to copies that have no time limit
    agents: tuple[str, ...] = ()  # the order of a team in which a policy has learnt their `agent_id`

    @property
    def global_state(self) -> bool:
        """Whether observations hold a team's global state, which only training reads."""
        return self.wrapping.global_state and self.for_training

    def refuse_team_settings(self, name: str) -> None:
        """Raises an error if a setting for teams is on. `name` is that of an environment with a single agent."""
        if self.wrapping.agent_id or self.global_state or self.wrapping.competitive:
            raise EnvError(
                f"agent_id, global_state and competitive are for PettingZoo environments, and {name} is none. "
                "Turn them off."
            )


class Traits(NamedTuple):
    """What is known about an environment only once it is made."""

    stacked: bool = False  # whether it stacks frames, by rlkit's setting or by the user's own wrapper
    agents: tuple[str, ...] = ()  # the possible agents of a team
    refusals: tuple[str, ...] = ()  # why no run should start with its wrappers, each with the remedy
    cap: int | None = None  # the cap that applies to it
    game: Literal["turn_based", "simultaneous"] | None = None  # if a row plays one seat, and an opponent the others


def statistics_refusals(env: Any) -> tuple[str, ...]:
    """Returns a refusal for each wrapper with running statistics, in a single, a vector or a PettingZoo environment."""
    return tuple(
        f"{name} keeps running statistics, which start afresh in each copy and are not saved, so evaluations, a "
        f"resumed run and the saved policy would get other ones. Remove it, and use the setting {setting}. "
        "If they are fixed, or change nothing that the agent gets, set its update_running_mean to False."
        for name, setting in inspection.running_statistics(env).items()
    )


class EnvFactory(ABC):
    """A maker of copies and batches of one kind of environment.

    Args:
        name: What errors call the environment.
        options: What is done to each copy.
    """

    is_batched = False  # whether its batches are vector environments

    def __init__(self, name: str, options: CopyOptions) -> None:
        self.name = name
        self.options = options
        self.traits = Traits()
        self.fingerprint: str | None = None  # of the first copy, if the environment has no id

    @property
    def frames(self) -> int:
        """How many frames each observation stacks."""
        return self.options.wrapping.frame_stack or 1

    @property
    def cap(self) -> int | None:
        """The cap that applies to its copies, which is known once one is made."""
        return self.traits.cap

    @property
    @abstractmethod
    def time_limited(self) -> bool:
        """Whether every episode is known to end."""

    @abstractmethod
    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """Makes one wrapped copy. That of a team is a `TeamAsEnv`."""

    @abstractmethod
    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        """Makes a batch. The arguments are those of `EnvSource.make_batch`."""

    def with_options(self, options: CopyOptions) -> Self:
        """Returns a factory of the same environment with other options."""
        factory = copy.copy(self)
        factory.options = options
        return factory
