"""The settings of the learner: the optimizer, which variables learn, and where updates run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import setting
from rlkit.config.groups import Group
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError


@dataclass(frozen=True)
class OptimizerSettings(Group):
    """The optimizer."""

    lr: Schedule = setting(1e-3, "The learning rate.", low=0)
    optimizer: str = setting("adam", "adam, rmsprop, sgd (with momentum) or another Keras optimizer's name.")
    optimizer_args: dict[str, Any] = setting({}, "Arguments of the optimizer, such as epsilon=1e-5.")
    switch_at: int | None = setting(None, "The step from which switch_optimizer takes over.", low=0)
    switch_optimizer: str | None = setting(None, "The optimizer that takes over.")
    switch_optimizer_args: dict[str, Any] = setting({}, "Its arguments.")
    clip_norm: float | None = setting(10.0, "Gradient clipping: the largest global norm.", above=0)
    clip_value: float | None = setting(None, "Gradient clipping: the largest absolute value of an element.", above=0)
    max_skipped: int = setting(50, "Stop after this many non-finite gradients in a row.", low=1)
    grad_scale: dict[str, float] = setting({}, "SCOPE=FACTOR: a factor on the learning rate of each scope.", low=0)
    weight_decay: float | dict[str, float] = setting(
        0.0, "Weight decay: the L2 penalty on all kernels, or SCOPE=WEIGHT for each scope.", low=0
    )
    unit_norm: tuple[str, ...] = setting(
        (), "Scopes whose kernels are projected after each step, so that each unit's incoming weights have norm 1."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.switch_at is None) != (self.switch_optimizer is None):
            raise SettingError("switch_at and switch_optimizer go together. Give both or neither.")


@dataclass(frozen=True)
class ComputeSettings(Group):
    """Devices, precision and compilation."""

    precision: Literal["float32", "bfloat16", "float16", "auto"] = setting(
        "float32", "Mixed precision while learning; weights stay in float32. auto is bfloat16 where the device has it."
    )
    parallel_objectives: bool = setting(
        False,
        "Run each critic, the actor and the next burst's TD targets side by side, on weights from the burst's start.",
    )
    device: str = setting("auto", "Where to learn: cpu, gpu or gpu:N. auto takes a GPU if there is one.")
    devices: tuple[str, ...] = setting((), "Instead, several devices that split each batch, such as gpu:0 gpu:1.")
    xla: bool | None = setting(None, "Compile whole updates with XLA. By default, where that is faster.")
    eager: bool = setting(False, "Compile nothing, so that a debugger can step through a loss.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.devices and (self.device != "auto" or self.xla):
            raise SettingError("devices goes with neither device nor xla, which are for one device. Leave those out.")
