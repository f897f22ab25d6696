"""What `auto` knows of a task without taking a step."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import NamedTuple

from rlkit.envs import inspection, spaces
from rlkit.envs.batch import EnvBatch, derive_seed
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.source import EnvSource
from rlkit.envs.team_batch import as_users_env
from rlkit.errors import Error
from rlkit.spaces.actions import BoxActions
from rlkit.spaces.goals import missing_goals
from rlkit.spaces.observations import Encoder, Space
from rlkit.spaces.settings import ObservationSettings
from rlkit.training.goal_env import find_goal_env


class Task(NamedTuple):
    """A task is an environment as `auto` sees it. An id plays no part, beyond whether it is an Atari game.

    Attributes:
        source: The environment.
        encoder: The encoder of its observations.
        actions: Its action space.
        limit: Its declared time limit, if it has one.
        has_critic_input: Whether its critic is to read more than its policy, such as a team's global state.
        has_goals: Whether its observations have goals.
        against_hindsight: Why hindsight replay cannot serve those, if it cannot.
    """

    source: EnvSource
    encoder: Encoder
    actions: Space
    limit: int | None
    has_critic_input: bool
    has_goals: bool
    against_hindsight: str | None

    @classmethod
    def of(cls, source: EnvSource, seed: int, seeing: ObservationSettings) -> Task:
        """Makes one copy of the environment, and looks at it."""
        if source.frames > 1 and seeing.image_layout == "auto":
            seeing = dataclasses.replace(seeing, image_layout="stacked")
        with contextlib.closing(source.make_batch(1, derive_seed(seed, 0, 0, 0, 0))) as envs:
            encoder = Encoder(spaces.describe(envs.observation_space), seeing)
            has_goals, obstacle = not missing_goals(encoder), None
            try:
                if has_goals:
                    find_goal_env(envs, encoder, source.wrapping)
            except Error as error:
                obstacle = str(error).rstrip(".")
            actions, limit = spaces.describe(envs.action_space), time_limit(source, envs)
            has_critic_input = envs.gives_global_state or bool(seeing.critic_keys)
            return cls(source, encoder, actions, limit, has_critic_input, has_goals, obstacle)

    @property
    def has_bounded_box(self) -> bool:
        """Whether its actions are continuous, and all have both bounds."""
        return self.actions["kind"] == "box" and bool(BoxActions(self.actions).bounded.all())


def time_limit(source: EnvSource, envs: EnvBatch) -> int | None:
    """Returns the declared limit of an episode, in the agent's steps."""
    env = envs.envs[0] if isinstance(envs, SequentialBatch) else source.vector
    limit = source.wrapping.max_episode_steps if env is None else inspection.time_limit(env)
    if source.agents and envs.envs and (own := inspection.max_cycles(as_users_env(envs.envs[0]))):
        limit = min(limit or own, own)
    return limit and math.ceil(limit / source.wrapping.action_repeat)
