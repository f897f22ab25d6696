"""The contract of an experience source, which stands between the workers and the learner."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from rlkit.config.timeline import Timeline
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import NEXT, OBS, ArraySpec, Fields, Rollout
from rlkit.policy.model import ActingModel
from rlkit.spaces.actions import DiscreteActions
from rlkit.spaces.normalizer import Normalizer
from rlkit.spaces.observations import Arrays, Input
from rlkit.spaces.sets import compiled_rows, rows_in_use, with_rows

_OBSERVATIONS = ("obs", "next_obs", "last_obs", "history")  # the fields that hold some


@dataclass(frozen=True)
class Burst:
    """A burst is the data for several gradient updates, which run in one compiled call.

    `per_update` and `shared` together hold the fields of a batch, with observations that are not yet normalised.

    Args:
        count: The number of gradient updates.
        per_update: The fields that differ between updates. Each array has a leading axis of `count`.
        shared: The fields that serve every update.
        step: The global step at which it fell due, which target updates go by. By default, now.
        statistics: What normalises its observations. By default, the newest statistics.
        indices: Numbers [count, B] for its rows. If given, `feedback` gets them back with the TD errors.
    """

    count: int = 1
    per_update: Fields = field(default_factory=dict)
    shared: Fields = field(default_factory=dict)
    step: int | None = None
    statistics: Arrays | None = None
    indices: np.ndarray | None = None

    def with_compiled_rows(self, sets: Sequence[str]) -> Burst:
        """Returns the burst with each of these `sets` cut or padded to the least compiled size that holds its rows."""
        per_update, shared = dict(self.per_update), dict(self.shared)
        places = [(fields, name) for fields in (per_update, shared) for name in _OBSERVATIONS if name in fields]
        for key in sets:
            rows = compiled_rows(max(rows_in_use(fields[name][key][..., -1]) for fields, name in places))
            for fields, name in places:
                fields[name] = fields[name] | {key: with_rows(fields[name][key], rows)}
        return replace(self, per_update=per_update, shared=shared)


@dataclass(frozen=True)
class Context:
    """The context is what an experience source knows of its agent."""

    inputs: Mapping[str, Input]  # the encoded observation
    model: ActingModel  # the one that acts
    normalizer: Normalizer
    gamma: float
    seed: int
    notify: Callable[[str], None]  # shows the user a line
    devices: int = 1  # how many split each batch
    draws: int = 0  # as in the Plan
    timeline: Timeline = field(default_factory=Timeline)  # which says when the run is to end
    goal_env: Any = None  # for hindsight: what has `compute_reward`

    @property
    def action(self) -> Input:
        """The encoded action."""
        encoder = self.model.action_encoder
        if isinstance(encoder, DiscreteActions):
            return Input((len(encoder.sizes),), "int32")
        return Input((encoder.width,), "float32")

    @property
    def action_width(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return self.model.action_encoder.width

    @functools.cached_property
    def spec(self) -> dict[str, ArraySpec]:
        """The keys that every rollout's record has. Masks and extras are known only once an environment gives them."""
        moment = {OBS + name: ArraySpec(x.shape, x.dtype, x.is_image, x.stackable) for name, x in self.inputs.items()}
        if size := self.model.network.state_size:
            moment["state"] = ArraySpec((size,), "float32")
        step = {"action": ArraySpec(self.action.shape, self.action.dtype), "reward": ArraySpec((), "float32")}
        flags = dict.fromkeys(("is_first", "is_last", "is_terminal", "valid"), ArraySpec((), "bool"))
        return moment | {NEXT + key: spec for key, spec in moment.items()} | step | flags

    def check_split(self, what: str, size: int) -> None:
        """Refuses a batch of `size` that the devices cannot split equally. `what` names the setting behind it."""
        if size % (count := self.devices):
            raise SettingError(f"{count} devices cannot split {what}, {size}, equally. Make it a multiple of {count}.")


class Experience(ABC):
    """An experience source takes rollouts, and says which bursts of gradient updates are due. It uses NumPy alone."""

    sequences: ClassVar[bool] = False  # whether losses get `Sequences` and not `Transitions`
    on_policy: ClassVar[bool] = False  # whether it must be learnt from before it takes the next rollout
    buffer: ReplayBuffer | None = None  # checkpoints store its rows apart from the state
    tapped_info: tuple[str, ...] | None = None  # for hindsight: if given, a `GoalTap` notes each step, with this info
    context: Context

    def attach(self, context: Context) -> None:
        """Takes the agent's `context`, once, when the agent is made. Refuse here what does not fit."""
        self.context = context

    @abstractmethod
    def start(self, num_envs: int, workers: int, frames: int) -> int:
        """Gets ready for the workers, and returns the length of their rollouts. It is called again when they change.

        Args:
            num_envs: The environments in each worker.
            workers: The number of workers.
            frames: How many frames each observation stacks.
        """

    @abstractmethod
    def add(self, rollout: Rollout, step: int) -> None:
        """Takes a `rollout`. The global `step` counts all steps so far, these included."""

    @abstractmethod
    def bursts(self, step: int) -> Iterator[Burst]:
        """Yields each burst that is due at the global `step`, once."""

    def feedback(self, indices: np.ndarray, errors: np.ndarray) -> None:  # noqa: B027
        """Takes a burst's `indices` [count, B], and the TD error of each, which is NaN where none was computed."""

    def waits_for_others(self, worker: int) -> bool:
        """Says whether this `worker` must pause until the others have sent their rollouts too."""
        return False

    def get_state(self) -> dict[str, Any]:
        """Returns what a checkpoint keeps: numbers, text and arrays, in lists and in dicts with text for keys."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Goes on from the `state` that `get_state` returned."""
