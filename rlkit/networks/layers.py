"""This module defines each kind of layer: its arguments, its shapes and its forward pass in NumPy.

Shapes leave out the batch axis, and images are channels last. A forward pass keeps views of its weights,
so it follows changes made to them in place. It never writes to its input.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.windows import window_counts, windows_of, with_border

Shape = tuple[int, ...]
Weights = dict[str, np.ndarray]
Forward = Callable[..., np.ndarray]
Activation = Literal["linear", "relu", "elu", "tanh", "sigmoid", "silu", "leaky_relu"]
Initializer = Literal[
    "fan_in", "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "orthogonal", "columns", "zeros"
]

NORM_EPSILON = 1e-5
MOST_WINDOW = 1024  # pixels: the side of a window, or its stride
_CACHED_VALUES = 2**17
_HALF, _LEAK = (np.array(number, np.float32) for number in (0.5, 0.2))


@functools.lru_cache(maxsize=64)
def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Returns a row of zeros, since NumPy compares with an array several times faster than with a scalar."""
    return np.zeros((1, *shape), np.float32)


def _elu(x: np.ndarray) -> np.ndarray:
    y = np.minimum(x, _zeros(x.shape[1:]))
    np.exp(y, out=y)  # without AVX-512, NumPy's expm1 takes ten times as long
    y -= 1
    return np.maximum(x, y, out=y)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x * _HALF) * _HALF + _HALF


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray] | None] = {
    "linear": None,
    "relu": lambda x: np.maximum(x, _zeros(x.shape[1:])),
    "elu": _elu,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "leaky_relu": lambda x: np.maximum(x, x * _LEAK),
}
_SMALL_MATMUL = 10**6  # OpenBLAS multiplies up to this size without first repacking its operands


@dataclass(frozen=True)
class Layer:
    """A layer is one step of a network description. Every kind takes these arguments besides its own.

    Several inputs are flattened and concatenated. An image is also flattened for a kind that is marked `flat`.

    Args:
        name: Its path within the network, such as "torso/dense1".
        inputs: The names of the earlier layers or network inputs that it reads. By default it reads the layer before,
            and the first layer reads all inputs.
        activation: The activation function on its output.
    """

    kind: ClassVar[str]
    flat: ClassVar[bool] = False

    name: str
    inputs: tuple[str, ...] = field(default=(), kw_only=True)
    activation: Activation = field(default="linear", kw_only=True)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        """Returns the shapes of the output and of each weight, for an input of `shape`."""
        return shape, {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        """Returns the forward pass with these `weights` for inputs of `shape`, without the activation."""
        return lambda x: x


@dataclass(frozen=True)
class Flatten(Layer):
    """This layer flattens its inputs and concatenates them."""

    kind, flat = "flatten", True


@dataclass(frozen=True)
class Append(Layer):
    """This layer appends a constant to its inputs, so that a later normalisation keeps their magnitude.

    Args:
        value: The constant.
    """

    kind, flat = "append", True
    value: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] + 1,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: np.concatenate([x, np.full((len(x), 1), self.value, np.float32)], 1)


@dataclass(frozen=True)
class Dropout(Layer):
    """Dropout zeroes inputs at random, but only in a pass with `training=True`.

    Args:
        rate: The fraction of inputs that it drops.
    """

    kind = "dropout"
    rate: float = setting(0.1, "The fraction of inputs dropped while learning.", low=0, high=0.99)


