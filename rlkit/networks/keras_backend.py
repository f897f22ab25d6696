"""The Keras back end builds layers from a network description, and runs them for learning."""

from __future__ import annotations

import functools
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.networks import bfloat16, keras_torso
from rlkit.networks import layers as kinds
from rlkit.networks.description import PRESENT, Network
from rlkit.networks.history import SequenceObservations
from rlkit.networks.keras_batch_norm import mask_batch_norms
from rlkit.networks.keras_layers import attention_weights, keras_layer
from rlkit.networks.scan import LONGEST_UNROLLED, scan
from rlkit.scopes import scope_layers, scope_vars
from rlkit.spaces.moments import NORMALIZED_LIMIT
from rlkit.spaces.observations import Input
from rlkit.system.backend import Tensor, kept_random_state, keras, tf

Tensors = dict[str, Tensor]
Fuse = Callable[[Callable[..., Any]], Callable[..., Any]]  # has a function compiled by XLA, where that pays


class BuiltNetwork(ABC):
    """A built network has Keras variables, in `variables` by path. This is what the learner needs of any network.

    Args:
        kinds: The kinds of its layers.
    """

    def __init__(self, kinds: Iterable[str]) -> None:
        self.kinds = set(kinds)
        self.layers: dict[str, Any] = {}
        self.variables: dict[str, Any] = {}
        self.fuse: Fuse = lambda function: function  # the learner sets it
        self.added_losses: list[Tensor] = []  # what Keras layers added in the last learning pass
        self.taps: dict[str, tuple[Tensor, Tensor]] | None = None  # set to {} to record activations

    @abstractmethod
    def rebuilt(self, seed: int) -> BuiltNetwork:
        """Returns a network like this one, with weights newly initialised from `seed`."""

    def all_layers(self) -> list[Any]:
        """Returns the Keras layers, including those inside a user's model."""
        return [inner for layer in self.layers.values() for inner in (layer, *scope_layers(layer).values())]

    def statistics(self) -> list[Any]:
        """Returns the moving averages of each BatchNorm that is not frozen, which a learning pass changes."""
        norms = [x for x in self.all_layers() if isinstance(x, keras.layers.BatchNormalization) and x.trainable]
        return [variable for norm in norms if norm.built for variable in (norm.moving_mean, norm.moving_variance)]

    def seed_states(self) -> dict[str, Any]:
        """Returns the seed variables of random layers such as Dropout, by name."""
        weights = {id(variable) for variable in self.variables.values()}
        own = {name: [v for v in layer.variables if id(v) not in weights] for name, layer in self.layers.items()}
        return {f"{name}/{number}": v for name, states in own.items() for number, v in enumerate(states)}


