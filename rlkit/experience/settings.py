"""The settings of experience replay."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from rlkit.config.fields import setting
from rlkit.config.groups import Group
from rlkit.config.schedules import Schedule

GoalStrategy = Literal["future", "final", "episode"]


@dataclass(frozen=True)
class ReplaySettings(Group):
    """The replay buffer, and how often it is learnt from."""

    replay_size: int = setting(1_000_000, "The capacity of the replay buffer, in transitions.", low=1, high=10**10)
    warmup: int = setting(1000, "Steps of random actions before learning starts.", low=0)
    batch_size: int = setting(64, "Transitions in the minibatch of one gradient update.", low=1, high=2**20)
    update_every: int = setting(32, "Environment steps between bursts of gradient updates.", low=1, high=10**7)
    updates: int = setting(
        16, "Gradient updates in each burst. The replay ratio (UTD) is updates / update_every.", low=1, high=10**5
    )
    n_step: int = setting(1, "The n of n-step returns: steps of reward in each TD target.", low=1, high=10_000)
    n_step_schedule: Schedule | None = setting(
        None,
        "A schedule in place of n_step, which starts again at each reset.",
        low=1,
        high=10_000,
        replaces="n_step",
        means=attrgetter("final"),
    )
    gamma_schedule: Schedule | None = setting(
        None,
        "A schedule in place of gamma in TD targets, which starts again at each reset.",
        low=0,
        high=1,
        replaces="gamma",
        means=attrgetter("final"),
    )
    random_shift: int = setting(0, "Augmentation: shift each replayed image by up to so many pixels.", low=0, high=100)
    prioritized: bool = setting(False, "Prioritized experience replay (PER): sample by the size of the TD error.")
    priority_alpha: float = setting(0.6, "PER's α, the exponent of the TD error; 0 is uniform.", low=0, high=1)
    priority_beta: Schedule = setting(
        "linear:0.4,1,100%", "PER's β, the exponent of the importance-sampling weights.", low=0, high=1
    )


@dataclass(frozen=True)
class MemorySettings(Group):
    """A recurrent policy with sequence replay."""

    memory: Literal["gru"] | None = setting(None, "A recurrent policy: end the torso in a GRU, and replay sequences.")
    memory_size: int = setting(128, "The GRU's hidden size.", low=1)
    sequence_length: int = setting(
        8, "With memory, steps in each replayed sequence. A batch holds batch_size / this of them.", low=1, high=10_000
    )
    burn_in: int = setting(
        8, "With memory, steps before each sequence that only refresh the stored state.", low=0, high=10_000
    )


@dataclass(frozen=True)
class HindsightSettings(Group):
    """Hindsight experience replay."""

    her: bool = setting(False, "Hindsight experience replay (HER), for environments with goals and compute_reward.")
    her_goals: GoalStrategy = setting(
        "future", "HER's new goal: one achieved later in the episode, at its end, or anywhere in it."
    )
    her_fraction: float = setting(0.8, "The fraction of each batch that HER relabels.", low=0, high=1)
    her_optional: bool = setting(
        False,
        "Whether auto chose HER, which is then dropped if real rewards show that it cannot be right.",
        listed=False,
    )
