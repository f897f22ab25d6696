"""The settings that every agent has, and those of the off-policy and on-policy families."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import canonical, setting
from rlkit.config.schedules import Schedule
from rlkit.config.shadowing import later
from rlkit.errors import SettingError
from rlkit.networks.layers import Activation, Initializer


@dataclass(frozen=True)
class AgentSettings:
    gamma: float = setting(0.99, "The discount factor γ.", low=0, high=1)
    lr: Schedule = setting(1e-3, "The learning rate.", low=0)

    hidden: tuple[int, ...] | None = setting(
        None, "The widths of the torso's hidden dense layers. By default they suit the observations.", low=1
    )
    blocks: int = later(
        0, "Normalised residual blocks, which follow one linear layer as wide as the last of hidden.", low=0, high=100
    )
    activation: Activation | None = setting(None, "The torso's activation function. By default it suits the torso.")
    cnn: Literal["four_conv", "impala", "nature", "small", "tiny"] | None = setting(
        None, "The convolutional network (CNN) that reads images. By default they suit the image's size."
    )
    layers: tuple[dict[str, Any], ...] = setting((), "The torso as a list of named layers.")
    init: Initializer = setting("fan_in", "The initializer of the torso's kernels.")
    embedding_size: int = setting(64, "The width of the embedding of a large discrete observation.", low=1)

    obs_keys: tuple[str, ...] = setting((), "The entries of a Dict observation to use. By default, all.")
    image_layout: Literal["auto", "hwc", "chw", "stacked", "flat"] = setting(
        "auto", "Where an image's channels are; stacked has frames first; flat reads it as a vector."
    )
    normalize_obs: bool = setting(False, "Standardise observations by their running mean and standard deviation.")
    obs_span: float | None = later(
        None, "With normalize_obs, the most units that a vector element's range may span: tames sparse inputs.", above=0
    )
    normalize_reward: bool = setting(False, "Divide rewards by the running standard deviation of the return.")
    clip_reward: bool = setting(False, "Reward clipping: learn from the sign of each reward.")

    optimizer: str = setting("adam", "adam, rmsprop, sgd (with momentum) or another Keras optimizer's name.")
    optimizer_args: dict[str, Any] = setting({}, "Arguments of the optimizer, such as epsilon=1e-5.")
    switch_at: int | None = setting(None, "The step from which switch_optimizer takes over.", low=0)
    switch_optimizer: str | None = setting(None, "The optimizer that takes over.")
    switch_optimizer_args: dict[str, Any] = setting({}, "Its arguments.")
    clip_norm: float | None = setting(10.0, "Gradient clipping: the largest global norm.", above=0)
    clip_value: float | None = setting(None, "Gradient clipping: the largest absolute value of an element.", above=0)
    max_skipped: int = setting(50, "Stop after this many non-finite gradients in a row.", low=1)

    freeze: tuple[str, ...] = setting((), "Scopes that do not learn.")
    trainable: tuple[str, ...] = setting((), "The only scopes that learn.")
    grad_scale: dict[str, float] = setting({}, "SCOPE=FACTOR: a factor on the learning rate of each scope.", low=0)
    weight_decay: float | dict[str, float] = setting(
        0.0, "Weight decay: the L2 penalty on all kernels, or SCOPE=WEIGHT for each scope.", low=0
    )
    unit_norm: tuple[str, ...] = later(
        (), "Scopes whose kernels are projected after each step, so that each unit's incoming weights have norm 1."
    )
    init_from: str | None = setting(None, "A run, a policy, or an .npz or .safetensors file to start from.")
    init_include: tuple[str, ...] = setting((), "The scopes of that file to load. By default, all.")
    init_exclude: tuple[str, ...] = setting((), "Scopes of that file to leave.")
    init_rename: dict[str, str] = setting({}, "THEIRS=OURS: where scopes of that file go.")
    fine_tune: bool = later(
        False, "Load every network of the run init_from, critics too, and start without random play."
    )

    precision: Literal["float32", "bfloat16", "float16", "auto"] = setting(
        "float32", "Mixed precision while learning; weights stay in float32. auto is bfloat16 on a CPU that has it."
    )
    parallel_objectives: bool = later(
        False, "Run the actor's and the critics' bursts on a core each, against the other's weights from their start."
    )
    device: str = setting("auto", "Where to learn: cpu, gpu or gpu:N. auto takes a GPU if there is one.")
    devices: tuple[str, ...] = setting((), "Instead, several devices that split each batch, such as gpu:0 gpu:1.")
    xla: bool | None = setting(None, "Compile whole updates with XLA. By default, where that is faster.")
    eager: bool = setting(False, "Compile nothing, so that a debugger can step through a loss.")
    revision: int = later(
        2,
        "The behaviour that a run began under. 1 has a fixed scale for pixels; see the upgrade notes.",
        low=1,
        high=2,
        earlier=1,
    )

    def __post_init__(self) -> None:
        if (self.switch_at is None) != (self.switch_optimizer is None):
            raise SettingError("switch_at and switch_optimizer go together. Give both or neither.")
        if self.devices and (self.device != "auto" or self.xla):
            raise SettingError("devices goes with neither device nor xla, which are for one device. Leave those out.")
        if self.init_from is None and (self.init_include or self.init_exclude or self.init_rename):
            raise SettingError("init_include, init_exclude and init_rename need a file. Give init_from too.")


@dataclass(frozen=True)
class OffPolicySettings(AgentSettings):
    """The settings of `Replay.from_settings`."""

    replay_size: int = setting(1_000_000, "The capacity of the replay buffer, in transitions.", low=1, high=10**10)
    warmup: int = setting(1000, "Steps of random actions before learning starts.", low=0)
    batch_size: int = setting(64, "Transitions in the minibatch of one gradient update.", low=1, high=2**20)
    update_every: int = setting(32, "Environment steps between bursts of gradient updates.", low=1, high=10**7)
    updates: int = setting(
        16, "Gradient updates in each burst. The replay ratio (UTD) is updates / update_every.", low=1, high=10**5
    )
    n_step: int = setting(1, "The n of n-step returns: steps of reward in each TD target.", low=1, high=10_000)
    random_shift: int = later(0, "Augmentation: shift each replayed image by up to so many pixels.", low=0, high=100)
    prioritized: bool = setting(False, "Prioritized experience replay (PER): sample by the size of the TD error.")
    priority_alpha: float = setting(0.6, "PER's α, the exponent of the TD error; 0 is uniform.", low=0, high=1)
    priority_beta: Schedule = setting(
        "linear:0.4,1,100%", "PER's β, the exponent of the importance-sampling weights.", low=0, high=1
    )
    n_step_schedule: Schedule | None = later(
        None, "A schedule in place of n_step, which starts again at each reset.", low=1, high=10_000
    )
    gamma_schedule: Schedule | None = later(
        None, "A schedule in place of gamma in TD targets, which starts again at each reset.", low=0, high=1
    )
    reset_every: int | None = later(None, "Steps between periodic resets of the weights; replay stays.", low=1)
    reset_keep: dict[str, float] = later(
        {},
        "SCOPE=FRACTION: what to reset, and how much it keeps. By default all, and convolutions keep half.",
        low=0,
        high=1,
    )

    memory: Literal["gru"] | None = later(None, "A recurrent policy: end the torso in a GRU, and replay sequences.")
    memory_size: int = later(128, "The GRU's hidden size.", low=1)
    sequence_length: int = later(
        8, "With memory, steps in each replayed sequence. A batch holds batch_size / this of them.", low=1, high=10_000
    )
    burn_in: int = later(
        8, "With memory, steps before each sequence that only refresh the stored state.", low=0, high=10_000
    )

    her: bool = later(False, "Hindsight experience replay (HER), for environments with goals and compute_reward.")
    her_goals: Literal["future", "final", "episode"] = later(
        "future", "HER's new goal: one achieved later in the episode, at its end, or anywhere in it."
    )
    her_fraction: float = later(0.8, "The fraction of each batch that HER relabels.", low=0, high=1)

    @property
    def added_gru(self) -> int | None:
        """The size of the GRU that `memory` puts after the torso. It adds none to `layers` that have their own."""
        has_one = any(canonical(str(table.get("kind"))) == "gru" for table in self.layers)
        return self.memory_size if self.memory == "gru" and not has_one else None


@dataclass(frozen=True)
class OnPolicySettings(AgentSettings):
    """The settings of agents that learn from fresh rollouts."""

    rollout_length: int = setting(5, "Steps of each environment in one rollout.", low=1, high=10**6)


@dataclass(frozen=True)
class EpochSettings(OnPolicySettings):
    """The settings of agents that go over each rollout in minibatches."""

    epochs: int = setting(
        10, "Epochs: passes over each rollout, which all run in one compiled call.", low=1, high=10_000
    )
    batch_size: int = setting(64, "Steps in one minibatch. With memory, rounded down to whole environments.", low=1)
