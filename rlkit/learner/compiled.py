"""Calls into TensorFlow with as little overhead as it allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.system.backend import Tensor, find_device, tf

_LARGEST_PACKED = 2**16


class Compiled:
    """A function from a dict of tensors to one tensor, called with a dict of arrays.

    Each argument of a call costs tens of microseconds, so the small arrays travel packed in one. It is
    traced once for each set of shapes. Floats arrive as float32 and signed integers as int32.
    """

    def __init__(self, function: Callable[[dict[Any, Tensor]], Tensor], device: str, xla: bool, eager: bool):
        self._function, self._device, self._xla, self._eager = function, device, xla, eager
        self.traces: dict[Any, Callable[[Mapping[Any, np.ndarray]], Tensor]] = {}

    def __call__(self, arrays: Mapping[Any, np.ndarray]) -> Tensor:
        key = tuple([(name, array.shape) for name, array in arrays.items()])
        if key not in self.traces:
            self.traces[key] = self._trace(arrays)
        return self.traces[key](arrays)

    def _trace(self, example: Mapping[Any, np.ndarray]) -> Callable[[Mapping[Any, np.ndarray]], Tensor]:
        small = {k: a.shape for k, a in example.items() if a.size <= _LARGEST_PACKED and a.dtype != np.uint8}
        large = [name for name in example if name not in small]
        dtypes = {k: {"f": "float32", "i": "int32"}.get(a.dtype.kind, a.dtype.name) for k, a in example.items()}

        def pack(arrays: Mapping[Any, np.ndarray]) -> list[Tensor]:
            packed = np.concatenate([(), *[arrays[name] for name in small]], axis=None, dtype=np.float32)
            return [tf.constant(packed), *[tf.constant(arrays[name]) for name in large]]

        def unpacked(packed: Tensor, *rest: Tensor) -> Tensor:
            with tf.device(self._device):
                tensors = dict(zip(small, unflatten(packed, list(small.values())))) | dict(zip(large, rest))
                return self._function({name: tf.cast(x, dtypes[name]) for name, x in tensors.items()})

        if self._eager:
            return lambda arrays: unpacked(*pack(arrays))
        function = tf.function(unpacked, jit_compile=self._xla, autograph=False)
        concrete = function.get_concrete_function(*pack(example))
        captured = concrete.captured_inputs

        def call(arrays: Mapping[Any, np.ndarray]) -> Tensor:
            return concrete._call_flat(pack(arrays), captured)  # the public call would check the signature each time

        if self._device == find_device("auto"):
            return call

        def placed(arrays: Mapping[Any, np.ndarray]) -> Tensor:
            with tf.device(self._device):  # XLA runs where it is called, and reads no other device's variables
                return call(arrays)

        return placed


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """One float32 vector."""
    return tf.concat([tf.reshape(tf.cast(tensor, "float32"), [-1]) for tensor in tensors], 0)


def unflatten(vector: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    pieces = tf.split(vector, [math.prod(shape) for shape in shapes]) if shapes else []
    return [tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes)]
