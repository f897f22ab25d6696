"""Calls into TensorFlow with as little overhead as it allows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.system.backend import Tensor, tf
from rlkit.system.internals import call_flat, op_determinism_is_enabled

_LARGEST_PACKED = 2**16
_DTYPES_INSIDE = {"f": "float32", "i": "int32"}  # by NumPy's kind

Key = tuple[str, ...]
Trace = Callable[[Mapping[Key, np.ndarray], Sequence[Tensor]], Any]


class Feed(NamedTuple):
    """A feed is all that one compiled call reads, in namespaces whose names cannot collide.

    It holds arrays outside the call and tensors inside. Each entry is one of those, or a dict of them.
    """

    per_update: dict[str, Any]  # as in a Burst
    shared: dict[str, Any]
    schedules: dict[str, Any]  # the present value of each setting that is a schedule
    statistics: dict[str, Any]  # what normalises the observations
    learner: dict[str, Any]  # what the learner itself adds

    def flat(self) -> dict[Key, Any]:
        """Returns every array under its path."""
        found: dict[Key, Any] = {}
        for namespace, entries in zip(self._fields, self):
            for name, entry in entries.items():
                if isinstance(entry, dict):
                    found.update({(namespace, name, key): leaf for key, leaf in entry.items()})
                else:
                    found[namespace, name] = entry
        return found

    @classmethod
    def nested(cls, flat: Mapping[Key, Any]) -> Feed:
        """Undoes `flat`."""
        feed = cls({}, {}, {}, {}, {})
        for (namespace, name, *key), leaf in flat.items():
            if key:
                getattr(feed, namespace).setdefault(name, {})[key[0]] = leaf
            else:
                getattr(feed, namespace)[name] = leaf
        return feed


class Compiled:
    """A compiled function is called with a feed of arrays, and traced once for each set of their shapes.

    Each argument of a call into TensorFlow costs tens of microseconds, so the small arrays travel packed in one.
    Floats arrive as float32, and signed integers as int32. Integers among the `extras` may be of any size, so they
    travel apart and keep their dtype.

    Args:
        function: A function from a feed of tensors, and any further tensors, to a tensor or a list of them.
        device: Where it runs.
        xla: Whether XLA compiles it, if it can.
        eager: Whether it runs in Python at every call instead.
    """

    def __init__(self, function: Callable[..., Any], device: str, xla: bool, eager: bool) -> None:
        self._function, self._device, self._xla, self._eager = function, device, xla, eager
        self.traces: dict[Any, Trace] = {}

    def __call__(self, feed: Feed, *tensors: Tensor) -> Any:
        """Runs the function. The shapes of any further `tensors` must follow from those of the feed."""
        arrays = feed.flat()
        shapes = tuple([(name, array.shape) for name, array in arrays.items()])
        if shapes not in self.traces:
            self.traces[shapes] = self._trace(arrays, tensors)
        return self.traces[shapes](arrays, tensors)

    def _trace(self, example: Mapping[Key, np.ndarray], further: Sequence[Tensor]) -> Trace:
        exact = {k: a.dtype.name for k, a in example.items() if k[1] == "extras" and a.dtype.kind in "iu"}
        large = [k for k, a in example.items() if a.size > _LARGEST_PACKED or a.dtype == np.uint8 or k in exact]
        small = {k: a.shape for k, a in example.items() if k not in large}
        dtypes = {k: _DTYPES_INSIDE.get(a.dtype.kind, a.dtype.name) for k, a in example.items()} | exact
        constant = tf.constant

        def pack(arrays: Mapping[Key, np.ndarray], further: Sequence[Tensor]) -> list[Tensor]:
            packed = np.concatenate([(), *[arrays[name] for name in small]], axis=None, dtype=np.float32)
            return [constant(packed), *[constant(arrays[name]) for name in large], *further]

        def unpack_and_run(packed: Tensor, *rest: Tensor) -> Any:
            with tf.device(self._device):
                tensors = dict(zip(small, unflatten(packed, list(small.values())))) | dict(zip(large, rest))
                feed = Feed.nested({name: tf.cast(x, dtypes[name]) for name, x in tensors.items()})
                return self._function(feed, *rest[len(large) :])

        if self._eager:
            return lambda arrays, further: unpack_and_run(*pack(arrays, further))
        call = call_flat(traced(unpack_and_run, pack(example, further), self._device, self._xla))
        device, name = tf.device, self._device

        def call_on_device(arrays: Mapping[Key, np.ndarray], further: Sequence[Tensor]) -> Any:
            with device(name):  # XLA runs where it is called, which may be in the caller's own `tf.device`
                return call(pack(arrays, further))

        return call_on_device


def traced(function: Callable[..., Any], arguments: Sequence[Any], device: str, xla: bool) -> Any:
    """Returns the concrete function for these arguments. With `xla`, XLA compiles it, unless XLA could not run it."""
    concrete = tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*arguments)
    if xla and (_reads_another_device(concrete, device) or _needs_deterministic_pooling(concrete)):
        return traced(function, arguments, device, xla=False)
    return concrete


def _reads_another_device(concrete: Any, device: str) -> bool:
    """A user's loss may call a model whose variables lie elsewhere."""
    return any(x.dtype == tf.resource and not x.device.endswith(device) for x in concrete.captured_inputs)


def _needs_deterministic_pooling(concrete: Any) -> bool:
    """Under op determinism, XLA refuses the gradient of max pooling on every device."""
    if not op_determinism_is_enabled():
        return False
    graph = concrete.graph.as_graph_def()
    nodes = itertools.chain(graph.node, *(function.node_def for function in graph.library.function))
    return any(node.op.startswith("MaxPool") and "Grad" in node.op for node in nodes)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors into one float32 vector."""
    return tf.concat([tf.reshape(tf.cast(tensor, "float32"), [-1]) for tensor in tensors], 0)


def unflatten(vector: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Splits a vector into tensors of these shapes."""
    pieces = tf.split(vector, [math.prod(shape) for shape in shapes]) if shapes else []
    return [tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes)]
