"""A network is described as a list of named layers. Keras learns with that description, and NumPy acts with it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

from rlkit.config import fields
from rlkit.errors import SettingError, suggest
from rlkit.networks import layers as kinds
from rlkit.networks.layers import GRU, Add, Layer, Residual, SetLayer, Shape
from rlkit.spaces.sets import ANY_ROWS

KINDS = {cls.kind: cls for cls in vars(kinds).values() if isinstance(getattr(cls, "kind", None), str)}
MOST_PARAMETERS = 10**9
PRESENT = "*present"  # after a set's name, for its flags [N, R] among the values of a forward pass


class Network:
    """A network is a graph of named layers with all their shapes worked out. It holds no weights.

    A layer's name is its path, so the weight `kernel` of `torso/dense1` is `torso/dense1/kernel`.

    Args:
        inputs: The shape of each input, by name, without the batch axis.
        layers: The layers, each after those that it reads.
        outputs: The name of the layer that gives each output.
    """

    def __init__(self, inputs: Mapping[str, Shape], layers: Iterable[Layer], outputs: Mapping[str, str]):
        self.inputs, self.outputs = dict(inputs), dict(outputs)
        self.layers: list[Layer] = []
        # For each input and each layer's output that is a set, the input that its rows come from.
        self.sets = {name: name for name, shape in inputs.items() if len(shape) == 2 and shape[0] == ANY_ROWS}
        # The shape of every input and every layer's output, and of a set that of one row.
        self.shapes = {name: shape[1:] if name in self.sets else shape for name, shape in inputs.items()}
        self.input_shapes: dict[str, Shape] = {}  # of what each layer reads, once flattened and joined
        self.weights: dict[str, dict[str, Shape]] = {}  # by layer
        self.states: dict[str, slice] = {}  # each GRU's columns in the recurrent state
        self.state_size = 0
        for layer in layers:
            self._add(layer)
        for name in self.outputs.values():
            self._check_known(name)
            if name in self.sets:
                raise SettingError(f"The output {name!r} is a set. Put a pool layer before it.")
        if (size := sum(math.prod(shape) for shape in self.paths.values())) > MOST_PARAMETERS:
            raise SettingError(f"The network has {size:,} parameters. Keep it under {MOST_PARAMETERS:,}.")

    @property
    def paths(self) -> dict[str, Shape]:
        """The shape of every weight, by path."""
        return {f"{layer}/{k}": shape for layer, own in self.weights.items() for k, shape in own.items()}

    def needed(self, outputs: Iterable[str], whole_state: bool = True) -> list[Layer]:
        """Returns the layers that these `outputs` depend on, and with `whole_state` those of every GRU too."""
        wanted = {self.outputs[name] for name in outputs}
        if whole_state:
            wanted.update(self.states)
        for layer in reversed(self.layers):
            if layer.name in wanted:
                wanted.update(layer.inputs)
        return [layer for layer in self.layers if layer.name in wanted]

    @classmethod
    def join(cls, networks: Mapping[str, Network]) -> Network:
        """Joins networks into one, each under its scope. An input reads an earlier network's output of that name."""
        inputs: dict[str, Shape] = {}
        outputs: dict[str, str] = {}
        layers = []
        for scope, network in networks.items():
            path = {name: name if name in network.inputs else f"{scope}/{name}" for name in network.shapes}
            linked = {name: outputs.pop(name) for name in network.inputs if name in outputs}
            path |= linked
            inputs |= {name: shape for name, shape in network.inputs.items() if name not in linked}
            outputs |= {output: path[name] for output, name in network.outputs.items()}
            layers += [
                dataclasses.replace(layer, name=path[layer.name], inputs=tuple(path[i] for i in layer.inputs))
                for layer in network.layers
            ]
        return cls(inputs, layers, outputs)

    def describe(self) -> dict[str, Any]:
        """Returns the network as plain data for JSON."""
        layers = [{"kind": layer.kind, **dataclasses.asdict(layer)} for layer in self.layers]
        return {"inputs": self.inputs, "layers": layers, "outputs": self.outputs}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Network:
        """Returns the network that `describe` gave this `description` of."""
        inputs = {name: tuple(shape) for name, shape in description["inputs"].items()}
        return cls(inputs, map(read_layer, description["layers"]), description["outputs"])

    def _add(self, layer: Layer) -> None:
        if layer.name in self.shapes:
            raise SettingError(f"Two layers or inputs are named {layer.name!r}. Give each its own name.")
        if not layer.inputs:
            before = (self.layers[-1].name,) if self.layers else tuple(self.inputs)
            layer = dataclasses.replace(layer, inputs=before)
        for name in layer.inputs:
            self._check_known(name)
        shape = self.shapes[layer.inputs[0]]
        if isinstance(layer, Residual):
            if len(layer.inputs) > 1:
                raise SettingError(f"The block {layer.name!r} takes one input. Join several in a layer before it.")
            for inner in layer.expand(shape):
                self._add(inner)
            return
        self._follow_sets(layer)
        if isinstance(layer, Add):
            if len(set(shapes := [self.shapes[name] for name in layer.inputs])) > 1:
                raise SettingError(f"The layer {layer.name!r} cannot add shapes {shapes}. Give its inputs one shape.")
        elif layer.flat or len(layer.inputs) > 1:
            shape = (sum(math.prod(self.shapes[name]) for name in layer.inputs),)
        self.input_shapes[layer.name] = shape
        self.shapes[layer.name], self.weights[layer.name] = layer.shapes(shape)
        if isinstance(layer, GRU):
            self.states[layer.name] = slice(self.state_size, self.state_size + layer.units)
            self.state_size += layer.units
        self.layers.append(layer)

    def _follow_sets(self, layer: Layer) -> None:
        """Notes whether the layer gives a set, and refuses one that cannot read its inputs."""
        sets = {self.sets[name] for name in layer.inputs if name in self.sets}
        if isinstance(layer, SetLayer):
            if not sets or len(layer.inputs) > 1:
                raise SettingError(f"The layer {layer.name!r} takes one input, which must be a set. Name it in inputs.")
        elif len(sets) > 1:
            raise SettingError(f"The layer {layer.name!r} reads two sets. Give each its own layers, up to a pool.")
        elif sets and not layer.by_row:
            raise SettingError(
                f"The layer {layer.name!r} is a {layer.kind} layer, which cannot read a set. Describe the torso in the "
                "setting layers, with a pool before any such layer."
            )
        if sets and (layer.gives_set if isinstance(layer, SetLayer) else True):
            self.sets[layer.name] = sets.pop()

    def _check_known(self, name: str) -> None:
        if name not in self.shapes:
            raise SettingError(f"No earlier layer or input is named {name!r}. {suggest(name, self.shapes)}")


def read_layer(table: Mapping[str, Any], allowed: Iterable[str] = KINDS) -> Layer:
    """Builds a layer from a table, as a config or a policy file holds it.

    Args:
        table: The layer's `name`, its `kind` and that kind's arguments.
        allowed: The kinds that are accepted.
    """
    arguments = fields.canonical_keys(table)
    kind, name = fields.canonical(str(arguments.pop("kind", ""))), arguments.get("name", "")
    if kind not in allowed:
        raise SettingError(f"The layer {name!r} has the kind {kind!r}. {suggest(kind, allowed)}")
    try:
        return fields.build(KINDS[kind], arguments, f"A {kind} layer")
    except SettingError as error:
        valid = ", ".join(fields.hints(KINDS[kind]))
        raise SettingError(f"In the layer {name!r}: {error} Its valid arguments are {valid}.") from None
