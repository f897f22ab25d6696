"""Keeps the rows of a batch that are not valid, such as padding and absent team members, out of BatchNorm."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from rlkit.system.backend import Tensor, keras, tf

# It is the thread's own, since each device's replica of an update is traced in a thread.
_valid: ContextVar[Tensor] = ContextVar("valid", default=None)


@contextlib.contextmanager
def counting_only(valid: Tensor) -> Iterator[None]:
    """Has the learning passes within it take their statistics from the `valid` rows [B], or with None from all."""
    token = _valid.set(valid)
    try:
        yield
    finally:
        _valid.reset(token)


def counted_rows() -> Tensor:
    """Returns the flags that `counting_only` was given, or None outside it."""
    return _valid.get()


def mask_batch_norms(layers: Iterable[Any]) -> None:
    """Makes each BatchNormalization among these Keras layers follow `counting_only`."""
    for layer in layers:
        if type(layer) is keras.layers.BatchNormalization:  # a subclass may be called in another way
            layer.call = _masked(layer)


def _masked(norm: Any) -> Any:
    def masked(inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        valid = counted_rows()
        if training and mask is None and valid is not None and valid.shape[0] == inputs.shape[0]:
            rows = tf.reshape(valid, [-1] + [1] * (len(inputs.shape) - 2))
            mask = tf.broadcast_to(rows, tf.shape(inputs)[:-1])
        return type(norm).call(norm, inputs, training=training, mask=mask)

    return masked
