"""The settings of agents, which inherit the groups of the parts that they are made of."""

from __future__ import annotations

from dataclasses import dataclass

from rlkit.config.fields import canonical, setting
from rlkit.config.groups import Group
from rlkit.errors import SettingError
from rlkit.experience.settings import HindsightSettings, MemorySettings, ReplaySettings
from rlkit.learner.settings import ComputeSettings, OptimizerSettings
from rlkit.networks.settings import TorsoSettings
from rlkit.spaces.settings import ObservationSettings, RewardSettings


@dataclass(frozen=True)
class TransferSettings(Group):
    """Transfer, fine-tuning and freezing."""

    init_from: str | None = setting(None, "A run, a policy, or an .npz or .safetensors file to start from.")
    init_include: tuple[str, ...] = setting((), "The scopes of that file to load. By default, all.")
    init_exclude: tuple[str, ...] = setting((), "Scopes of that file to leave.")
    init_rename: dict[str, str] = setting({}, "THEIRS=OURS: where scopes of that file go.")
    fine_tune: bool = setting(
        False, "Load every network of the run init_from, critics too, and go on at 0.3 × lr without random play."
    )
    freeze: tuple[str, ...] = setting((), "Scopes that do not learn.")
    trainable: tuple[str, ...] = setting((), "The only scopes that learn.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_from is None and (self.init_include or self.init_exclude or self.init_rename):
            raise SettingError("init_include, init_exclude and init_rename need a file. Give init_from too.")


@dataclass(frozen=True)
class ResetSettings(Group):
    """Periodic resets of the weights."""

    reset_every: int | None = setting(None, "Steps between periodic resets of the weights; replay stays.", low=1)
    reset_keep: dict[str, float] = setting(
        {},
        "SCOPE=FRACTION: what to reset, and how much it keeps. By default all, and convolutions keep half.",
        low=0,
        high=1,
    )


@dataclass(frozen=True)
class AgentSettings(
    ComputeSettings, TransferSettings, OptimizerSettings, TorsoSettings, ObservationSettings, RewardSettings
):
    """These are the settings that every agent has. Extend this class to add your own."""

    @property
    def added_gru(self) -> int | None:
        """The size of a GRU that ends every torso of the agent, or None."""
        return None


@dataclass(frozen=True)
class OffPolicySettings(ResetSettings, HindsightSettings, MemorySettings, ReplaySettings, AgentSettings):
    """These are the settings of an agent with a replay buffer, as `Replay.from_settings` takes them."""

    @property
    def added_gru(self) -> int | None:
        """The size of the GRU that `memory` puts after the torso. It adds none to `layers` that have their own."""
        has_one = any(canonical(str(table.get("kind"))) == "gru" for table in self.layers)
        return self.memory_size if self.memory == "gru" and not has_one else None


@dataclass(frozen=True)
class OnPolicySettings(AgentSettings):
    """Rollouts."""

    rollout_length: int = setting(5, "Steps of each environment in one rollout.", low=1, high=10**6)


@dataclass(frozen=True)
class EpochSettings(OnPolicySettings):
    """Epochs of minibatches."""

    epochs: int = setting(
        10, "Epochs: passes over each rollout, which all run in one compiled call.", low=1, high=10_000
    )
    batch_size: int = setting(64, "Steps in one minibatch. With memory, rounded down to whole environments.", low=1)
