"""The one interface through which rlkit steps several environments at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from rlkit.envs.infos import Infos

Seeding = Literal["auto", "episode", "once", "never"]  # which resets get a seed
Actions = Any  # a list with a member of the action space for each row, or arrays [N, ...] that are nested as it is
ONE_COPY = (
    "If only one copy of this environment can exist at a time, train with num_envs=1, workers=1 and eval_every=0, "
    "and evaluate with num_envs=1. See docs/environments.md#real-devices."
)


class TeamEpisode(NamedTuple):
    """An episode of a multi-agent environment, which ends when its last agent leaves."""

    env: int  # the copy, and not a row
    score: float  # the mean return of the agents that took part
    length: int  # in steps of the environment
    infos: list[dict[str, Any]]  # of each agent's last step
    outcome: Mapping[str, float] = {}  # in a competitive game, 1 under "win", "draw" or "loss", and 0 under the others


class Ends(NamedTuple):
    """What ended during one step, in each of a batch's N rows.

    | What happened in the row                            | is_last | is_terminal | valid |
    |-----------------------------------------------------|---------|-------------|-------|
    | Nothing                                             | False   | False       | True  |
    | Termination, with or without truncation             | True    | True        | True  |
    | Truncation                                          | True    | False       | True  |
    | A life was lost, and the game goes on               | False   | True        | True  |
    | The step was spent on a reset, or the agent is away | True    | True        | False |

    The final observations and masks are copies. They belong to the M rows with `is_last & valid`, in row order.
    """

    is_last: np.ndarray  # [N] bool: the row's next observation starts a new episode
    is_terminal: np.ndarray  # [N] bool: nothing is bootstrapped after this step
    valid: np.ndarray  # [N] bool: false for a step that was no transition
    final_observations: Any  # a list of M observations, or a nested batch of arrays [M, ...]
    final_masks: Any  # M masks, of which any may be None; or None
    team_episodes: list[TeamEpisode] | None = None  # only for teams and games


class Step(NamedTuple):
    """What to act on next, and what the last actions led to. It is valid until the next step."""

    observations: Any  # a list of N, or a nested batch of arrays [N, ...]; a new episode's first where one ended
    rewards: Any  # N raw rewards, never clipped or scaled
    masks: Any  # N action masks, as a sequence or an array [N, width]; None if the environment has none
    infos: Infos  # where an episode ended, that of its last step and not of the reset
    ends: Ends | None = None  # None if nothing ended and every row is valid


class EnvBatch(ABC):
    """Environments that step together and start their next episodes by themselves."""

    name: str
    num_envs: int  # the number of rows, N
    observation_space: gym.Space[Any]  # of one row
    action_space: gym.Space[Any]
    envs: Sequence[gym.Env[Any, Any]] = ()  # the copies, where rlkit steps them one by one
    gives_global_state = False  # whether observations hold a team's global state
    takes_nested_arrays = False  # whether Dict and Tuple actions may come as arrays, and not only as a list
    skips_steps = False  # whether steps that are not valid are to be expected

    @property
    def is_simulator(self) -> bool:
        """Whether the environments are shown to be no real devices, as those of a batched simulator are."""
        return True

    @abstractmethod
    def reset(self) -> Step:
        """Starts a new episode in every environment."""

    @abstractmethod
    def step(self, actions: Actions) -> Step:
        """Takes one step in every environment.

        Args:
            actions: N members of the action space, as a list or an array [N, ...].
        """

    @abstractmethod
    def close(self) -> None:
        """Releases the environments that this batch made."""

    def get_state(self) -> dict[str, Any]:
        """Returns plain data and arrays from which `rebuild` can return to this moment."""
        return {}

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        """Returns to an earlier moment and gives its observations, or gives None if that cannot be done.

        Args:
            state: What `get_state` returned at that moment.
        """
        return None


class BatchWrapper(EnvBatch):
    """A batch that changes the steps of another, and closes that when it is closed."""

    def __init__(self, batch: EnvBatch) -> None:
        self.batch = batch
        self.name, self.num_envs = batch.name, batch.num_envs
        self.takes_nested_arrays, self.skips_steps = batch.takes_nested_arrays, batch.skips_steps
        self.observation_space, self.action_space = batch.observation_space, batch.action_space

    def close(self) -> None:
        self.batch.close()


class LastStep(NamedTuple):
    """The end of one row's episode, as the batches that step their rows one by one note it."""

    row: int
    terminated: bool
    observation: Any
    mask: Any


def gather_ends(num_envs: int, last_steps: Sequence[LastStep], absent: Sequence[int] = ()) -> Ends:
    """Turns the ends of single rows into arrays.

    Args:
        num_envs: The number of rows.
        last_steps: The episodes that ended, in row order.
        absent: The rows that took no part in the step.
    """
    is_last, is_terminal, valid = np.zeros(num_envs, bool), np.zeros(num_envs, bool), np.ones(num_envs, bool)
    for last in last_steps:
        is_last[last.row], is_terminal[last.row] = True, last.terminated
    for row in absent:
        is_last[row], is_terminal[row], valid[row] = True, True, False
    masks = [last.mask for last in last_steps]
    has_masks = any(mask is not None for mask in masks)
    return Ends(is_last, is_terminal, valid, [last.observation for last in last_steps], masks if has_masks else None)


def derive_seed(*keys: int) -> int:
    """Returns a seed below 2**31 that is independent of the seed for any other sequence of keys."""
    # The length is a key too, since SeedSequence ignores trailing zeros.
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 1)
