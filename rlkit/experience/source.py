"""The contract of an experience source, which stands between the workers and the learner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rlkit.errors import SettingError
from rlkit.experience.rollout import Rollout
from rlkit.policy.policy import Policy
from rlkit.spaces.normalizer import Normalizer
from rlkit.spaces.observations import Arrays, Input

if TYPE_CHECKING:
    from rlkit.experience.buffer import ReplayBuffer

Fields = dict[str, Any]  # a batch's fields by name. Each is an array, or a dict of arrays as `obs` and `extras` are


@dataclass(frozen=True)
class Burst:
    """The data for `count` gradient updates, which run in one compiled call.

    Each array in `per_update` has a leading axis of `count`; those in `shared` serve every update. Together they hold
    the fields of a batch, with observations as the rollouts have them.
    """

    count: int = 1
    per_update: Fields = field(default_factory=dict)
    shared: Fields = field(default_factory=dict)
    step: int | None = None  # the step at which it fell due, which target updates go by. By default, now
    statistics: Arrays | None = None  # what normalises its observations. By default, the newest statistics
    indices: np.ndarray | None = None  # [count, B]: if given, `feedback` gets them back with the TD errors
    gradients: np.ndarray | None = None  # a worker's, in place of any batch


@dataclass(frozen=True)
class Context:
    """What an experience source knows of its agent."""

    inputs: Mapping[str, Input]  # the encoded observation
    action: Input  # the encoded action
    action_width: int  # the number of discrete actions, or of continuous dimensions
    gamma: float
    seed: int
    devices: int  # how many split each batch
    draws: int  # as in the Plan
    normalizer: Normalizer
    policy: Policy  # the one that acts
    notify: Callable[[str], None]  # shows the user a line
    goal_env: Any = None  # for hindsight: what has `compute_reward`

    def check_split(self, what: str, size: int) -> None:
        """Refuses a batch that the devices cannot split equally."""
        if size % (count := self.devices):
            raise SettingError(f"{count} devices cannot split {what}, {size}, equally. Make it a multiple of {count}.")


class Experience(ABC):
    """An experience source: it takes rollouts, and says which bursts of gradient updates are due. NumPy only."""

    sequences: ClassVar[bool] = False  # whether losses get `Sequences` and not `Transitions`
    on_policy: ClassVar[bool] = False  # whether it must be learnt from before it takes the next rollout
    learns_in_workers: ClassVar[bool] = False  # whether remote workers send gradients in place of rollouts
    buffer: ReplayBuffer | None = None  # checkpoints store its rows apart from the state
    context: Context

    def attach(self, context: Context) -> None:
        """Is called once, when the agent is made. Refuse here what does not fit."""
        self.context = context

    @abstractmethod
    def start(self, num_envs: int, workers: int, frames: int) -> int:
        """Gets ready for workers with `num_envs` environments each, and returns the length of their rollouts.

        `frames` is how many frames each observation stacks. It is called again when the workers change.
        """

    @abstractmethod
    def add(self, rollout: Rollout, step: int) -> None:
        """Takes a rollout. `step` counts all environment steps so far, these included."""

    @abstractmethod
    def bursts(self, step: int) -> Iterator[Burst]:
        """Yields each burst that is due, once."""

    def feedback(self, indices: np.ndarray, errors: np.ndarray) -> None:  # noqa: B027
        """Takes a burst's `indices` and the TD error of each, which is NaN where none was computed."""

    def waits_for_others(self, worker: int) -> bool:
        """Whether this worker must pause until the others have sent their rollouts too."""
        return False

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint keeps: numbers, text and arrays, in lists and in dicts with text for keys."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Goes on from what `get_state` returned."""
