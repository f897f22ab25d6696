"""A torso is the feature extractor that an agent's settings and observations call for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from rlkit.errors import SettingError
from rlkit.networks.description import KINDS, read_layer
from rlkit.networks.layers import (
    GRU,
    Add,
    Append,
    Conv,
    Dense,
    Embedding,
    Flatten,
    KerasModel,
    Layer,
    LayerNorm,
    Pool,
    Residual,
    RMSNorm,
    Shape,
    Slots,
)
from rlkit.networks.settings import CriticTorsoSettings, TorsoSettings
from rlkit.spaces.observations import Encoder
from rlkit.spaces.picking import Picking

# Each convolution as (filters, kernel, stride), then the padding, the activation and the dense width.
CNNS: dict[str, tuple[list[tuple[int, int, int]], Any, str, int]] = {
    "four_conv": ([(32, 3, 2)] * 4, "same", "elu", 256),
    "impala": ([(16, 3, 2), (32, 3, 2), (32, 3, 2)], "same", "relu", 256),  # a residual block follows each
    "board": ([(32, 3, 1)] * 3, "same", "relu", 128),
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], "valid", "relu", 512),
    "small": ([(16, 4, 2), (32, 4, 2), (32, 3, 1)], "valid", "relu", 256),
    "tiny": ([(16, 3, 1), (32, 3, 1)], "valid", "relu", 128),
}
_ENCODED_WIDTH = 64
_ROW_WIDTH = 64  # of the layers that read each row of a set
USER_KINDS = [
    kind for kind in KINDS if kind not in ("embedding", "dueling", "mean", "expectation", "constant", "keras", "slots")
]


def describe_torso(
    settings: TorsoSettings,
    encoder: Encoder,
    own: KerasModel | None,
    *,
    widths: Sequence[int],
    activation: str = "relu",
    cnn: str | None = None,
    memory: int | None = None,
    join: str | Sequence[str] = (),
    norm: str | None = None,
    critic: CriticTorsoSettings | None = None,
    encoded: bool = False,
) -> list[Layer]:
    """Returns the layers of a torso, of which the last gives the features.

    Args:
        settings: What the user chose.
        encoder: The observation encoder, whose inputs the torso reads.
        own: The user's Keras model, which takes the place of all but `join` and `memory`.
        widths: The widths of the dense layers, where the settings give none.
        activation: The activation function, where the settings give none.
        cnn: The convolutional network, where the settings give none.
        memory: The size of a GRU at the end.
        join: One or more inputs, such as a critic's `action`, that enter before the dense layers.
        norm: The kind of a layer to put before each dense layer's activation.
        critic: For a critic's torso, the settings that win over `settings`.
        encoded: Whether the input `features` of a shared encoder takes the place of the images and of `own`.
    """
    critic = critic or CriticTorsoSettings()
    join = (join,) if isinstance(join, str) else tuple(join or ())
    hidden = settings.hidden if critic.critic_hidden is None else critic.critic_hidden
    blocks = settings.blocks if critic.critic_blocks is None else critic.critic_blocks
    if critic.critic_layers:
        layers = _from_tables(critic.critic_layers, settings, encoder, join)
        if memory:
            layers.append(GRU("torso/gru", memory))
        return layers
    if (own or settings.layers) and not encoded:
        if own and settings.layers:
            raise SettingError("torso and layers each give the whole torso. Keep one of them.")
        layers = [own] if own else _from_tables(settings.layers, settings, encoder)
        features, scope = [layers[-1].name], ""
        if not join:
            widths = ()
    else:
        cnn = _cnn(settings, encoder, cnn)
        if encoder.image_side and not encoded:
            _, _, activation, width = CNNS[cnn]
            widths = (width, width) if join else (width,)
            if memory and cnn == "four_conv":  # the GRU reads its convolutions directly
                widths = ()
        layers, features = _branches(settings, encoder, cnn, encoded)
        scope = "torso/"
    chosen: Any = settings.activation or activation
    inputs = (*features, *join)
    gain = _gain(settings)
    if hidden is not None:
        widths = hidden
    if blocks and not widths:
        raise SettingError("blocks needs a width. Give hidden one, such as 128.")
    dense_widths = widths[:-1] if blocks else widths  # the blocks take the last width
    for number, units in enumerate(dense_widths, 1):
        dense = Dense(f"{scope}dense{number}", units, settings.init, gain, inputs=inputs)
        if norm:
            layers += [dense, KINDS[norm](f"{scope}norm{number}", activation=chosen)]
        else:
            layers.append(dataclasses.replace(dense, activation=chosen))
        inputs = (layers[-1].name,)
    if blocks:
        layers += _normalised_blocks(scope, inputs, widths[-1], blocks, chosen)
        inputs = (layers[-1].name,)
    if memory:
        layers.append(GRU(f"{scope}gru", memory, inputs=inputs))
    elif not layers or inputs != (layers[-1].name,):
        layers.append(Flatten(f"{scope}features", inputs=inputs))
    return layers


def describe_encoder(settings: TorsoSettings, encoder: Encoder) -> list[Layer]:
    """Returns the layers of a shared encoder: each image's convolutions, then a small projection, and its `norm`.

    Args:
        settings: What the user chose.
        encoder: The observation encoder, whose images the layers read.
    """
    cnn = _cnn(settings, encoder, None)
    branches = [_branch(k, shape, settings, encoder, cnn) for k, shape in encoder.shapes.items() if len(shape) == 3]
    projection = Dense("projection", _ENCODED_WIDTH, settings.init, inputs=tuple(x[-1].name for x in branches))
    return [*(layer for branch in branches for layer in branch), projection, LayerNorm("norm", activation="tanh")]


def describe_picks(torso: Sequence[Layer], picking: Picking, scores: Dense, with_features: bool) -> list[Layer]:
    """Returns the layers that give each action's outputs from its own row of a set, and from the torso's features.

    Args:
        torso: The layers before them.
        picking: The set and its actions.
        scores: The dense layer that gives one action's outputs. The last of the layers takes its name.
        with_features: Whether that reads the features directly too, which adds a value that all actions share.
    """
    name, features = scores.name, torso[-1].name
    rows = _sets(torso, [picking.leaf.input])[-1]
    hidden = Dense(f"{name}/rows", _ROW_WIDTH, "he_uniform", inputs=(rows, features), activation="relu")
    inputs = (hidden.name, features) if with_features else (hidden.name,)
    layers = [hidden, dataclasses.replace(scores, name=f"{name}/scores", inputs=inputs)]
    if not picking.extra:
        return [*layers, Slots(name, picking.slots)]
    slots = Slots(f"{name}/slots", picking.slots)
    extra = dataclasses.replace(scores, name=f"{name}/extra", units=scores.units * picking.extra, inputs=(features,))
    return [*layers, slots, extra, Flatten(name, inputs=(slots.name, extra.name))]


def _sets(layers: Sequence[Layer], inputs: Sequence[str]) -> list[str]:
    """Returns the `inputs`, which are sets, and then the name of each layer that has their rows."""
    found = list(inputs)
    for before, layer in zip([None, *layers], layers):
        read = layer.inputs or ((before.name,) if before else inputs)
        if not isinstance(layer, Pool) and any(name in found for name in read):
            found.append(layer.name)
    return found


def _cnn(settings: TorsoSettings, encoder: Encoder, preferred: str | None) -> str:
    """Returns the name of the convolutional network: the user's, or else one that suits the images' size."""
    if settings.cnn:
        return settings.cnn
    if encoder.image_side < 20:
        return "tiny"
    if preferred:
        return preferred
    return "small" if encoder.image_side < 64 else "nature"


def _branches(settings: TorsoSettings, encoder: Encoder, cnn: str, encoded: bool) -> tuple[list[Layer], list[str]]:
    """Returns the layers that read each input separately, and the names of the features that are then joined."""
    layers: list[Layer] = []
    features = ["features"] if encoded else []
    for name, shape in encoder.shapes.items():
        if encoded and len(shape) == 3:
            continue
        branch = _branch(name, shape, settings, encoder, cnn)
        layers += branch
        features.append(branch[-1].name if branch else name)
    return layers, features


def _normalised_blocks(scope: str, inputs: tuple[str, ...], width: int, count: int, activation: Any) -> list[Layer]:
    """Returns a linear stem, followed by `count` blocks x ← rms(x + β · rms(W₂ f(W₁ x))).

    Each unit learns its β, which starts at 1 / `count`. The features keep a constant norm, as in SimbaV2 (Lee et al.,
    2025), which also appends a constant to the input.
    """
    layers: list[Layer] = [Append(f"{scope}input", 3.0, inputs=inputs), Dense(f"{scope}stem", width, "columns")]
    layers.append(RMSNorm(f"{scope}stem_norm"))
    for number in range(1, count + 1):
        name, before = f"{scope}block{number}", layers[-1].name
        layers += [
            Dense(f"{name}/dense1", 2 * width, "columns", activation=activation),
            Dense(f"{name}/dense2", width, "columns"),
            RMSNorm(f"{name}/branch_norm", 1 / count),
            Add(f"{name}/sum", inputs=(before, f"{name}/branch_norm")),
            RMSNorm(f"{name}/norm"),
        ]
    return layers


def _gain(settings: TorsoSettings) -> float:
    return math.sqrt(2) if settings.init == "orthogonal" else 1.0


def _branch(name: str, shape: Shape, settings: TorsoSettings, encoder: Encoder, cnn: str) -> list[Layer]:
    """Returns the layers that read one input before all are joined."""
    if name == "index":
        return [Embedding("torso/embedding", encoder.vocabulary, settings.embedding_size, inputs=(name,))]
    if name in encoder.sets:  # one network for all rows, and pooling (Deep Sets; Zaheer et al., 2017)
        row = Dense("", _ROW_WIDTH, "he_uniform", activation=settings.activation or "relu")
        first = dataclasses.replace(row, name=f"torso/{name}/dense1", inputs=(name,))
        return [first, dataclasses.replace(row, name=f"torso/{name}/dense2"), Pool(f"torso/{name}/pool")]
    if len(shape) != 3:
        return []
    convolutions, padding, default, _ = CNNS[cnn]
    activation: Any = settings.activation or default
    scope = "torso" if name == "image" else f"torso/{name}"
    layers: list[Layer] = []
    for number, (filters, kernel, stride) in enumerate(convolutions, 1):
        kernel = kernel if padding == "same" else min(kernel, *shape[:2])  # so that it fits any image
        window = (kernel, stride, padding, settings.init, _gain(settings))
        inputs = (layers[-1].name if layers else name,)
        conv = Conv(f"{scope}/conv{number}", filters, *window, inputs=inputs, activation=activation)
        shape = conv.shapes(shape)[0]
        if cnn == "impala":  # its blocks begin with the activation, so only the last needs one after it
            last: Any = activation if number == len(convolutions) else "linear"
            block = Residual(f"{scope}/block{number}", None, activation, settings.init, activation=last)
            layers += [dataclasses.replace(conv, activation="linear"), block]
        else:
            layers.append(conv)
    return layers


def _from_tables(
    tables: Sequence[dict[str, Any]], settings: TorsoSettings, encoder: Encoder, join: Sequence[str] = ()
) -> list[Layer]:
    """Returns the layers of a setting such as `layers`. The first layer reads all inputs, unless it names some."""
    layers = _branch("index", (), settings, encoder, "") if "index" in encoder.inputs else []
    paths = {name: layers[0].name if name == "index" else name for name in (*encoder.shapes, *join)}
    before = tuple(paths.values())
    for table in tables:
        layer = read_layer(table, USER_KINDS)
        if layer.name in paths or "*" in layer.name or not all(layer.name.split("/")):
            raise SettingError(
                f"A layer cannot be named {layer.name!r}. Choose a name without * that is not an input's: "
                f"{', '.join(paths)}."
            )
        if isinstance(layer, Dense | Conv) and "init" not in table:
            layer = dataclasses.replace(layer, init=settings.init, gain=table.get("gain", _gain(settings)))
        inputs = tuple(paths.get(name, f"torso/{name}") for name in layer.inputs) or before
        layers.append(dataclasses.replace(layer, name=f"torso/{layer.name}", inputs=inputs))
        before = (layers[-1].name,)
    for name in join:
        if not any(name in layer.inputs for layer in layers):
            raise SettingError(f"No layer of critic_layers reads {name!r}. Name it among the inputs of one.")
    return [*layers, Pool("torso/pooled")] if layers[-1].name in _sets(layers, encoder.sets) else layers
