"""Averages over time that skip NaNs and infinities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rlkit.errors import SettingError
from rlkit.summary.inputs import as_number


class MovingAverage:
    """This is an exponential moving average with bias correction, so after one value it equals that value.

    Args:
        decay: The weight of the past at each update, from 0 up to but not including 1.
    """

    def __init__(self, decay: float = 0.9) -> None:
        if not 0 <= decay < 1:
            raise SettingError(f"The decay is {decay}. Choose one from 0 up to, but not including, 1.")
        self.decay = float(decay)
        self._total = 0.0
        self._weight = 0.0

    @property
    def value(self) -> float:
        """The average, which is NaN until a finite value has been added."""
        return self._total / self._weight if self._weight else math.nan

    def update(self, value: ArrayLike) -> float:
        """Adds a value, and returns the new average.

        Args:
            value: A number, or an array with one element. A non-finite one is skipped.
        """
        number = as_number(value, "value")
        if math.isfinite(number):
            self._total = self.decay * self._total + (1 - self.decay) * number
            self._weight = self.decay * self._weight + (1 - self.decay)
        return self.value

    def get_state(self) -> dict[str, float]:
        """Returns the state as JSON data."""
        return {"total": self._total, "weight": self._weight}

    def set_state(self, state: Mapping[str, float]) -> None:
        """Restores the average.

        Args:
            state: What `get_state` returned.
        """
        self._total, self._weight = float(state["total"]), float(state["weight"])


class RunningMean:
    """A running mean accumulates finite values inside compiled code, so that their mean can be read outside it.

    `add` works eagerly and in compiled code, XLA and loops included. Construct it and call `pop` eagerly.

    Args:
        shape: The shape of the mean. Each element is averaged separately.
    """

    def __init__(self, shape: Sequence[int] = ()) -> None:
        import tensorflow as tf

        if not isinstance(shape, Sequence) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise SettingError(f"The shape is {shape!r}. Pass a tuple of sizes, such as () or (3,).")
        self.shape = tuple(shape)
        self._zeros = np.zeros((2, *self.shape), np.float64)
        # Totals and counts share a variable, because each captured variable costs time on every call.
        # Under a distribution strategy each replica keeps its own, and reading sums them.
        self._sums = tf.Variable(
            self._zeros,
            trainable=False,
            name="running_mean",
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.SUM,
        )

    def add(self, value: ArrayLike) -> None:
        """Adds values. Non-finite ones are skipped.

        Args:
            value: A tensor or array [..., *shape]. Each entry along the leading axes counts once.
        """
        import tensorflow as tf

        if not tf.is_tensor(value):
            value = tf.convert_to_tensor(value, dtype_hint=tf.float64)
        tensor = tf.cast(value, tf.float64)
        rank = tensor.shape.rank
        if rank is not None and not tensor.shape[max(rank - len(self.shape), 0) :].is_compatible_with(self.shape):
            raise SettingError(
                f"Cannot add a value of shape {tensor.shape} to a RunningMean of shape {self.shape}. "
                f"Pass a value whose shape ends in {self.shape}."
            )
        rows = tf.reshape(tensor, (-1, *self.shape))
        finite = tf.math.is_finite(rows)
        totals = tf.reduce_sum(tf.where(finite, rows, tf.zeros_like(rows)), axis=0)
        counts = tf.reduce_sum(tf.cast(finite, tf.float64), axis=0)
        self._sums.assign_add(tf.stack([totals, counts]), read_value=False)

    def pop(self) -> float | np.ndarray:
        """Returns the mean [*shape] since the last call, and resets it. It is NaN where nothing finite was added."""
        totals, counts = self._sums.numpy()
        self._sums.assign(self._zeros, read_value=False)
        means = np.divide(totals, counts, out=np.full(self.shape, np.nan), where=counts > 0)
        return means if self.shape else float(means)