@dataclass(frozen=True)
class Dense(Layer):
    """A dense layer is fully connected: x · kernel + bias.

    Args:
        units: The width of the output.
        init: How the kernel is initialised.
        gain: A factor on the initial kernel.
    """

    kind, flat = "dense", True
    units: int = field(metadata={"low": 1})
    init: Initializer = "fan_in"
    gain: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (self.units,), {"kernel": (shape[0], self.units), "bias": (self.units,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, bias = weights["kernel"], weights["bias"][None]

        def forward(x: np.ndarray) -> np.ndarray:
            y = x.dot(kernel)
            y += bias
            return y

        return forward


@dataclass(frozen=True)
class Conv(Layer):
    """This layer is a 2D convolution with a square window.

    Args:
        filters: The number of output channels.
        kernel: The side of the window.
        stride: The step between windows.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
        init: How the kernel is initialised.
        gain: A factor on the initial kernel.
    """

    kind = "conv"
    filters: int = field(metadata={"low": 1})
    kernel: int = setting(3, "The side of the window.", low=1, high=MOST_WINDOW)
    stride: int = setting(1, "The step between windows.", low=1, high=MOST_WINDOW)
    padding: Literal["valid", "same"] = "valid"
    init: Initializer = "fan_in"
    gain: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        sides = window_counts(self.name, shape, self.kernel, self.stride, self.padding)
        kernel = (self.kernel, self.kernel, shape[2], self.filters)
        return (*sides, self.filters), {"kernel": kernel, "bias": (self.filters,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, bias = weights["kernel"].reshape(-1, self.filters), weights["bias"]
        height, width, _ = out = self.shapes(shape)[0]
        chunk = max(_CACHED_VALUES // (height * width * len(kernel)), 1)
        block = max(_SMALL_MATMUL // kernel.size, 24)

        def forward(x: np.ndarray) -> np.ndarray:
            x = with_border(x, height, width, self.kernel, self.stride)
            windows = windows_of(x, height, width, self.kernel, self.stride)
            y = np.empty((len(x), height * width * self.filters), np.float32)
            for start in range(0, len(x), chunk):  # so that the copied windows stay in the cache
                patches = windows[start : start + chunk].reshape(-1, len(kernel))
                part = y[start : start + chunk].reshape(-1, self.filters)
                for row in range(0, len(patches), block):
                    patches[row : row + block].dot(kernel, part[row : row + block])
            y.reshape(-1, width * self.filters)[:] += np.tile(bias, width)
            return y.reshape(len(x), *out)

        return forward


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = setting(2, "The side of the window.", low=1, high=MOST_WINDOW)
    stride: int | None = setting(None, "The step between windows. By default, their side.", low=1, high=MOST_WINDOW)
    padding: Literal["valid", "same"] = "valid"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (*window_counts(self.name, shape, self.size, self.stride or self.size, self.padding), shape[2]), {}

    def _reduced(self, x: np.ndarray, function: np.ufunc, fill: float) -> np.ndarray:
        """Combines the elements of each window, one position in the window at a time."""
        stride, (height, width, _) = self.stride or self.size, self.shapes(x.shape[1:])[0]
        windows = windows_of(with_border(x, height, width, self.size, stride, fill), height, width, self.size, stride)
        return functools.reduce(function, (windows[:, :, :, i, j] for i, j in np.ndindex(self.size, self.size)))


@dataclass(frozen=True)
class MaxPool(_Pool):
    """Max pooling takes the largest value in each window of an image.

    Args:
        size: The side of the window.
        stride: The step between windows. By default it is `size`.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
    """

    kind = "max_pool"

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: self._reduced(x, np.maximum, -np.inf)


@dataclass(frozen=True)
class AveragePool(_Pool):
    """Average pooling takes the mean of each window of an image. The border does not count.

    Args:
        size: The side of the window.
        stride: The step between windows. By default it is `size`.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
    """

    kind = "average_pool"

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        counts = self._reduced(np.ones((1, *shape[:2], 1), np.float32), np.add, 0)
        return lambda x: self._reduced(x, np.add, 0) / counts


@dataclass(frozen=True)
class Add(Layer):
    """This layer sums inputs of one shape, as in a skip connection. With one input, it only applies its activation."""

    kind = "add"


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
class Embedding(Layer):
    """An embedding looks up a learnt vector for each integer input, and concatenates those vectors.

    Args:
        values: How many different integers there are.
        units: The width of each vector.
    """

    kind = "embedding"
    values: int
    units: int

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] * self.units,), {"embeddings": (self.values, self.units)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: weights["embeddings"][x].reshape(len(x), -1)


@dataclass(frozen=True)
class GRU(Layer):
    """This is a gated recurrent unit, like Keras's: gates z, r and h, with the reset applied after the matmul.

    Args:
        units: The width of its state, which is also its output.
    """

    kind, flat = "gru", True
    units: int = field(metadata={"low": 1})

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        gates = 3 * self.units
        weights = {"kernel": (shape[0], gates), "recurrent_kernel": (self.units, gates), "bias": (2, gates)}
        return (self.units,), dict(weights)

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, recurrent, bias = weights["kernel"], weights["recurrent_kernel"], weights["bias"]
        n = self.units

        def forward(x: np.ndarray, state: np.ndarray) -> np.ndarray:
            new, old = x.dot(kernel) + bias[0], state.dot(recurrent) + bias[1]
            gates = _sigmoid(new[:, : 2 * n] + old[:, : 2 * n])
            candidate = np.tanh(new[:, 2 * n :] + gates[:, n:] * old[:, 2 * n :])
            return candidate + gates[:, :n] * (state - candidate)

        return forward


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016) standardises the last axis, and then scales and shifts it."""

    kind = "layer_norm"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"gamma": shape[-1:], "beta": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x - x.mean(-1, keepdims=True)) * weights["gamma"] + weights["beta"]


@dataclass(frozen=True)
class RMSNorm(Layer):
    """RMS normalisation (Zhang and Sennrich, 2019) divides the last axis by its root mean square, and scales it.

    Args:
        start: The initial value of the learnt scale.
    """

    kind = "rms_norm"
    start: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"scale": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x) * weights["scale"]


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Batch normalisation (Ioffe and Szegedy, 2015) standardises each feature. Acting uses its moving averages.

    Args:
        momentum: How much of the moving averages each update keeps.
    """

    kind = "batch_norm"
    momentum: float = setting(0.99, "How much of the statistics each update keeps.", low=0, high=1)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, dict.fromkeys(("gamma", "beta", "moving_mean", "moving_variance"), shape[-1:])

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        def forward(x: np.ndarray) -> np.ndarray:
            scale = weights["gamma"] / np.sqrt(weights["moving_variance"] + NORM_EPSILON)
            return (x - weights["moving_mean"]) * scale + weights["beta"]

        return forward


@dataclass(frozen=True)
class Dueling(Layer):
    """The dueling head (Wang et al., 2016) computes value + advantage − mean advantage.

    It reads a value, followed by each action's advantage.

    Args:
        size: The width of the value and of each advantage, such as the number of quantiles.
    """

    kind = "dueling"
    size: int = setting(1, "The width of the value.", low=1)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] - self.size,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        def forward(x: np.ndarray) -> np.ndarray:
            x = x.reshape(len(x), -1, self.size)
            return (x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdims=True)).reshape(len(x), -1)

        if shape[0] > 64:
            return forward
        matrix = forward(np.eye(shape[0], dtype=np.float32))  # one small matmul is quicker than four operations
        return lambda x: x.dot(matrix)


@dataclass(frozen=True)
class Mean(Layer):
    """This layer averages groups of consecutive inputs, such as each action's quantiles.

    Args:
        size: The number of inputs in a group.
    """

    kind = "mean"
    size: int = field(metadata={"low": 1})

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] // self.size,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: x.reshape(len(x), -1, self.size).mean(2)


@dataclass(frozen=True)
class Expectation(Layer):
    """This layer turns groups of consecutive logits into the means of their categorical distributions.

    Args:
        atoms: The number of logits in a group.
        bound: The atoms' values are evenly spaced from −`bound` to `bound`.
    """

    kind = "expectation"
    atoms: int = field(metadata={"low": 2})
    bound: float = 1.0

    @property
    def support(self) -> np.ndarray:
        return np.linspace(-self.bound, self.bound, self.atoms, dtype=np.float32)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] // self.atoms,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        support = self.support

        def forward(x: np.ndarray) -> np.ndarray:
            x = x.reshape(len(x), -1, self.atoms)
            odds = np.exp(x - x.max(2, keepdims=True))
            return odds.dot(support) / odds.sum(2)

        return forward


@dataclass(frozen=True)
class Constant(Layer):
    """This layer gives a learnt vector whatever its input, such as a Gaussian's log standard deviation.

    Args:
        units: The width of the vector.
        start: The initial value of each element.
    """

    kind, flat = "constant", True
    units: int
    start: float = 0.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (self.units,), {"value": (self.units,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: weights["value"][None].repeat(len(x), 0)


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


def _unit_rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + NORM_EPSILON)
