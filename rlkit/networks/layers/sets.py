"""These layers read all the rows of a set. Other layers that can read a set take each row by itself."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from rlkit.config.fields import setting
from rlkit.errors import SettingError
from rlkit.networks.c_code import CCode, CHelper
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights
from rlkit.networks.layers.dense import C_ADD_PRODUCT
from rlkit.spaces.sets import with_rows

_ABSENT = -1e9  # for the place of an absent row in a maximum or a softmax

_C_POOL = CHelper(
    "pool_rows",
    """
    /* y gets the mean of the rows that are present, their maximum, and the logarithm of one more than their count. */
    static void pool_rows(const float *x, const float *present, int rows, int width, float *y) {
        float count = 0.0f;
        for (int i = 0; i < 2 * width; i++)
            y[i] = 0.0f;
        for (int row = 0; row < rows; row++, x += width) {
            if (present[row] == 0.0f)
                continue;
            for (int i = 0; i < width; i++) {
                y[i] += x[i];
                y[width + i] = count == 0.0f || x[i] > y[width + i] ? x[i] : y[width + i];
            }
            count += 1.0f;
        }
        for (int i = 0; i < width; i++)
            y[i] /= count > 0.0f ? count : 1.0f;
        y[2 * width] = logf(1.0f + count);
    }
    """,
)
_C_ATTEND = CHelper(
    "attend",
    """
    /* y gets what one query takes from the rows that are present. Rows lie `step` apart, and odds is scratch space. */
    static void attend(const float *query, const float *keys, const float *values, const float *present, int rows,
                       int step, int size, float *odds, float *y) {
        float largest = -1e30f, total = 0.0f;
        for (int row = 0; row < rows; row++) {
            float score = 0.0f;
            for (int i = 0; i < size; i++)
                score += query[i] * keys[row * step + i];
            odds[row] = present[row] == 0.0f ? -1e9f : score / sqrtf((float)size);
            largest = odds[row] > largest ? odds[row] : largest;
        }
        for (int row = 0; row < rows; row++)
            total += odds[row] = expf(odds[row] - largest);
        for (int i = 0; i < size; i++) {
            y[i] = 0.0f;
            for (int row = 0; row < rows; row++)
                y[i] += odds[row] / total * values[row * step + i];
        }
    }
    """,
)


@dataclass(frozen=True)
class SetLayer(Layer):
    """A set layer has one input, which is a set. Its forward pass takes the rows [N, R, width] and `present` [N, R]."""

    gives_set: ClassVar[bool] = False

    def run_tf(self, tf: Any, weights: dict[str, Any], x: Any, present: Any) -> Any:
        """Returns what the forward pass does, in the operations of the module `tf`."""
        raise NotImplementedError

    def write_rows_c(self, code: CCode, weights: Weights, shape: Shape, x: str, present: str, rows: int) -> str:
        """Does what `write_c` does, for so many `rows` in `x`, with an array that says which are `present`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pool(SetLayer):
    """Pooling turns a set into a vector: the mean of its rows, their maximum, and log(1 + their count)."""

    kind = "pool"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (2 * shape[0] + 1,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        def forward(x: np.ndarray, present: np.ndarray) -> np.ndarray:
            count = present.sum(1, keepdims=True)
            mean = (present[:, None] @ x)[:, 0] / np.maximum(count, 1)
            most = (x + (1 - present[..., None]) * np.float32(_ABSENT)).max(1) * np.minimum(count, 1)
            return np.concatenate([mean, most, np.log1p(count)], 1)

        return forward

    def run_tf(self, tf: Any, weights: dict[str, Any], x: Any, present: Any) -> Any:
        count = tf.reduce_sum(present, 1, keepdims=True)
        mean = tf.reduce_sum(x * present[..., None], 1) / tf.maximum(count, 1.0)
        most = tf.reduce_max(x + (1 - present[..., None]) * _ABSENT, 1) * tf.minimum(count, 1.0)
        return tf.concat([mean, most, tf.math.log(1 + count)], 1)

    def write_rows_c(self, code: CCode, weights: Weights, shape: Shape, x: str, present: str, rows: int) -> str:
        y = code.array(2 * shape[0] + 1)
        code.call(_C_POOL, x, present, rows, shape[0], y)
        return y


@dataclass(frozen=True)
class Attention(SetLayer):
    """This layer adds multi-head self-attention (Vaswani et al., 2017) between the rows of a set to each row.

    Args:
        heads: The number of heads, which must divide the width of a row.
    """

    kind, gives_set = "attention", True
    heads: int = setting(4, "The number of heads.", low=1)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        (width,) = shape
        if width % self.heads:
            raise SettingError(
                f"The layer {self.name!r} cannot split rows of {width} numbers among {self.heads} heads. "
                "Put a dense layer before it whose units are a multiple of heads."
            )
        return shape, {"kernel": (width, 3 * width), "output_kernel": (width, width)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        size = shape[0] // self.heads

        def forward(x: np.ndarray, present: np.ndarray) -> np.ndarray:
            projected = x.reshape(-1, shape[0]).dot(weights["kernel"]).reshape(*present.shape, 3, self.heads, size)
            query, key, value = projected.transpose(2, 0, 3, 1, 4)
            scores = query @ key.swapaxes(2, 3) * np.float32(size**-0.5)
            scores += (1 - present[:, None, None]) * np.float32(_ABSENT)
            odds = np.exp(scores - scores.max(3, keepdims=True))
            mixed = (odds @ value / odds.sum(3, keepdims=True)).swapaxes(1, 2)
            return x + mixed.reshape(-1, shape[0]).dot(weights["output_kernel"]).reshape(x.shape)

        return forward

    def run_tf(self, tf: Any, weights: dict[str, Any], x: Any, present: Any) -> Any:
        rows, width = x.shape[1] or tf.shape(x)[1], x.shape[2]
        size = width // self.heads
        parts = tf.split(tf.reshape(x, [-1, width]) @ weights["kernel"], 3, 1)
        query, key, value = (tf.transpose(tf.reshape(y, [-1, rows, self.heads, size]), [0, 2, 1, 3]) for y in parts)
        scores = tf.matmul(query, key, transpose_b=True) / math.sqrt(size) + (1 - present[:, None, None]) * _ABSENT
        mixed = tf.reshape(tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3]), [-1, width])
        return x + tf.reshape(mixed @ weights["output_kernel"], [-1, rows, width])

    def write_rows_c(self, code: CCode, weights: Weights, shape: Shape, x: str, present: str, rows: int) -> str:
        (width,), size = shape, shape[0] // self.heads
        kernel, output_kernel = (code.constant(name, weights[name]) for name in ("kernel", "output_kernel"))
        projected, y = code.array(rows * 3 * width, "projected"), code.array(rows * width)
        odds, mixed, add = code.array(rows, "odds"), code.array(width, "mixed"), code.use(C_ADD_PRODUCT)
        code.loop(rows * 3 * width, f"{projected}[i] = 0.0f;")
        code.loop(rows, f"{add}({x} + i * {width}, {width}, {kernel}, {projected} + i * {3 * width}, {3 * width});")
        code.loop(rows * width, f"{y}[i] = {x}[i];")
        with code.each("row", rows):
            with code.each("head", self.heads):
                query, keys = f"{projected} + row * {3 * width} + head * {size}", f"{projected} + head * {size}"
                keys, values, out = f"{keys} + {width}", f"{keys} + {2 * width}", f"{mixed} + head * {size}"
                code.call(_C_ATTEND, query, keys, values, present, rows, 3 * width, size, odds, out)
            code.call(C_ADD_PRODUCT, mixed, width, output_kernel, f"{y} + row * {width}", width)
        return y


@dataclass(frozen=True)
class Slots(SetLayer):
    """This layer lays the rows of a set side by side, one for each action, with zeros for the absent ones.

    Args:
        count: The number of those actions.
    """

    kind = "slots"
    count: int = field(metadata={"low": 1})

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (self.count * shape[0],), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x, present: with_rows(x * present[..., None], self.count).reshape(len(x), -1)

    def run_tf(self, tf: Any, weights: dict[str, Any], x: Any, present: Any) -> Any:
        padded = tf.pad(x * present[..., None], [[0, 0], [0, self.count], [0, 0]])
        return tf.reshape(padded[:, : self.count], [-1, self.count * x.shape[2]])

    def write_rows_c(self, code: CCode, weights: Weights, shape: Shape, x: str, present: str, rows: int) -> str:
        y, size = code.array(self.count * shape[0]), shape[0]
        code.loop(self.count * size, f"{y}[i] = 0.0f;")
        code.loop(min(rows, self.count) * size, f"{y}[i] = {x}[i] * {present}[i / {size}];")
        return y
