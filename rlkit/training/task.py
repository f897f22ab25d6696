"""What `auto` knows of a task without taking a step."""

from __future__ import annotations

import contextlib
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
        has_global_state: Whether it is a team with a centralised critic.
        has_goals: Whether its observations have goals.
        against_hindsight: Why hindsight replay cannot serve those, if it cannot.
    """

    source: EnvSource
    encoder: Encoder
    actions: Space
    limit: int | None
    has_global_state: bool
    has_goals: bool
    against_hindsight: str | None

    @classmethod
    def of(cls, source: EnvSource, seed: int, seeing: ObservationSettings) -> Task:
        """Makes one copy of the environment, and looks at it."""
        layout = "stacked" if source.frames > 1 and seeing.image_layout == "auto" else seeing.image_layout
        with contextlib.closing(source.make_batch(1, derive_seed(seed, 0, 0, 0, 0))) as envs:
            encoder = Encoder(spaces.describe(envs.observation_space), seeing.obs_keys, layout)
            has_goals, obstacle = not missing_goals(encoder), None
            try:
                if has_goals:
                    find_goal_env(envs, encoder, source.wrapping)
            except Error as error:
                obstacle = str(error).rstrip(".")
            actions, limit = spaces.describe(envs.action_space), time_limit(source, envs)
            return cls(source, encoder, actions, limit, envs.gives_global_state, has_goals, obstacle)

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
