"""These layers stand for several others: a residual block, and a user's Keras model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rlkit.config.fields import setting
from rlkit.networks.layers.activations import Activation
from rlkit.networks.layers.base import Initializer, Layer, Shape
from rlkit.networks.layers.dense import Dense
from rlkit.networks.layers.images import Conv
from rlkit.networks.layers.joining import Add
from rlkit.networks.layers.norms import RMSNorm


@dataclass(frozen=True)
class Residual(Layer):
    """This is a pre-activation residual block, x + f(x). A network expands it into layers below its own name.

    On a vector, f is RMS norm, a dense layer with the inner activation, and a dense layer back to the width of x. On an
    image, f is IMPALA's (Espeholt et al., 2018): the inner activation and a 3x3 convolution, twice.

    Args:
        units: The units or filters of f's first layer. By default it is the width of x.
        inner_activation: The activation function inside f.
        init: How the kernels are initialised.
    """

    kind = "residual"
    units: int | None = setting(None, "The inner width.", low=1)
    inner_activation: Activation = "relu"
    init: Initializer = "fan_in"

    def expand(self, shape: Shape) -> list[Layer]:
        """Returns the block's layers for an input of `shape`. The last has the block's name."""
        name, inner, width = self.name, self.inner_activation, shape[-1]
        layers: list[Layer]
        if len(shape) == 3:
            layers = [
                Add(f"{name}/activation", inputs=self.inputs, activation=inner),
                Conv(f"{name}/conv1", self.units or width, padding="same", init=self.init, activation=inner),
                Conv(f"{name}/conv2", width, padding="same", init=self.init),
            ]
        else:
            layers = [
                RMSNorm(f"{name}/norm", inputs=self.inputs),
                Dense(f"{name}/dense1", self.units or width, self.init, activation=inner),
                Dense(f"{name}/dense2", width, self.init),
            ]
        return [*layers, Add(name, inputs=(*self.inputs, layers[-1].name), activation=self.activation)]


@dataclass(frozen=True)
class KerasModel(Layer):
    """This layer holds the user's Keras torso as data, so that it is copied and saved with the policy.

    It takes its inputs without joining them. NumPy cannot run it, so `keras_torso` does. A live Keras model that only
    learns, and never acts, is a `ModelNetwork` instead.

    Args:
        model: The model's config, as Keras serialises it.
        output: The shape of its output.
        weights: The shape of each weight, by path.
        frozen: The paths of its layers and weights that do not train.
    """

    kind = "keras"
    model: dict[str, Any]
    output: tuple[int, ...]
    weights: dict[str, tuple[int, ...]]
    frozen: tuple[str, ...] = ()

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return self.output, self.weights
