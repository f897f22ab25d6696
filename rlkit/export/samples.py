"""This module draws the observations on which an export is checked. It needs no environment."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rlkit.envs.masks import KEY as MASK_KEY
from rlkit.export.names import observation_leaves
from rlkit.policy.model import ActingModel
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.observations import Arrays
from rlkit.spaces.sets import SetEncoder

_NO_BOUND = 1e15


def sample_observations(model: ActingModel, count: int, rng: np.random.Generator) -> Arrays:
    """Returns arrays [count, ...] of members of the observation space, by the names of `observation_leaves`.

    Half are spread over the space's bounds. The others are near what the policy saw in training, if it knows that.
    """
    arrays = {}
    for name, leaf in observation_leaves(model).items():
        shape = (count, math.prod(leaf.shape))
        is_mask = model.mask_entry is not None and leaf.path[0] == MASK_KEY
        if leaf.rows:
            values = _sample_table(leaf.rows, (count, leaf.shape[0]), rng)
        elif "sizes" in leaf.space:
            values = rng.integers(leaf.space["sizes"], size=shape) + leaf.space["starts"]
        elif leaf.space["kind"] == "multi_binary" or is_mask:
            values = rng.integers(2, size=shape)
        else:
            values = _sample_box(leaf, *_mean_and_deviation(model, leaf), shape, rng)
        arrays[name] = values.astype(leaf.dtype).reshape(count, *leaf.shape)
    return arrays


def as_batch(model: ActingModel, arrays: Arrays) -> Any:
    """Nests the `arrays` of `sample_observations` as the space is, which makes a batch that the model can encode."""
    batch: dict[Any, Any] = {}
    for name, leaf in observation_leaves(model).items():
        if not leaf.path:
            return arrays[name]
        inner = batch
        for key in leaf.path[:-1]:
            inner = inner.setdefault(key, {})
        inner[leaf.path[-1]] = arrays[name]
    return batch


def _sample_table(encoder: SetEncoder, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Returns tables [count, rows, columns], which are from empty to full."""
    columns = []
    for part in encoder.parts:
        space, size = part.space, (math.prod(shape), part.size)
        if space["kind"] == "box":
            leaf = Leaf((), space, (part.size,), "", "float32")
            columns.append(_sample_box(leaf, np.zeros(part.size), np.ones(part.size), size, rng))
        else:
            columns.append(rng.integers(space.get("sizes", 2), size=size) + space.get("starts", 0))
    table = np.concatenate([*columns, np.ones((math.prod(shape), 1))], 1)[:, : encoder.columns]
    is_present = rng.random(shape) < np.linspace(0, 1, shape[0])[:, None]
    return table.reshape(*shape, -1) * is_present[..., None]


def _mean_and_deviation(model: ActingModel, leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each number of a Box usually lies. Without statistics, that is within 1 of its origin."""
    size = math.prod(leaf.shape)
    origin = np.zeros(size) if leaf.origin is None else leaf.origin.ravel()
    if leaf.input != "vector" or "vector/shift" not in model.statistics:
        return origin, np.ones(size)
    start = 0
    for other in model.encoder.leaves:
        if other is leaf:
            break
        if other.input == "vector":
            start += other.width
    shift, scale = (model.statistics[f"vector/{key}"][start : start + size].astype(float) for key in ("shift", "scale"))
    return origin + shift, 1 / np.where(scale > 0, scale, 1)


def _sample_box(
    leaf: Leaf, mean: np.ndarray, deviation: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    low, high = (np.array(leaf.space[side], float) for side in ("low", "high"))
    values = np.clip(mean, low, high) + deviation * rng.standard_normal(shape)
    is_bounded = (low > -_NO_BOUND) & (high < _NO_BOUND)
    spread = rng.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
    values[::2] = np.where(is_bounded, spread, values)[::2]
    if not leaf.space["dtype"].startswith("float"):
        values = values.round()
    return values.clip(low, high).astype(leaf.space["dtype"])
