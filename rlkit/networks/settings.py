"""The settings that describe a torso, which is the part of a network before its head."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import setting
from rlkit.config.groups import Group
from rlkit.networks.layers import Activation, Initializer


@dataclass(frozen=True)
class TorsoSettings(Group):
    """The torso."""

    hidden: tuple[int, ...] | None = setting(
        None, "The widths of the torso's hidden dense layers. By default they suit the observations.", low=1
    )
    blocks: int = setting(
        0, "Normalised residual blocks, which follow one linear layer as wide as the last of hidden.", low=0, high=100
    )
    activation: Activation | None = setting(None, "The torso's activation function. By default it suits the torso.")
    cnn: Literal["board", "four_conv", "impala", "nature", "small", "tiny"] | None = setting(
        None, "The convolutional network (CNN) that reads images. By default it suits the image's size."
    )
    layers: tuple[dict[str, Any], ...] = setting((), "The torso as a list of named layers.")
    init: Initializer = setting("fan_in", "The initializer of the torso's kernels.")
    embedding_size: int = setting(64, "The width of the embedding of a large discrete observation.", low=1)


@dataclass(frozen=True)
class CriticTorsoSettings(Group):
    """The torso of a critic or a value function, where it differs from the actor's."""

    critic_hidden: tuple[int, ...] | None = setting(None, "The widths of its hidden dense layers.", low=1)
    critic_blocks: int | None = setting(None, "The number of its residual blocks.", low=0, high=100)
    critic_layers: tuple[dict[str, Any], ...] = setting(
        (), "The whole of it as a list of named layers. Those of a Q-critic read the input `action` too."
    )
