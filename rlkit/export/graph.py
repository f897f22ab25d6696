"""This module computes a whole policy in TensorFlow operations, from raw observations to actions.

It mirrors `Encoder`, `NumpyNetwork`, the heads and the action encoders. It uses only the operations that ONNX,
LiteRT and TensorFlow Lite Micro have.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.envs.masks import KEY as MASK_KEY
from rlkit.errors import SpaceError
from rlkit.export.names import action_parts, observation_leaves
from rlkit.losses.distributions import shifted_mean
from rlkit.networks.keras_backend import KerasNetwork, Tensors, prepare
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import ILLEGAL, BoxActions, DiscreteActions, NestedActions, choices_of
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.picking import Picking
from rlkit.spaces.sets import SetEncoder
from rlkit.system.backend import Tensor, tf


class Graph:
    """A graph is a deterministic policy as a function of tensors. Inputs and outputs go by name, batch axis first.

    Its `inputs` has the shape and dtype of every input. Of those, `state` and `mask` may be left out of a call.

    Args:
        policy: The policy, whose weights and statistics are copied.
        integer: The type of discrete actions, and that in which discrete observations are encoded.
        fixed_rows: Whether a set's table has a fixed number of rows. Otherwise it may have any.
    """

    def __init__(self, policy: Policy, integer: str = "int64", fixed_rows: bool = False) -> None:
        self._encoder, self._actions, self._head = policy.model.encoder, policy.model.action_encoder, policy.model.head
        self._statistics = {name: array.copy() for name, array in policy.model.statistics.items()}
        self.network = KerasNetwork(policy.model.spec.network, seed=0)
        for path, weight in policy.weights.items():
            self.network.variables[path].assign(weight.copy())
        self._integer, self._mask_entry = integer, policy.model.mask_entry
        self.leaves = observation_leaves(policy.model)
        self._picking = policy.model.picking
        self.inputs: dict[str, tuple[tuple[Any, ...], str]] = {}
        for name, leaf in self.leaves.items():
            self.inputs[name] = ((None, leaf.shape[1]) if leaf.rows and not fixed_rows else leaf.shape, leaf.dtype)
        if size := self.network.network.state_size:
            self.inputs["state"] = ((size,), "float32")
        if choices := choices_of(self._actions):
            self.inputs["mask"] = ((choices.width,), "bool")

    def __call__(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensors:
        self._check(inputs)
        parts: dict[str, list[Tensor]] = {name: [] for name in self._encoder.inputs}
        for name, leaf in list(self.leaves.items())[: len(self._encoder.leaves)]:
            parts[leaf.input].append(_encode(leaf, inputs[name], self._integer))
        encoded = {name: tf.concat(tensors, 1) for name, tensors in parts.items()}
        state = None
        if "state" in inputs:
            state = tf.cast(inputs["state"], "float32")
        elif "state" in self.inputs:
            state = tf.zeros([tf.shape(next(iter(encoded.values())))[0], *self.inputs["state"][0]])
        outputs = self.network(prepare(self._encoder.inputs, encoded, self._statistics), training, state)
        if "state" in outputs:
            outputs["next_state"] = outputs.pop("state")
        if "value" in outputs:
            outputs["value"] = outputs["value"][:, 0]
        if isinstance(self._actions, BoxActions):
            return self._continuous(self._actions, outputs)
        mask = inputs["mask"] if "mask" in inputs else self._observed_mask(inputs)
        if self._picking:
            mask = _with_present_rows(self._picking, encoded[self._picking.leaf.input][..., -1], mask)
        if isinstance(self._actions, NestedActions):
            return self._nested(self._actions, outputs, mask)
        return self._discrete(self._actions, outputs, mask)

    def _check(self, inputs: Mapping[str, Tensor]) -> None:
        if not self.leaves.keys() <= inputs.keys() <= self.inputs.keys():
            optional = [name for name in self.inputs if name not in self.leaves]
            raise SpaceError(
                f"The model received {sorted(inputs)}. Give it a dict of {list(self.leaves)}"
                + (f", and if you like {optional}." if optional else ".")
            )
        for name, x in inputs.items():
            shape = (None, *self.inputs[name][0])
            if not tf.TensorShape(shape).is_compatible_with(x.shape):
                raise SpaceError(f"{name} has shape {tuple(x.shape)}, but must have {shape}, with the batch first.")

    def _observed_mask(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns the mask in a Dict observation, or None. A row with values other than 0 and 1 allows every action."""
        if not self._mask_entry:
            return None
        parts = [inputs[name] for name, leaf in self.leaves.items() if leaf.path[0] == MASK_KEY]
        parts = [tf.cast(x[:, -1] if self._mask_entry.stacked else x, "float32") for x in parts]
        flags = tf.concat([tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in parts], 1)
        strays = tf.reduce_max(tf.abs(flags * (1 - flags)), 1, keepdims=True)
        return tf.where(strays > 0, 1.0, flags)

    def _discrete(self, encoder: DiscreteActions, outputs: Tensors, mask: Tensor) -> Tensors:
        groups = _masked(encoder, outputs[self._head.needs[0]], mask)
        outputs["action"] = _best(encoder, groups, self._integer)
        for name in sorted(outputs.keys() & {"quantiles", "atom_logits"}):
            outputs[name] = tf.reshape(outputs[name], [-1, encoder.width, outputs[name].shape[1] // encoder.width])
        if self._head.kind == "categorical":
            outputs["logits"] = tf.concat(groups, 1)
            outputs["probs"] = _probabilities(groups)
        return outputs

    def _continuous(self, encoder: BoxActions, outputs: Tensors) -> Tensors:
        best = outputs[self._head.needs[0]]
        if self._head.kind == "squashed":
            best = tf.tanh(best)
        log_std = outputs.pop("log_std") if self._head.kind == "gaussian" else None
        return outputs | _scaled(encoder, best, log_std)

    def _nested(self, encoder: NestedActions, outputs: Tensors, mask: Tensor) -> Tensors:
        """Returns the outputs for a Dict or Tuple action. Each part has its own, such as `action_tool`."""
        groups = _masked(encoder.choices, outputs["logits"], mask) if encoder.choices else []
        mean = outputs.get("mean")
        if "shift" in outputs:
            mean = shifted_mean(mean, outputs["shift"], tf.concat([_one_hot_of_best(x) for x in groups], 1))
        results = {name: x for name, x in outputs.items() if name not in self._head.needs}
        for action, part in action_parts(encoder).items():
            if part.is_discrete:
                own = {
                    "action": _best(part.encoder, groups[part.columns], self._integer),
                    "probs": _probabilities(groups[part.columns]),
                }
            else:
                assert mean is not None
                own = _scaled(part.encoder, mean[:, part.outputs], outputs["log_std"][:, part.outputs])
            results |= {name + action.removeprefix("action"): x for name, x in own.items()}
        return results


def _with_present_rows(picking: Picking, present: Tensor, mask: Tensor) -> Tensor:
    """Returns the actions that are legal and present, or if there are none, those that are present."""
    slots = tf.pad(present, [[0, 0], [0, picking.slots]])[:, : picking.slots]
    ranks = tf.concat([slots, 0 * slots[:, :1] + np.ones(picking.extra, np.float32)], 1) if picking.extra else slots
    if mask is not None:
        ranks *= 1 + tf.cast(tf.cast(mask, "bool"), "float32")
    return ranks >= tf.reduce_max(ranks, 1, keepdims=True)


def _masked(encoder: DiscreteActions, scores: Tensor, mask: Tensor) -> list[Tensor]:
    """Returns the scores of each choice's options, with those of illegal options at `ILLEGAL`."""
    groups = [scores[:, group] for group in encoder.groups]
    if mask is not None:
        legal = tf.cast(tf.cast(mask, "bool"), "float32")
        for number, group in enumerate(encoder.groups):
            # Where no action is legal, the largest entry is 0, and so all are allowed.
            allowed = legal[:, group] >= tf.reduce_max(legal[:, group], 1, keepdims=True)
            groups[number] = tf.where(allowed, groups[number], ILLEGAL)
    return groups


def _best(encoder: DiscreteActions, groups: list[Tensor], integer: str) -> Tensor:
    codes = tf.stack([tf.argmax(scores, 1, integer) for scores in groups], 1)
    return tf.reshape(codes + encoder.starts.astype(integer), [-1, *encoder.shape])


def _one_hot_of_best(scores: Tensor) -> Tensor:
    """Is written in arithmetic, since the converter turns a comparison into ONE_HOT, which microcontrollers lack."""
    best = tf.cast(tf.argmax(scores, 1, "int32"), "float32")[:, None]
    return tf.nn.relu(1 - tf.abs(best - np.arange(scores.shape[1], dtype=np.float32)))


def _probabilities(groups: list[Tensor]) -> Tensor:
    return tf.concat([tf.nn.softmax(scores) for scores in groups], 1)


def _scaled(encoder: BoxActions, code: Tensor, log_std: Tensor) -> Tensors:
    """Returns the `action` in the space's units, and with a `log_std` also the Gaussian's `mean` and `std`."""
    largest = np.finfo(np.float32).max
    radius, centre, low, high = (
        np.clip(x, -largest, largest).astype(np.float32)
        for x in (encoder.radius, encoder.centre, encoder.low, encoder.high)
    )
    scaled = code * radius + centre
    action = tf.minimum(tf.maximum(scaled, low), high)
    results = {"action": action if encoder.dtype.kind == "f" else tf.round(action)}
    if log_std is not None:
        results |= {"mean": scaled, "std": tf.exp(log_std) * radius}
    return {name: tf.reshape(x, [-1, *encoder.shape]) for name, x in results.items()}


def _encode_set(encoder: SetEncoder, table: Tensor) -> Tensor:
    table = tf.cast(table, "float32")
    flags = table[..., -1:] if encoder.table_rows is None else table
    present = tf.cast(tf.reduce_max(tf.abs(flags), 2, keepdims=True) > 0, "float32")
    rows = tf.gather(table, encoder.sources.astype(np.int32), axis=2)
    if (is_one_hot := ~np.isnan(encoder.one_hot)).any():
        marks = tf.cast(tf.equal(rows, np.nan_to_num(encoder.one_hot)), "float32")
        rows = marks * is_one_hot.astype(np.float32) + rows * (~is_one_hot).astype(np.float32)
    return tf.concat([rows * present, present], 2)


def _encode(leaf: Leaf, x: Tensor, integer: str) -> Tensor:
    if leaf.rows:
        return _encode_set(leaf.rows, x)
    size = math.prod(leaf.shape)
    if leaf.origin is not None:
        x = x if x.dtype == "float32" else tf.cast(x, "float64")
        x -= leaf.origin.astype(x.dtype.name)
    if leaf.layout:
        x = tf.cast(x, "float32")
        if leaf.layout == "hwc":
            *leading, height, width, channels = range(len(leaf.shape) + 1)
            x = tf.transpose(x, [*leading, channels, height, width])
        sides = leaf.shape[-3:-1] if leaf.layout == "hwc" else leaf.shape[-2:]
        return tf.reshape(x, [-1, size // math.prod(sides), *sides])
    x = tf.reshape(x, [-1, size])
    if leaf.offsets is None:
        return tf.cast(x, "float32")
    codes = tf.cast(tf.cast(x, integer) - np.array(leaf.space["starts"]).astype(integer), "int32")
    if leaf.input == "index":
        return codes + leaf.offsets.astype(np.int32)
    sizes = leaf.space["sizes"]
    # Microcontrollers have neither ONE_HOT nor a GATHER of integers.
    repeated = tf.cast(codes, "float32") @ np.repeat(np.eye(size, dtype=np.float32), sizes, axis=1)
    return tf.cast(tf.equal(repeated, np.concatenate([np.arange(n, dtype=np.float32) for n in sizes])), "float32")
