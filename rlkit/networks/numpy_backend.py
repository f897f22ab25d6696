"""The NumPy back end runs a network description for acting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from rlkit.networks.description import PRESENT, Network
from rlkit.networks.layers import ACTIVATIONS, Add, Forward, KerasModel, Layer, SetLayer, Shape, Weights
from rlkit.spaces.moments import NORMALIZED_LIMIT
from rlkit.spaces.observations import Arrays, Input

# Makes the forward pass of a user's Keras model, which takes a dict of inputs.
KerasBinder = Callable[[KerasModel, Weights, Mapping[str, Shape]], Forward]


class Runner(Protocol):
    """A runner is a network's forward pass in NumPy."""

    def __call__(
        self, inputs: Arrays, state: np.ndarray | None, statistics: Arrays | None = None
    ) -> tuple[Arrays, np.ndarray | None]:
        """Returns some outputs [N, ...] of a network, and its next recurrent state.

        Args:
            inputs: The encoded observations [N, ...].
            state: The recurrent state [N, size], or None for a network without one.
            statistics: What normalises the inputs, in place of the network's own.
        """


class NumpyNetwork:
    """A NumPy network holds the weights of a network description, and runs its forward pass.

    Args:
        network: The description.
        inputs: What each input is, by name.
        bind_keras: Makes the forward pass of a user's Keras torso, if the network has one.
        parameters: The array of another such network, to share its weights.

    Attributes:
        parameters: Every weight in one flat array, so that a learner's update arrives in one copy.
        weights: A view of `parameters` for each path.
        statistics: For each normalised input, `NAME/shift` and `NAME/scale`, and optionally the `NAME/limit` at
            which it is clipped.
    """

    def __init__(
        self,
        network: Network,
        inputs: Mapping[str, Input],
        bind_keras: KerasBinder | None,
        parameters: np.ndarray | None = None,
    ) -> None:
        self.network, self.inputs, self.bind_keras = network, inputs, bind_keras
        sizes = {path: math.prod(shape) for path, shape in network.paths.items()}
        self.parameters = np.zeros(sum(sizes.values()), np.float32) if parameters is None else parameters
        pieces = np.split(self.parameters, np.cumsum(list(sizes.values()))[:-1])
        self.weights = {path: piece.reshape(shape) for (path, shape), piece in zip(network.paths.items(), pieces)}
        self.statistics: Arrays = {}
        self._forwards: dict[str, Forward] = {}

    def initial_state(self, batch: int) -> np.ndarray | None:
        """Returns the recurrent state [batch, size] at an episode's start, or None if there is none."""
        size = self.network.state_size
        return np.zeros((batch, size), np.float32) if size else None

    def runner(self, outputs: Iterable[str]) -> Runner:
        """Returns a forward pass that computes only what these outputs and the recurrent state need."""
        chosen = {name: self.network.outputs[name] for name in outputs}
        states = self.network.states
        plan = [
            (layer.name, self._reader(layer), self._forward(layer), ACTIVATIONS[layer.activation])
            for layer in self.network.needed(chosen)
        ]

        def run(inputs: Arrays, state: Any, statistics: Arrays | None = None) -> tuple[Arrays, np.ndarray | None]:
            values = self._prepare(inputs, self.statistics if statistics is None else statistics)
            after = []
            for name, read, forward, activation in plan:
                x = values[read] if type(read) is str else read(values)
                if name in states:
                    y = forward(x, state[:, states[name]])
                    after.append(y)
                else:
                    y = forward(x)
                values[name] = y if activation is None else activation(y)
            return {k: values[name] for k, name in chosen.items()}, np.concatenate(after, 1) if after else None

        return run

    def _prepare(self, inputs: Arrays, statistics: Arrays) -> Arrays:
        values = dict(inputs)
        for name, x in inputs.items():
            shift = statistics.get(name + "/shift")
            if x.ndim == 4:
                values[name] = self._prepare_image(name, x, statistics)
            elif shift is not None:
                x = (x - shift) * statistics[name + "/scale"]
                values[name] = np.minimum(np.maximum(x, -NORMALIZED_LIMIT), NORMALIZED_LIMIT)
            if x.ndim == 3:  # layers read the rows of all sets as one batch
                values[name + PRESENT], values[name] = inputs[name][..., -1], values[name].reshape(-1, x.shape[2])
        return values

    def _prepare_image(self, name: str, x: np.ndarray, statistics: Arrays) -> np.ndarray:
        image = np.empty((len(x), *x.shape[2:], x.shape[1]), np.float32)
        for channel in range(x.shape[1]):  # several times quicker than one transposing copy
            image[..., channel] = x[:, channel]
        if (shift := statistics.get(name + "/shift")) is None:
            image *= self.inputs[name].scale
        else:
            image -= shift
            image *= statistics[name + "/scale"]
            limit = statistics.get(name + "/limit", NORMALIZED_LIMIT)
            image.clip(-limit, limit, image)
        return image

    def _reader(self, layer: Layer) -> Any:
        """Returns the name of the layer's one input, or a function that gathers its inputs."""
        names = layer.inputs
        if isinstance(layer, KerasModel):
            return lambda values: {name: values[name] for name in names}
        if isinstance(layer, SetLayer):
            return lambda values: (values[names[0]], values[self.network.sets[names[0]] + PRESENT])
        if layer.name in self.network.sets and len(names) > 1:
            return functools.partial(self._read_by_row, layer)
        if isinstance(layer, Add):
            return lambda values: functools.reduce(np.add, [values[name] for name in names])
        if len(names) > 1:
            return lambda values: np.concatenate([_flatten(values[name]) for name in names], 1)
        if self.network.shapes[names[0]] != self.network.input_shapes[layer.name]:
            return lambda values: _flatten(values[names[0]])
        return names[0]

    def _read_by_row(self, layer: Layer, values: Arrays) -> np.ndarray:
        """Joins a set with other inputs, which each of its rows gets."""
        sets = self.network.sets
        rows = values[sets[layer.name] + PRESENT].shape[1]
        parts = [values[name] if name in sets else _flatten(values[name]).repeat(rows, 0) for name in layer.inputs]
        return functools.reduce(np.add, parts) if isinstance(layer, Add) else np.concatenate(parts, 1)

    def _forward(self, layer: Layer) -> Forward:
        if layer.name not in self._forwards:
            weights = {name: self.weights[f"{layer.name}/{name}"] for name in self.network.weights[layer.name]}
            if isinstance(layer, KerasModel):
                assert self.bind_keras is not None
                shapes = {name: self.network.shapes[name] for name in layer.inputs}
                self._forwards[layer.name] = self.bind_keras(layer, weights, shapes)
            else:
                forward = layer.bind(weights, self.network.input_shapes[layer.name])
                self._forwards[layer.name] = _on_sets(forward) if isinstance(layer, SetLayer) else forward
        return self._forwards[layer.name]


def _on_sets(forward: Forward) -> Forward:
    """Lets the `forward` pass of a set layer take and give the rows of all sets as one batch."""

    def on_sets(read: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        rows, present = read
        y = forward(rows.reshape(*present.shape, -1), present)
        return y.reshape(-1, y.shape[-1])

    return on_sets


def _flatten(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1)
