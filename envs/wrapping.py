"""What is done to an environment before an agent sees it."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from rlkit.envs import inspection
from rlkit.envs.atari import Start
from rlkit.envs.batch import Seeding
from rlkit.errors import EnvError, FileError, SettingError

MOST_FRAMES = 1024
MOST_REPEATS = 10_000
MOST_SHRINKING = 256
MOST_WRAPPERS = 100
_MARK = "rlkit_wrapping"


@dataclass(frozen=True)
class Wrapping:
    """The settings that shape an environment, which policies store. Each has the meaning of the run's setting.

    `kwargs` is the setting `env_kwargs`, and `seeding` is `env_seeding`.
    """

    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    frame_stack: int | None = None
    max_episode_steps: int | None = None
    atari_size: int = 42
    life_loss: bool = False
    atari_start: Start = "noops_first"
    find_masks: bool = True
    seeding: Seeding = "auto"
    action_repeat: int = 1
    agent_id: bool = False
    global_state: bool = False
    previous_action_reward: bool = False
    shrink_frames: int = 1
    competitive: bool | None = None

    def __post_init__(self) -> None:
        if len(self.wrappers) > MOST_WRAPPERS:
            raise SettingError(f"There are {len(self.wrappers):,} wrappers, and at most {MOST_WRAPPERS} are allowed.")
        if self.frame_stack is not None and not 1 <= self.frame_stack <= MOST_FRAMES:
            raise SettingError(f"frame_stack is {self.frame_stack}, but must be from 1 to {MOST_FRAMES}.")
        if not isinstance(self.action_repeat, int) or not 1 <= self.action_repeat <= MOST_REPEATS:
            raise SettingError(f"action_repeat is {self.action_repeat!r:.80}, but must be from 1 to {MOST_REPEATS}.")
        if not isinstance(self.shrink_frames, int) or not 1 <= self.shrink_frames <= MOST_SHRINKING:
            raise SettingError(f"shrink_frames is {self.shrink_frames!r:.80}, but must be from 1 to {MOST_SHRINKING}.")
        if self.atari_start not in get_args(Start) or self.seeding not in get_args(Seeding):
            raise SettingError(f"Unknown atari_start or env_seeding: {self.atari_start!r:.80}, {self.seeding!r:.80}.")
        try:
            object.__setattr__(self, "kwargs", copy.deepcopy(self.kwargs))
        except TypeError as error:
            raise EnvError(
                f"env_kwargs cannot be copied for each environment ({error}). Use numbers, text, lists and tables, "
                "or pass a callable that makes the environment with those arguments."
            ) from None

    def mark(self, env: Any) -> None:
        """Notes on `env` that it is wrapped in this way."""
        setattr(env, _MARK, self._layers())

    def left_to_do(self, env: Any) -> Wrapping:
        """Returns this wrapping, but without its wrappers if `mark` has noted that `env` has them already."""
        if any(getattr(layer, _MARK, None) == self._layers() for layer in inspection.layers(env)):
            return replace(self, **Wrapping()._layers())
        return self

    def _layers(self) -> dict[str, Any]:
        names = ("shrink_frames", "frame_stack", "max_episode_steps", "action_repeat", "previous_action_reward")
        return {"wrappers": tuple(self.wrappers)} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Wrapping:
        """Reads a stored record.

        Args:
            description: What `EnvSource.describe` returned. Without the key `wrapping`, the defaults apply.
        """
        try:
            return cls(**description.get("wrapping", {}))
        except (TypeError, SettingError) as error:
            raise FileError(
                f"This policy's record of its environment cannot be used ({error}). "
                "Copy the file again, or update rlkit if a newer one wrote it."
            ) from None
