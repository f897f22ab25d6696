"""Lists the layers and variables of a run, an agent, a policy or a Keras model."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlkit.errors import Error, SettingError
from rlkit.networks.description import Network
from rlkit.networks.layers import BatchNorm, KerasModel, Shape
from rlkit.policy.file import find_policy, read_policy
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.scopes import scope_layers, scope_vars
from rlkit.system.files import user_path
from rlkit.tools.rebuild import rebuild_agent


class LayerRow(NamedTuple):
    """This is one layer in a description."""

    path: str
    kind: str
    shape: Any  # of the output, without the batch axis; a list if there are several; None if Keras cannot tell


class VariableRow(NamedTuple):
    """This is one variable in a description."""

    path: str
    shape: Shape
    size: int
    trains: bool


@dataclass(frozen=True, repr=False)
class Description:
    """A description lists a model's layers and variables, and prints as tables.

    Args:
        layers: A row for each layer.
        variables: A row for each variable.
        notes: Sentences on how observations are read, and on anything that is left out.
    """

    layers: list[LayerRow]
    variables: list[VariableRow]
    notes: list[str]

    @property
    def total(self) -> int:
        """The number of parameters."""
        return sum(row.size for row in self.variables)

    @property
    def trainable(self) -> int:
        """The number of parameters that train."""
        return sum(row.size for row in self.variables if row.trains)

    def __repr__(self) -> str:
        layers = [(row.path, row.kind, "unknown" if row.shape is None else str(row.shape)) for row in self.layers]
        variables = [(v.path, str(v.shape), f"{v.size:,}", "yes" if v.trains else "no") for v in self.variables]
        parts = [
            "\n".join(self.notes),
            _table([("Layer", "Kind", "Output"), *layers]),
            _table([("Variable", "Shape", "Size", "Trains"), *variables]),
            f"{self.total:,} parameters in {len(variables)} variables: "
            f"{self.trainable:,} train and {self.total - self.trainable:,} do not.",
        ]
        return "\n\n".join(part for part in parts if part)


def describe_model(model: Any) -> Description:
    """Returns a description of every layer and variable of a model.

    Args:
        model: An agent, a policy, a built Keras model, or the path of a run or a policy file.
    """
    if isinstance(model, str | os.PathLike):
        return _of_path(user_path(model))
    if isinstance(model, Policy):
        return _of_spec(model.model.spec)
    if hasattr(model, "networks"):
        layers = [row for scope, built in model.networks.items() for row in _built_layers(built, f"{scope}/")]
        return Description(layers, _variables(model.variables), list(model.encoder.notices))
    if not hasattr(model, "built"):
        raise SettingError(f"Expected an agent, a policy, a Keras model or a run's path, but received {model!r:.80}.")
    if not model.built:
        raise SettingError("The model is not built, so it has no shapes yet. Call it on a batch first.")
    if hasattr(model, "policy_graph"):
        layers = list(_built_layers(model.policy_graph.network, ""))
    else:
        layers = list(_keras_layers(scope_layers(model) or {model.name: model}, ""))
    return Description(layers, _variables(scope_vars(model) if model.weights else {}), [])


def _of_path(path: Path) -> Description:
    spec = read_policy(find_policy(path, last=False)).spec
    policy = _of_spec(spec)
    if not (path / "run.json").exists():
        return policy
    try:
        agent, notes = rebuild_agent(path, spec)
        found = describe_model(agent)
        return dataclasses.replace(found, notes=[*notes, *found.notes])
    except (Error, ModuleNotFoundError) as error:
        note = f"This shows the policy alone, and ignores freezing, since the agent cannot be built here: {error}"
        return dataclasses.replace(policy, notes=[note, *policy.notes])


def _of_spec(spec: PolicySpec) -> Description:
    network, variables = spec.network, []
    for layer in network.layers:
        fixed: tuple[str, ...] = ()
        if isinstance(layer, KerasModel):
            fixed = layer.frozen
        elif isinstance(layer, BatchNorm):
            fixed = ("moving_mean", "moving_variance")
        for name, shape in network.weights[layer.name].items():
            variables.append(VariableRow(f"{layer.name}/{name}", shape, math.prod(shape), name not in fixed))
    notes = spec.encoder().notices
    return Description(list(_layers(network, "")), variables, notes)


def _layers(network: Network, prefix: str) -> Iterator[LayerRow]:
    for layer in network.layers:
        kind = layer.kind if layer.activation == "linear" else f"{layer.kind}, {layer.activation}"
        yield LayerRow(prefix + layer.name, kind, network.shapes[layer.name])


def _built_layers(built: Any, prefix: str) -> Iterator[LayerRow]:
    """Yields the layers of a built network, including those inside a user's model."""
    if hasattr(built, "model"):
        yield from _keras_layers(scope_layers(built.model), prefix)
        return
    for layer, row in zip(built.network.layers, _layers(built.network, prefix)):
        yield row
        if isinstance(layer, KerasModel):
            yield from _keras_layers(scope_layers(built.layers[layer.name]), f"{row.path}/")


def _keras_layers(layers: Mapping[str, Any], prefix: str) -> Iterator[LayerRow]:
    for path, layer in layers.items():
        yield LayerRow(prefix + path, type(layer).__name__, _output_shape(layer))


def _output_shape(layer: Any) -> Any:
    """Returns a layer's output shape in its Keras graph, or if it is in none, for the inputs that it was built for."""
    from rlkit.system.backend import keras

    with contextlib.suppress(AttributeError, ValueError):
        shapes = [tuple(output.shape[1:]) for output in keras.tree.flatten(layer.output)]
        return shapes[0] if len(shapes) == 1 else shapes
    with contextlib.suppress(NotImplementedError, LookupError, TypeError, ValueError):
        config = layer.get_build_config()
        found = layer.compute_output_shape(**config.get("shapes_dict", config))
        several = isinstance(found[0], Sequence)
        return [tuple(shape[1:]) for shape in found] if several else tuple(found[1:])
    return None


def _variables(variables: Mapping[str, Any]) -> list[VariableRow]:
    return [VariableRow(path, tuple(v.shape), math.prod(v.shape), bool(v.trainable)) for path, v in variables.items()]


def _table(rows: Sequence[Sequence[str]]) -> str:
    formats = [f"{'>' if column[0] == 'Size' else '<'}{max(map(len, column))}" for column in zip(*rows)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