class KerasNetwork(BuiltNetwork):
    """A Keras network is a network description built of Keras layers.

    Args:
        network: The description.
        seed: The seed of its initial weights and of its random layers.
        precision: "float32", or "bfloat16" or "float16" for mixed precision. The output layers stay in float32.
    """

    def __init__(self, network: Network, seed: int, precision: str = "float32") -> None:
        super().__init__(layer.kind for layer in network.layers)
        self.network, self._precision = network, precision
        heads = [*network.outputs.values(), *(x.inputs[0] for x in network.layers if isinstance(x, kinds.Dueling))]
        # oneDNN keeps a convolutional network in bfloat16 throughout. In a dense one, only the matmuls gain.
        self._bfloat16_layers: set[str] = set()
        if precision == "bfloat16" and self.kinds.isdisjoint(("conv", "gru")):
            kernels = {x.name: network.weights[x.name]["kernel"] for x in network.layers if isinstance(x, kinds.Dense)}
            wide = {name for name, shape in kernels.items() if min(shape) >= bfloat16.LEAST_SIDE}
            self._bfloat16_layers = wide - set(heads)
            precision = "float32"
        for layer in network.layers:
            exact = precision == "float32" or layer.name in heads
            own_seed = derive_seed(seed, zlib.crc32(layer.name.encode()))
            with kept_random_state(own_seed):
                self._build(layer, own_seed, "float32" if exact else f"mixed_{precision}")
        mask_batch_norms(self.all_layers())

    def __call__(
        self,
        inputs: Mapping[str, Tensor],
        training: bool = False,
        state: Tensor = None,
        resets: Tensor = None,
    ) -> Tensors:
        """Returns the outputs by name, and for a recurrent network the next `state`.

        Args:
            inputs: The inputs [batch, ...], by name. Those from sequence replay bring their own history.
            training: Whether this is a learning pass, in which Dropout applies and BatchNorm's averages move.
            state: The recurrent state [N, size].
            resets: Flags [T, N] for the steps after which the state is cleared. With them, the batch is T steps of N
                environments.
        """
        values, states = self._forward(inputs, training, state, resets)
        outputs = {key: tf.cast(values[name], "float32") for key, name in self.network.outputs.items()}
        if states:
            outputs["state"] = tf.concat(states, 1)
        return outputs

    def features(
        self, inputs: Mapping[str, Tensor], training: bool = False, state: Tensor = None, resets: Tensor = None
    ) -> Tensor:
        """Returns the torso's output [batch, width], which the layer named `head` reads.

        Auxiliary losses start here. The arguments are those of a call.
        """
        head = next((layer for layer in self.network.layers if layer.name == "head"), None)
        if head is None:
            raise SettingError("features() gives what the layer named head reads, and there is none. Name one so.")
        return tf.cast(self._read(head, self._forward(inputs, training, state, resets)[0]), "float32")

    def rebuilt(self, seed: int) -> KerasNetwork:
        return KerasNetwork(self.network, seed, self._precision)

    def _forward(
        self, inputs: Mapping[str, Tensor], training: bool, state: Tensor, resets: Tensor
    ) -> tuple[Tensors, list[Tensor]]:
        """Returns every layer's output, and each recurrent layer's next state."""
        if self.network.states and state is None:
            if not isinstance(inputs, SequenceObservations):
                raise SettingError(
                    "A network with a gru layer needs a state. Pass it one, or under sequence replay, "
                    "call it on batch.obs or batch.next_obs as they are."
                )
            return inputs.through(self._forward, training), []
        values = dict(inputs)
        for name in self.network.sets.keys() & self.network.inputs.keys():  # layers read all rows as one batch
            values[name + PRESENT] = inputs[name][..., -1]
            values[name] = tf.reshape(inputs[name], [-1, *self.network.shapes[name]])
        states = []
        if training:
            self.added_losses = []
        for layer in self.network.layers:
            if isinstance(layer, kinds.GRU):
                own = state[:, self.network.states[layer.name]]
                before, own = _unroll(self.layers[layer.name], self._read(layer, values), own, resets, self.fuse)
                states.append(own)
            else:
                before = self._run(layer, values, training)
            values[layer.name] = _activate(layer.activation, before)
            if training and self.taps is not None:
                self.taps[layer.name] = (before, values[layer.name])
        return values, states

    def _build(self, layer: kinds.Layer, seed: int, dtype: str) -> None:
        if isinstance(layer, kinds.KerasModel):
            built = keras_torso.rebuild(layer, {name: self.network.shapes[name] for name in layer.inputs})
        elif isinstance(layer, kinds.Attention):
            built = attention_weights(layer, self.network.weights[layer.name], seed)
        elif (built := keras_layer(layer, seed, dtype)) is None:
            return
        elif not built.built:
            built.build((None, *self.network.input_shapes[layer.name]))
        if isinstance(layer, kinds.RMSNorm) and layer.start != 1:
            built.scale.assign(np.full(built.scale.shape, layer.start, np.float32))
        self.layers[layer.name] = built
        own = scope_vars(built) if built.weights else {}
        self.variables |= {f"{layer.name}/{name}": own[name] for name in self.network.weights[layer.name]}

    def _read(self, layer: kinds.Layer, values: Tensors) -> Tensor:
        parts = self._inputs_of(layer, values)
        if self.network.shapes[layer.inputs[0]] == self.network.input_shapes[layer.name]:
            return parts[0]
        sizes = [math.prod(self.network.shapes[name]) for name in layer.inputs]
        return tf.concat([tf.reshape(tf.cast(x, "float32"), [-1, n]) for x, n in zip(parts, sizes)], 1)

    def _inputs_of(self, layer: kinds.Layer, values: Tensors) -> list[Tensor]:
        """Returns a layer's inputs. Beside a set, each of the others is repeated for every row."""
        sets = self.network.sets

        def for_each_row(name: str) -> Tensor:
            size, present = math.prod(self.network.shapes[name]), values[sets[layer.name] + PRESENT]
            vectors = tf.reshape(tf.cast(values[name], "float32"), [-1, 1, size])
            return tf.reshape(vectors + 0 * present[..., None], [-1, size])  # microcontrollers have no TILE

        return [
            for_each_row(name) if layer.name in sets and name not in sets else values[name] for name in layer.inputs
        ]

    def _run_on_set(self, layer: kinds.SetLayer, values: Tensors) -> Tensor:
        (name,) = layer.inputs
        present = values[self.network.sets[name] + PRESENT]
        shape = [-1, present.shape[1] or tf.shape(present)[1], *self.network.shapes[name]]
        weights = {key: self.variables[f"{layer.name}/{key}"] for key in self.network.weights[layer.name]}
        weights = {key: tf.convert_to_tensor(weight) for key, weight in weights.items()}
        y = layer.run_tf(tf, weights, tf.reshape(tf.cast(values[name], "float32"), shape), present)
        return tf.reshape(y, [-1, *self.network.shapes[layer.name]])

    def _run(self, layer: kinds.Layer, values: Tensors, training: bool) -> Tensor:
        built: Any = self.layers.get(layer.name)
        if isinstance(layer, kinds.KerasModel):
            y = keras_torso.call(built, {name: values[name] for name in layer.inputs}, training)
            if training:
                self.added_losses += built.losses
            return y
        if isinstance(layer, kinds.SetLayer):
            return self._run_on_set(layer, values)
        if isinstance(layer, kinds.Add):
            parts = self._inputs_of(layer, values)
            if len({x.dtype for x in parts}) > 1:
                parts = [tf.cast(x, "float32") for x in parts]
            return tf.add_n(parts)
        x = self._read(layer, values)
        match layer:
            case kinds.Flatten():
                return x
            case kinds.Dense() if layer.name in self._bfloat16_layers:
                return bfloat16.matmul(x, built.kernel) + built.bias
            case kinds.Append():
                return tf.concat([x, tf.ones_like(x[:, :1]) * layer.value], 1)
            case kinds.Dueling():
                width = self.network.shapes[layer.name][0]
                x = tf.reshape(x, [-1, 1 + width // layer.size, layer.size])
                return tf.reshape(x[:, :1] + x[:, 1:] - tf.reduce_mean(x[:, 1:], 1, keepdims=True), [-1, width])
            case kinds.Mean():
                return tf.reduce_mean(tf.reshape(x, [-1, *self.network.shapes[layer.name], layer.size]), 2)
            case kinds.Expectation():
                logits = tf.reshape(tf.cast(x, "float32"), [-1, *self.network.shapes[layer.name], layer.atoms])
                return tf.reduce_sum(tf.nn.softmax(logits) * layer.support, 2)
            case kinds.Constant():
                return tf.zeros_like(x[:, :1], "float32") + built.weights[0]
            case kinds.Embedding():  # Keras's own lookup has a SELECT, which TensorFlow Lite Micro lacks
                rows = tf.gather(tf.convert_to_tensor(built.embeddings), tf.cast(x, "int32"))
                return tf.reshape(tf.cast(rows, built.compute_dtype), [-1, *self.network.shapes[layer.name]])
            case kinds.Dropout() | kinds.BatchNorm():
                return built(x, training=training)
        return built(x)


def prepare(inputs: Mapping[str, Input], encoded: Mapping[str, Tensor], statistics: Mapping[str, Tensor]) -> Tensors:
    """Turns encoded observations into what networks read, as `NumpyNetwork` does in NumPy.

    Args:
        inputs: What each input is, by name.
        encoded: The observations [batch, ...], by input. Images come channels first, and leave channels last.
        statistics: For each normalised input, `NAME/shift`, `NAME/scale` and optionally `NAME/limit`.
    """
    prepared = {}
    for name, spec in inputs.items():
        x, shift, scale = encoded[name], statistics.get(f"{name}/shift"), statistics.get(f"{name}/scale")
        if spec.is_image:
            x = tf.cast(tf.transpose(x, [0, 2, 3, 1]), "float32")
        if scale is not None:
            limit = statistics.get(f"{name}/limit", NORMALIZED_LIMIT)
            x = tf.clip_by_value((x - shift) * scale, -limit, limit)
        elif spec.is_image:
            x = x * spec.scale
        prepared[name] = x
    return prepared


def _activate(name: str, x: Tensor) -> Tensor:
    if name != "elu":
        return getattr(keras.activations, name)(x)

    @tf.custom_gradient
    def elu(x: Tensor) -> tuple[Tensor, Any]:
        """TensorFlow's own gradient computes the exponential again; this reads it from the output."""
        y = tf.nn.elu(x)
        return y, lambda upstream: tf.raw_ops.EluGrad(gradients=upstream, outputs=y)

    return elu(x)


def _unroll(cell: Any, x: Tensor, state: Tensor, resets: Tensor, fuse: Fuse) -> tuple[Tensor, Tensor]:
    """Runs a GRUCell's weights over a sequence. Unlike calling the cell, it projects all inputs at once."""
    kernel, recurrent, bias = (tf.cast(weight, cell.compute_dtype) for weight in cell.weights)
    state, old_bias = tf.cast(state, cell.compute_dtype), bias[1]
    projected = tf.cast(x, cell.compute_dtype) @ kernel + bias[0]

    def step(recurrent: Tensor, old_bias: Tensor, state: Tensor, new: Tensor, keep: Tensor = None) -> Tensor:
        state = state if keep is None else state * keep
        (new_z, new_r, new_h) = tf.split(new, 3, 1)
        (old_z, old_r, old_h) = tf.split(state @ recurrent + old_bias, 3, 1)
        candidate = tf.tanh(new_h + tf.sigmoid(new_r + old_r) * old_h)
        return candidate + tf.sigmoid(new_z + old_z) * (state - candidate)

    if resets is None:
        state = step(recurrent, old_bias, state, projected)
        return state, tf.cast(state, "float32")
    keeps = tf.cast(tf.logical_not(resets), cell.compute_dtype)[..., None]
    keeps_before = tf.concat([tf.ones_like(keeps[:1]), keeps[:-1]], 0)

    def run(recurrent: Tensor, old_bias: Tensor, *rest: Tensor) -> Tensor:
        return scan(functools.partial(step, recurrent, old_bias), *rest)

    # Outside XLA, TensorFlow sums unrolled steps' gradients in an order that depends on which buffers are free.
    unrolled = resets.shape[0] <= LONGEST_UNROLLED and not tf.executing_eagerly()
    run_all = fuse(run) if unrolled else run
    outputs = run_all(recurrent, old_bias, state, tf.reshape(projected, [*resets.shape, -1]), keeps_before)
    return tf.reshape(outputs, [-1, cell.units]), tf.cast(outputs[-1] * keeps[-1], "float32")
